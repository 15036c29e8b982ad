#include "server/lua/script_cache.h"

#include <algorithm>

#include "storage/base/no_fail.h"

namespace dewar::server::lua {
namespace {

// A client that builds a new script for each call must not fill the cache, nor push out the
// scripts that others have loaded.
constexpr std::size_t kMaxEvaluatedScripts = 500;
constexpr std::size_t kCacheShareOfLimit = 4;  // a quarter
constexpr std::size_t kBookkeepingBytesPerScript = 256;
constexpr std::size_t kLargeArgumentBytes = std::size_t{64} << 10;

std::optional<Sha1Hex> parse_sha(std::string_view text) {
  Sha1Hex sha;
  if (text.size() != sha.digits.size()) return std::nullopt;
  std::transform(text.begin(), text.end(), sha.digits.begin(), [](char c) { return to_lower(c); });
  return sha;
}

const ScriptCache::Script* mark_peeked(const ScriptCache::Script& script) {
  const std::atomic_ref peeked(script.peeked);
  if (!peeked.load(std::memory_order_relaxed)) peeked.store(true, std::memory_order_relaxed);
  return &script;
}

}  // namespace

ScriptCache::ScriptCache(std::string_view version) {
  const Vm::Use use(vm_);
  globals_ = install_globals(vm_.state(), Api::Eval, version);
  vm_.collect();
}

void ScriptCache::set_limit(std::size_t bytes) {
  if (bytes == vm_.limit()) return;
  const Vm::Use use(vm_);
  vm_.set_limit(bytes);
  make_room(0, true);
  vm_.collect();
}

const ScriptCache::Script* ScriptCache::touch(Queue::iterator script, bool loaded) {
  Queue& from = queue_of(*script);
  script->peeked = false;
  script->loaded = script->loaded || loaded;
  Queue& to = queue_of(*script);
  to.splice(to.end(), from, script);
  return &*script;
}

const ScriptCache::Script* ScriptCache::find(std::string_view sha) {
  const std::optional<Sha1Hex> lower = parse_sha(sha);
  const auto found = lower ? by_sha_.find(lower->view()) : by_sha_.end();
  return found == by_sha_.end() ? nullptr : touch(found->second, false);
}

const ScriptCache::Script* ScriptCache::peek(std::string_view sha) const {
  const std::optional<Sha1Hex> lower = parse_sha(sha);
  const auto found = lower ? by_sha_.find(lower->view()) : by_sha_.end();
  return found == by_sha_.end() ? nullptr : mark_peeked(*found->second);
}

const ScriptCache::Script* ScriptCache::peek_source(std::string_view source) const {
  const auto found = by_source_.find(source);
  return found == by_source_.end() ? nullptr : mark_peeked(*found->second);
}

bool ScriptCache::contains(std::string_view sha) const {
  const std::optional<Sha1Hex> lower = parse_sha(sha);
  const std::lock_guard lock(by_sha_mutex_);
  return lower && by_sha_.contains(lower->view());
}

ScriptFlags ScriptCache::flags_of(std::string_view sha) const {
  const std::optional<Sha1Hex> lower = parse_sha(sha);
  const std::lock_guard lock(by_sha_mutex_);
  const auto found = lower ? by_sha_.find(lower->view()) : by_sha_.end();
  return found == by_sha_.end() ? 0 : found->second->flags.value_or(0);
}

const ScriptCache::Script* ScriptCache::add(proto::Writer& reply, std::string_view source,
                                            bool loaded) {
  if (const auto found = by_source_.find(source); found != by_source_.end()) {
    return touch(found->second, loaded);
  }
  const ScriptHeader header = parse_script_header(source);
  if (!header.error.empty()) {
    reply.error(header.error);
    return nullptr;
  }
  const Sha1Hex sha = sha1_hex(source);
  if (by_sha_.contains(sha.view())) {
    reply.error("ERR a different script with the same SHA1 is in the cache");
    return nullptr;
  }

  const Vm::Use use(vm_);
  // The collector is stopped meanwhile, so that the growth in memory measures the compiled code.
  lua_gc(vm_.state(), LUA_GCSTOP, 0);
  const ScopeExit restart([this] { lua_gc(vm_.state(), LUA_GCRESTART, 0); });
  const std::size_t before = vm_.used();
  const std::optional<std::string> error = vm_.compile(header.body, "@user_script");
  const std::size_t bytes = vm_.used() - before + source.size() + kBookkeepingBytesPerScript;
  if (error) {
    reply.error("ERR Error compiling script (new function): " + *error);
    return nullptr;
  }
  return insert({sha, std::string(source), header.flags, LUA_NOREF, bytes, loaded});
}

// The compiled function is on top of the stack. All that can fail comes before any script is
// evicted, and is undone if it does.
const ScriptCache::Script* ScriptCache::insert(Script script) {
  Queue fresh;
  const auto added = fresh.insert(fresh.end(), std::move(script));
  ScopeExit undo([&] {
    luaL_unref(vm_.state(), LUA_REGISTRYINDEX, added->function);
    by_source_.erase(added->source);
  });
  added->function = luaL_ref(vm_.state(), LUA_REGISTRYINDEX);
  by_source_.emplace(added->source, added);
  {
    const std::lock_guard lock(by_sha_mutex_);
    by_sha_.emplace(added->sha.view(), added);
  }
  undo.cancel();

  make_room(added->bytes, added->loaded);
  Queue& queue = queue_of(*added);
  queue.splice(queue.end(), fresh);
  bytes_ += added->bytes;
  source_bytes_ += added->source.size();
  ++count_;
  return &*added;
}

void ScriptCache::make_room(std::size_t bytes, bool loaded) noexcept {
  const auto full = [&] {
    return bytes_ + bytes > vm_.limit() / kCacheShareOfLimit ||
           (!loaded && evaluated_.size() >= kMaxEvaluatedScripts);
  };
  for (; count_ > 0 && full(); ++evictions_) drop_oldest(evaluated_.empty() ? loaded_ : evaluated_);
}

void ScriptCache::drop_oldest(Queue& queue) noexcept {
  while (std::exchange(queue.front().peeked, false))
    queue.splice(queue.end(), queue, queue.begin());
  const Script& script = queue.front();
  luaL_unref(vm_.state(), LUA_REGISTRYINDEX, script.function);
  {
    const std::lock_guard lock(by_sha_mutex_);
    by_sha_.erase(script.sha.view());
  }
  by_source_.erase(script.source);
  bytes_ -= script.bytes;
  source_bytes_ -= script.source.size();
  --count_;
  queue.pop_front();
}

void ScriptCache::flush() {
  const Vm::Use use(vm_);
  while (count_ > 0) drop_oldest(evaluated_.empty() ? loaded_ : evaluated_);
  vm_.collect();
}

void ScriptCache::run(Context& c, RunWorkspace& space, const Script& script, std::size_t keys) {
  Run run(c, space, {Language::Eval, script.sha.view(), script.flags});
  if (!run.may_start()) return;
  const Vm::Use use(vm_);
  const std::size_t before = vm_.used();
  set_arguments(c.args.subspan(kFirstKeyArg, keys), c.args.subspan(kFirstKeyArg + keys));
  lua_rawgeti(vm_.state(), LUA_REGISTRYINDEX, script.function);
  run.call_and_reply(vm_, 0);
  // KEYS and ARGV would keep what they hold alive until the next script.
  if (vm_.used() > before + kLargeArgumentBytes) set_arguments({}, {});
}

void ScriptCache::set_arguments(Args keys, Args arguments) {
  lua_State* state = vm_.state();
  lua_rawgeti(state, LUA_REGISTRYINDEX, globals_);
  push_strings(state, keys);
  lua_setfield(state, -2, "KEYS");
  push_strings(state, arguments);
  lua_setfield(state, -2, "ARGV");
}

}  // namespace dewar::server::lua
