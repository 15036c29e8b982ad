#include "server/core/context.h"

#include <fmt/core.h>

#include <cmath>

#include "proto/numbers.h"
#include "server/core/dispatcher.h"

namespace dewar::server {

std::string_view errors::describe(storage::Status status) {
  switch (status) {
    case storage::Status::Ok: return {};
    case storage::Status::NoRoom: return kOutOfMemory;
    case storage::Status::TooLarge: return "OOM the data is larger than the pool can hold";
    case storage::Status::KeyTooLong: return "ERR key exceeds maximum allowed size (60 KiB)";
    case storage::Status::StringTooLong:
      return "ERR string exceeds maximum allowed size (proto-max-bulk-len)";
    case storage::Status::Damaged:
      return "ERR the key was damaged in the pool and has been dropped";
    case storage::Status::SyncFailed: break;
  }
  return "MISCONF the pool could not be synced to its medium";
}

Context::Context(Dispatcher& dispatcher, Client& client, const Command& spec, Args request,
                 proto::Writer& out, Db selected)
    : command(spec),
      args(request),
      reply(out),
      db(selected),
      dispatcher_(dispatcher),
      client_(client),
      session_(dispatcher.session_),
      observers_(*dispatcher.observers_) {
  if (client.no_touch && spec.name != "touch") read_touch_ = Touch::None;
}

Server& Context::server() const { return dispatcher_.server(); }
const Settings& Context::settings() const { return dispatcher_.settings(); }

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
  if (*index >= 0 && *index < storage::kDatabases) return static_cast<Db>(*index);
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

void Context::record(Db in, std::string_view key, Event type, std::string_view event) {
  const bool changes = type != Event::KeyMiss && type != Event::New;
  if (!changes && (settings().notify_keyspace_events & static_cast<std::uint32_t>(type)) == 0) {
    return;
  }
  dispatcher_.effects_.add(changes ? Effects::Kind::Changed : Effects::Kind::Noted, in, key, type,
                           event);
}

void Context::flush(Db which) {
  txn_->flush(which);
  ++changes_;
  dispatcher_.effects_.add(Effects::Kind::Flushed, which);
}

void Context::flush_all() {
  txn_->flush_all();
  ++changes_;
  for (Db which = 0; which < storage::kDatabases; ++which) {
    dispatcher_.effects_.add(Effects::Kind::Flushed, which);
  }
}

void Context::swap(Db a, Db b) {
  if (a == b) return;
  txn_->lock();  // so that no watch is added meanwhile
  for (const Db which : {a, b}) {
    for (const std::string& name : dispatcher_.hub_.watches.keys_in(which)) {
      const Key watched = key_named(name);
      if (txn_->find(a, watched, Touch::None) || txn_->find(b, watched, Touch::None)) {
        dispatcher_.effects_.add(Effects::Kind::Displaced, which, name);
      }
    }
    dispatcher_.effects_.add(Effects::Kind::Swapped, which);
  }
  txn_->swap(a, b);
  ++changes_;
}

bool Context::block(std::size_t first, std::size_t keys, storage::Type type,
                    storage::Millis timeout) {
  if (nesting_ != 0) return false;
  dispatcher_.block_ = {first, keys, type, timeout, reply.mark()};
  return true;
}

void Context::call(const Command& nested, Args nested_args, proto::Writer& out, Db& selected,
                   bool use_reserve) noexcept {
  Context inner(dispatcher_, client_, nested, nested_args, out, selected);
  inner.nesting_ = nesting_ | kInScript;
  dispatcher_.run_nested(*this, inner, use_reserve ? nested.flags & ~kDenyOom : nested.flags);
  selected = inner.db;
}

void Context::count_rejection(const Command* nested, std::string_view error) {
  dispatcher_.desk_.tally.add_rejection(nested, error);
}

void Context::on_commit(std::function<void()> action) {
  dispatcher_.effects_.add_action(std::move(action));
}

std::string_view Context::failure() const {
  if (txn_ == nullptr) return {};
  if (!dispatcher_.failure_.empty()) return dispatcher_.failure_;
  return errors::describe(txn_->status());
}

void Context::fail(std::string_view error) {
  if (txn_ == nullptr) return reply.error(error);
  if (dispatcher_.failure_.empty()) dispatcher_.failure_ = error;
}

bool Context::serve_while_busy(std::string_view busy_error) {
  Dispatcher& d = dispatcher_;
  if (!std::exchange(d.busy_, true)) d.hub_.gate.set_busy(busy_error);
  const std::int64_t began = d.last_tick_;
  d.lending_ = true;
  d.serve_others_();
  d.lending_ = false;
  d.last_tick_ = began;
  if (!server().stopping()) return true;
  fail("ERR the server is shutting down, and has undone the script");
  return false;
}

// The parts of the core's commands that reach into a transaction.

void Dispatcher::watch(Context& c) {
  if (c.txn_ != nullptr) c.txn_->lock();
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    // The lookup drops a key that has expired already, which then does not count as a change.
    // Under a busy script there is no looking, and to assume that the key exists is the safe side.
    const bool exists = c.txn_ == nullptr || c.txn_->find(c.db, c.key(i), storage::Touch::None);
    hub_.watches.add(c.client(), c.db, c.args[i], exists);
  }
}

void Dispatcher::run_queued(Context& c) {
  Client& client = c.client();
  c.txn().lock();
  // Looking at a key that has expired since it was watched breaks the watch.
  for (const auto& [db, key] : client.watched) {
    c.txn().find(db, session_.key(key), storage::Touch::None);
  }
  const bool broken = client.watch_broken;
  const std::vector<StoredRequest> queued = std::move(client.queued);
  end_multi(client);
  if (broken) return c.reply.null_array();

  c.reply.array(queued.size());
  for (const StoredRequest& request : queued) {
    if (!c.failure().empty()) return;
    refresh_settings();
    Context inner(*this, client, request.command(), request.args(), c.reply, c.db);
    inner.nesting_ = Context::kInExec;
    run_nested(c, inner, inner.command.flags);
    c.db = inner.db;
  }
}

std::size_t Dispatcher::publish(Context& c, Subscription kind) {
  if (c.txn_ != nullptr) {
    effects_.add_message(kind, c.args[1], c.args[2]);
    return hub_.pubsub.audience(kind, c.args[1]);
  }
  if (in_batch_) effects_.hold_mail();  // the message may well announce an earlier write
  return hub_.pubsub.publish(kind, c.args[1], c.args[2]);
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
