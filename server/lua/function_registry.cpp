#include "server/lua/function_registry.h"

#include <random>
#include <set>

#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/lua/status.h"
#include "storage/store.h"

namespace dewar::server::lua {
namespace {

using storage::kSystemDb;

constexpr std::string_view kLibraryListKey = "libraries";
constexpr std::size_t kStampBytes = sizeof(std::uint64_t);
constexpr std::size_t kLongerThanAnyName = 8192;
constexpr std::int64_t kLoadBudgetMs = 500;
// A stored library has loaded once. It must load again on a slower machine or with less memory.
constexpr std::int64_t kReloadBudgetMs = 30000;

std::string library_key(std::string_view name) { return "library:" + std::string(name); }

std::uint64_t new_stamp() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device() | 1;
}

std::vector<std::string> stored_library_names(storage::Txn& txn, const storage::Item& list) {
  std::vector<std::string> names;
  const std::string_view text = list ? txn.string(list) : "";
  for (std::size_t at = kStampBytes; at < text.size(); at += names.back().size() + 1) {
    names.emplace_back(text.substr(at, text.find(' ', at) - at));
  }
  return names;
}

std::size_t total_source_bytes(const FunctionRegistry::Libraries& libraries) {
  std::size_t bytes = 0;
  for (const auto& [name, library] : libraries) bytes += library->source.size();
  return bytes;
}

// The name of a function that two libraries have, if there is one.
std::optional<std::string> shared_function_name(const FunctionRegistry::Libraries& libraries) {
  std::set<std::string> seen;
  for (const auto& [name, library] : libraries) {
    for (const Function& function : library->functions) {
      if (!seen.insert(to_lower(function.name)).second) return function.name;
    }
  }
  return std::nullopt;
}

}  // namespace

void FunctionRegistry::load_from(storage::Store& store) {
  storage::Session session(store);
  storage::Txn txn(session, storage::Intent::Read);
  txn.declare_all();
  catch_up(txn, [&session](std::string_view name) { return session.key(name); });
  publish();
}

void FunctionRegistry::catch_up(storage::Txn& txn, const KeyMaker& key_named) {
  const auto find = [&](std::string_view key) {
    return txn.find(kSystemDb, key_named(key), storage::Touch::None);
  };
  const storage::Item list = find(kLibraryListKey);
  std::uint64_t stamp = 0;
  if (list && txn.string_size(list) >= kStampBytes) {
    txn.read(list, 0, {reinterpret_cast<char*>(&stamp), kStampBytes});
  }
  if (stamp == stamp_) return;

  loader_.vm().set_limit(SIZE_MAX);
  Libraries stored;
  for (const std::string& name : stored_library_names(txn, list)) {
    const std::string key = library_key(name);
    const storage::Item item = find(key);
    const std::string_view source = item ? txn.string(item) : "";
    const auto compiled = libraries_.find(name);
    if (compiled != libraries_.end() && compiled->second->source == source) {
      stored.insert(*compiled);
    } else if (const auto result = loader_.load(source, kReloadBudgetMs); result.library) {
      stored.emplace(name, result.library);
    } else {
      log::warning("Function library {} is lost, and must be loaded again: {}", name,
                   item ? result.error : "its source was damaged");
    }
  }
  adopt(std::move(stored), stamp);
}

void FunctionRegistry::adopt(Libraries libraries, std::uint64_t stamp) {
  const Vm::Use use(loader_.vm());
  Functions functions;
  auto read_only = std::make_shared<Names>();
  for (const auto& [name, library] : libraries) {
    for (const Function& function : library->functions) {
      functions.emplace(to_lower(function.name), &function);
      if ((function.flags & kNoWrites) != 0) read_only->insert(to_lower(function.name));
    }
  }
  functions_.swap(functions);
  read_only_ = std::move(read_only);
  libraries_.swap(libraries);
  stamp_ = stamp;
  libraries.clear();
  if (libraries_.empty()) loader_.vm().collect();
}

void FunctionRegistry::publish() {
  library_count_ = libraries_.size();
  function_count_ = functions_.size();
  source_bytes_ = total_source_bytes(libraries_);
  const std::lock_guard lock(committed_mutex_);
  committed_read_only_ = read_only_;
}

bool FunctionRegistry::only_reads(std::string_view name) const {
  if (name.size() > kLongerThanAnyName) return false;
  const std::string lower = to_lower(name);
  const std::lock_guard lock(committed_mutex_);
  return committed_read_only_ && committed_read_only_->contains(lower);
}

void FunctionRegistry::store(Context& c, Libraries libraries) {
  storage::Txn& txn = c.txn();
  const storage::Key list_key = c.key_named(kLibraryListKey);
  const storage::Item old_list = txn.find(kSystemDb, list_key, storage::Touch::None);
  for (const std::string& name : stored_library_names(txn, old_list)) {
    if (!libraries.contains(name)) txn.erase(kSystemDb, c.key_named(library_key(name)));
  }
  const std::uint64_t stamp = libraries.empty() ? 0 : new_stamp();
  std::string list(reinterpret_cast<const char*>(&stamp), kStampBytes);
  for (const auto& [name, library] : libraries) {
    const auto old = libraries_.find(name);
    if (old == libraries_.end() || old->second != library) {
      txn.put(kSystemDb, c.key_named(library_key(name)), library->source);
    }
    list += name + ' ';
  }
  if (libraries.empty()) {
    txn.erase(kSystemDb, list_key);
  } else {
    txn.put(kSystemDb, list_key, list);
  }
  if (!c.failure().empty()) return;
  adopt(std::move(libraries), stamp);
  c.replicate_as_is();
  c.on_commit([this] { publish(); });
}

const FunctionRegistry::Libraries& FunctionRegistry::libraries(Context& c) {
  catch_up(c.txn(), [&c](std::string_view name) { return c.key_named(name); });
  loader_.vm().set_limit(c.settings().lua_memory_limit);
  return libraries_;
}

const Function* FunctionRegistry::find(Context& c, std::string_view name) {
  if (libraries(c).empty() || name.size() > kLongerThanAnyName) return nullptr;
  lower_name_ = name;
  for (char& letter : lower_name_) letter = to_lower(letter);
  const auto found = functions_.find(lower_name_);
  return found == functions_.end() ? nullptr : found->second;
}

void FunctionRegistry::run(Context& c, RunWorkspace& space, const Function& function,
                           std::size_t keys) {
  Run run(c, space, {Language::Function, function.name, function.flags});
  if (!run.may_start()) return;
  Vm& vm = loader_.vm();
  const Vm::Use use(vm);
  lua_rawgeti(vm.state(), LUA_REGISTRYINDEX, function.callback);
  push_strings(vm.state(), c.args.subspan(kFirstKeyArg, keys));
  push_strings(vm.state(), c.args.subspan(kFirstKeyArg + keys));
  run.call_and_reply(vm, 2);
}

bool FunctionRegistry::add(Context& c, Args sources, Merge merge) {
  const auto refuse = [&c](std::string_view error) {
    c.reply.error(error);
    return false;
  };
  Libraries next = libraries(c);
  if (merge == Merge::Flush) next.clear();
  for (const std::string_view source : sources) {
    const std::string name = parse_library_header(source).name;
    if (merge != Merge::Replace && next.contains(name)) {
      // Redis quotes the name for LOAD, and not for RESTORE.
      const std::string_view quote = c.is(1, "load") ? "'" : "";
      return refuse(fmt::format("ERR Library {0}{1}{0} already exists", quote, name));
    }
    const LibraryLoader::Result result = loader_.load(source, kLoadBudgetMs);
    if (!result.library) return refuse(result.error);
    next[name] = result.library;
  }
  if (const auto name = shared_function_name(next)) {
    return refuse("ERR Function " + *name + " already exists");
  }
  if (total_source_bytes(next) > c.settings().lua_memory_limit) {
    return refuse("ERR the libraries' source would be larger than lua-memory-limit");
  }
  store(c, std::move(next));
  return true;
}

bool FunctionRegistry::remove(Context& c, std::string_view name) {
  Libraries next = libraries(c);
  const auto found = next.find(name);
  if (found == next.end()) return false;
  next.erase(found);
  store(c, std::move(next));
  loader_.vm().collect();
  return true;
}

void FunctionRegistry::flush(Context& c) { store(c, {}); }

}  // namespace dewar::server::lua

std::vector<std::string> dewar::server::library_sources(storage::Session& session,
                                                        storage::Txn& txn) {
  const auto find = [&](std::string_view key) {
    return txn.find(storage::kSystemDb, session.key(key), storage::Touch::None);
  };
  std::vector<std::string> sources;
  for (const std::string& name : lua::stored_library_names(txn, find(lua::kLibraryListKey))) {
    const std::string key = lua::library_key(name);
    if (const storage::Item item = find(key)) sources.emplace_back(txn.string(item));
  }
  return sources;
}
