#include "server/dispatch/context.h"

#include <fmt/core.h>

#include <cmath>

#include "proto/numbers.h"
#include "server/dispatch/executor.h"

namespace dewar::server {

std::optional<std::int64_t> Context::integer(std::size_t i, std::string_view error) {
  const auto value = proto::parse_integer(args[i]);
  if (!value) reply.error(error.empty() ? errors::kNotInteger : error);
  return value;
}

std::optional<std::int64_t> Context::integer_in(std::size_t i, std::int64_t min, std::int64_t max,
                                                std::string_view error) {
  const auto value = integer(i, error);
  if (!value || (*value >= min && *value <= max)) return value;
  if (!error.empty()) {
    reply.error(error);
  } else {
    reply.error(fmt::format("ERR value is out of range, value must between {} and {}", min, max));
  }
  return std::nullopt;
}

std::optional<std::int64_t> Context::count(std::size_t i, std::string_view error) {
  return integer_in(i, 0, INT64_MAX, error);
}

std::optional<double> Context::real(std::size_t i, std::string_view error) {
  const auto value = proto::parse_double(args[i]);
  if (!value) reply.error(error.empty() ? errors::kNotFloat : error);
  return value;
}

std::optional<long double> Context::long_real(std::size_t i, std::string_view error) {
  const auto value = proto::parse_long_double(args[i]);
  if (!value) reply.error(error.empty() ? errors::kNotFloat : error);
  return value;
}

std::optional<storage::Db> Context::database(std::size_t i, std::string_view error) {
  const auto index = integer_in(i, INT32_MIN, INT32_MAX, error);
  if (!index) return std::nullopt;
  if (*index >= 0 && *index < settings().databases) return static_cast<Db>(*index);
  reply.error(errors::kBadDb);
  return std::nullopt;
}

std::optional<storage::Millis> Context::timeout(std::size_t i) {
  const auto seconds = long_real(i, "ERR timeout is not a float or out of range");
  if (!seconds) return std::nullopt;
  const long double millis = std::ceil(*seconds * 1000);
  const std::int64_t longest = INT64_MAX - unix_micros() / 1000;
  if (millis >= 0 && millis <= static_cast<long double>(longest)) {
    return static_cast<storage::Millis>(millis);
  }
  reply.error(millis < 0 ? "ERR timeout is negative" : "ERR timeout is out of range");
  return std::nullopt;
}

void Context::arity_error() {
  reply.error(fmt::format("ERR wrong number of arguments for '{}' command", command.name));
}

void Context::subcommand_error() {
  reply.error(
      fmt::format("ERR unknown subcommand or wrong number of arguments for '{}'. Try {} HELP.",
                  args[args.size() > 1 ? 1 : 0].substr(0, 128), to_upper(args[0])));
}

void Context::flush(Db which) {
  txn().flush(which);
  changed_any_ = true;
  services_.effects.add_flush(which);
}

void Context::flush_all() {
  txn().flush_all();
  changed_any_ = true;
  for (Db which = 0; which < settings().databases; ++which) services_.effects.add_flush(which);
}

void Context::swap(Db a, Db b) {
  if (a == b) return;
  txn().lock();  // so that no watch is added meanwhile
  for (const Db which : {a, b}) {
    for (const std::string& name : shared().watches.keys_in(which)) {
      const Key watched = key_named(name);
      if (txn().find(a, watched, Touch::None) || txn().find(b, watched, Touch::None)) {
        services_.effects.add_swapped_key(which, name);
      }
    }
    services_.effects.add_swap(which);
  }
  txn().swap(a, b);
  changed_any_ = true;
}

BlockRequest* Context::block(std::size_t first, std::size_t keys, storage::Type type,
                             storage::Millis timeout) {
  if (nesting_ != 0) return nullptr;
  if (has_txn()) txn().lock();  // a waiter is added while its keys are locked
  return &execution_.block.emplace(BlockRequest{first, keys, type, timeout, reply.mark()});
}

void Context::defer(HandOver hand_over, storage::Millis timeout) {
  execution_.block =
      BlockRequest{.timeout = timeout, .reply_start = reply.mark(), .hand_over = hand_over};
}

std::size_t Context::publish(Subscription kind, std::string_view channel,
                             std::string_view message) {
  const std::string_view words[] = {kind == Subscription::Shard ? "SPUBLISH" : "PUBLISH", channel,
                                    message};
  client().wrote = true;
  if (has_txn()) {
    if (storage::BacklogText* const text = replicate_instead()) text->add(storage::kAnyDb, words);
    services_.effects.add_message(kind, channel, message);
    return shared().pubsub.count_receivers(kind, channel);
  }
  services_.store.tell_replicas(words);
  // The message may announce an earlier write of this batch, so it too waits for the sync.
  if (services_.store.entered()) services_.effects.commit_point().hold_mail();
  return shared().pubsub.publish(kind, channel, message);
}

bool Context::has_locks_for(const Command& nested, Args nested_args, Db selected) const {
  return execution_.executor.locks().cover(*this, nested, nested_args, selected);
}

bool Context::retries_as(Try needed) noexcept {
  if (!execution_.tentative || execution_.attempt >= needed) return false;
  execution_.retry = needed;
  fail("ERR the command has to be run again");
  return true;
}

void Context::run_queue() { execution_.executor.run_queue(*this); }

std::string Context::refusal_of(const Command* nested, Args nested_args, Caller caller) {
  const Verdict verdict = services_.admission.check(client(), nested, nested_args, caller);
  if (verdict == Verdict::Run) return {};
  if (retries_as(Try::Final)) return std::string(failure());  // a refusal is logged and counted
  std::string error = services_.admission.refuse(verdict, client(), nested, nested_args, caller);
  services_.accounting.count_rejection(nested, error);
  return error;
}

void Context::call(const Command& nested, Args nested_args, proto::Writer& out, Db& selected,
                   bool use_reserve) noexcept {
  Context inner(execution_, nested, nested_args, out, selected, nesting_ | kInScript);
  execution_.executor.run_nested(inner, use_reserve ? nested.flags & ~kDenyOom : nested.flags);
  selected = inner.db;
}

void Context::on_commit(std::function<void()> action) {
  services_.effects.add_action(std::move(action));
}

std::string_view Context::failure() const {
  if (!execution_.failure.empty() || !has_txn()) return execution_.failure;
  return errors::describe(txn().status());
}

void Context::fail(std::string_view error) noexcept {
  if (execution_.failure.empty()) execution_.failure = error;
}

bool Context::serve_while_busy(std::string_view busy_error) {
  execution_.executor.serve_others(busy_error);
  if (!server().stopping()) return true;
  fail("ERR the server is shutting down, and has undone the script");
  return false;
}

void subcommand_help(Context& c) {
  const Command& parent = *c.command.parent;
  c.reply.array(1 + 2 * parent.children.size());
  c.reply.simple(to_upper(parent.name) +
                 " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:");
  for (const Command& child : parent.children) {
    c.reply.simple(fmt::format("{}{}{}", to_upper(child.name.substr(parent.name.size() + 1)),
                               child.syntax.empty() ? "" : " ", child.syntax));
    c.reply.simple(fmt::format("    {}", child.summary));
  }
}

}  // namespace dewar::server
