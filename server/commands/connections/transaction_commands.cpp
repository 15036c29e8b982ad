// MULTI queues requests in the client. EXEC runs them as one storage transaction, for which the
// keys of all those requests, and the watched keys, have been declared.
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

void multi(Context& c) {
  if (c.client().has(kInMulti)) return c.reply.error("ERR MULTI calls can not be nested");
  c.client().set_modes(kInMulti, true);
  c.reply.ok();
}

void exec(Context& c) {
  if (!c.client().has(kInMulti)) return c.reply.error("ERR EXEC without MULTI");
  if (!c.client().multi.aborted()) return c.run_queue();
  c.shared().end_multi(c.client());
  c.reply.error("EXECABORT Transaction discarded because of previous errors.");
}

void discard(Context& c) {
  if (!c.client().has(kInMulti)) return c.reply.error("ERR DISCARD without MULTI");
  c.shared().end_multi(c.client());
  c.reply.ok();
}

void watch(Context& c) {
  if (c.client().has(kInMulti)) return c.reply.error("ERR WATCH inside MULTI is not allowed");
  std::size_t bytes = c.client().watched_bytes;
  for (const std::string_view key : c.args.subspan(1)) bytes += name_footprint(key);
  if (bytes > c.settings().client_transaction_limit) {
    // An EXEC that was sent along with this must not run unguarded.
    c.shared().watches.make_dirty(c.client());
    return c.reply.error("ERR the watched keys are larger than client-transaction-limit");
  }
  if (c.has_txn()) c.txn().lock();
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    // The lookup drops a key that has expired already, which then does not count as a change. Under
    // a busy script the key cannot be looked up, and it is safer to assume that it exists.
    const bool exists = !c.has_txn() || c.txn().find(c.db, c.key(i), storage::Touch::None);
    c.shared().watches.add(c.client(), c.db, c.args[i], exists);
  }
  c.reply.ok();
}

void unwatch(Context& c) {
  c.shared().watches.clear(c.client());
  c.reply.ok();
}

constexpr std::uint32_t kMultiControl = kNoScript | kFast | kAllowBusy;

constexpr CommandSpec kTransactionCommands[] = {
    {"discard", discard, 1, kMultiControl | kNoKeyspace | kNotQueued, kNoKeys, Group::Transactions,
     "2.0.0", "", "Drops the queued commands and the watches."},
    {"exec", exec, 1, kRunsQueue | kNoScript | kNotQueued | kSkipSlowLog, kNoKeys,
     Group::Transactions, "1.2.0", "",
     "Runs the queued commands as one, unless a watched key has changed."},
    {"multi", multi, 1, kMultiControl | kNoKeyspace | kNotQueued, kNoKeys, Group::Transactions,
     "1.2.0", "", "Starts queueing commands for EXEC."},
    {"unwatch", unwatch, 1, kMultiControl | kNoKeyspace, kNoKeys, Group::Transactions, "2.2.0", "",
     "Drops this connection's watches."},
    {"watch", watch, -2, kWatches | kMultiControl | kNotQueued, kAllKeys.with(kPeeks),
     Group::Transactions, "2.2.0", "key [key ...]",
     "Makes the next EXEC run nothing if any of these keys changes first."},
};

}  // namespace

CommandFamily transaction_commands() { return kTransactionCommands; }

}  // namespace dewar::server
