#include "server/core/dispatcher.h"

#include "proto/numbers.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

storage::Intent intent_of(std::uint32_t flags) {
  if ((flags & kDenyOom) != 0) return storage::Intent::Grow;
  const bool writes = (flags & (kWrite | kMayWrite | kScript)) != 0;
  return writes ? storage::Intent::Shrink : storage::Intent::Read;
}

bool remembers_reads(const Client& client) {
  if (!client.tracks(kTracking) || client.tracks(kBroadcast)) return false;
  return client.tracks(kOptIn) == client.caching;
}

}  // namespace

Dispatcher::Dispatcher(Server& server, std::size_t worker, std::function<void()> serve_others)
    : server_(server),
      hub_(server.hub()),
      worker_(worker),
      desk_(*hub_.desks[worker]),
      commits_in_groups_(server.store().commits_in_groups()),
      alone_(hub_.desks.size() == 1),
      exec_(server.commands().find("exec")),
      select_(server.commands().find("select")),
      serve_others_(std::move(serve_others)),
      settings_(server.settings()),
      effects_(hub_, settings_, &desk_, commits_in_groups_),
      session_(server.store(), &effects_) {
  adopt_settings();
}

Dispatcher::~Dispatcher() { static_cast<void>(end_batch()); }

void Dispatcher::adopt_settings() {
  const Settings& now = *settings_;
  observers_ = now.notify_keyspace_events != 0 ? &always_observed_ : &hub_.observers;
  constexpr std::uint64_t kNever = UINT64_MAX / 1'000'000;
  const auto logged = static_cast<std::uint64_t>(now.slowlog_log_slower_than);
  const std::uint64_t sampled = now.latency_monitor_threshold;
  slow_nanos_ = std::min(std::min(logged, kNever) * 1000,
                         (sampled == 0 ? kNever : std::min(sampled, kNever)) * 1'000'000);
  desk_.mailroom.normal_limit = now.output_limit_normal.hard;
  desk_.mailroom.pubsub_limit = now.output_limit_pubsub.hard;
  hub_.tracking.trim(now.tracking_table_max_keys);
}

// Batches

bool Dispatcher::enter_store() {
  if (in_batch_) return !lending_;
  if (!alone_ && !hub_.gate.enter(worker_)) return false;
  session_.begin_batch();
  in_batch_ = true;
  return true;
}

// The gate stays closed for the rest of the batch, so a pipeline of scripts closes it once.
bool Dispatcher::enter_store_alone() {
  if (alone_ && !effects_.holding_mail()) return enter_store();
  // Other workers must not be left waiting for this batch's sync when they should answer BUSY.
  if (closed_gate_ && !effects_.holding_mail()) return true;
  static_cast<void>(end_batch());  // a failure is seen again before anything is sent
  if (alone_) return enter_store();
  if (!hub_.gate.close()) return false;
  closed_gate_ = true;
  session_.begin_batch();
  in_batch_ = true;
  return true;
}

bool Dispatcher::end_batch() {
  if (in_batch_ && !lending_) {
    in_batch_ = false;
    if (session_.end_batch() != storage::Status::Ok) server_.stop_for_failed_sync();
    effects_.batch_synced();
    std::exchange(closed_gate_, false) ? hub_.gate.open() : hub_.gate.leave(worker_);
  }
  return !hub_.sync_failed;
}

bool Dispatcher::await_other_batches() const {
  for (const auto& desk : hub_.desks) {
    const std::uint32_t seen = desk->unsynced_mail;
    if (desk.get() != &desk_ && seen % 2 != 0) desk->unsynced_mail.wait(seen);
  }
  return !hub_.sync_failed;
}

// Requests

bool Dispatcher::execute(Client& client, const Request& request, proto::Writer& reply) {
  refresh_settings();
  const Mark start = reply.mark();
  const ReplyMode mode = client.reply_mode;
  const bool caching = client.caching;
  client.last_command = request.command;
  if (mode == ReplyMode::SkipNext) client.reply_mode = ReplyMode::On;

  const Admission admission = admit(client, request, reply);
  if (admission == Admission::Postponed) {
    client.reply_mode = mode;
    return false;
  }
  if (admission == Admission::Run) run(client, request, reply, mode != ReplyMode::On);

  if (mode != ReplyMode::On || caching) [[unlikely]] {
    const std::string_view name = request.command != nullptr ? request.command->name : "";
    if (caching && !client.in_multi && !name.starts_with("client|")) client.caching = false;
    // CLIENT REPLY ON and RESET are heard, and so are subscriptions, which answer with pushes.
    const bool heard = admission == Admission::Run &&
                       (name.ends_with("subscribe") || name == "reset" ||
                        (name == "client|reply" && equals_ignoring_case(request.args[2], "on")));
    if (mode != ReplyMode::On && !heard) reply.truncate(start);
  }
  return true;
}

void Dispatcher::run(Client& client, const Request& request, proto::Writer& reply, bool silent) {
  const Command& command = *request.command;
  const std::uint32_t flags = flags_of(client, command);
  bool keyed = (flags & kNoKeyspace) == 0;
  if (keyed && (!in_batch_ || lending_ || (flags & kScript) != 0)) {
    keyed = (flags & kScript) != 0 ? enter_store_alone() : enter_store();
    if (!keyed && !command.has(kAllowBusy)) {
      return refuse(client, &command, reply, hub_.gate.busy_error());
    }
    if (!alone_) last_tick_ = TickClock::now();  // waiting at the gate is not this command's time
  }

  Context c(*this, client, command, request.args, reply, client.db);
  c.hashed_position_ = request.hashed_position;
  c.hash_ = request.hash;
  const Mark start = reply.mark();
  keyed ? run_on_keys(c, flags, silent) : run_without_keys(c, silent);
  client.db = c.db;

  const std::int64_t began = std::exchange(last_tick_, TickClock::now());
  account(c, start, last_tick_ - began);
  if (keyed && !effects_.ready.empty()) [[unlikely]] {
    serve_ready_keys();
    last_tick_ = TickClock::now();
  }
}

// True if it committed. Otherwise the reply is the reason, and nothing else has happened.
template <class Body, class BeforeUnlock>
bool Dispatcher::transact(Context& c, std::uint32_t flags, Body body, BeforeUnlock before_unlock) {
  const Mark start = c.reply.mark();
  const storage::Db selected = c.db;
  storage::Status status = storage::Status::Ok;
  const std::string_view thrown = guarded([&] {
    storage::Txn txn(session_, intent_of(flags));
    c.txn_ = &txn;
    body();
    if (!failure_.empty()) return;
    // Settling and eviction can add effects during the commit, but only if someone is listening.
    if (effects_.empty() && !block_ && !c.observed()) {
      status = txn.commit();
    } else {
      status = txn.commit([&before_unlock] { before_unlock(); });
    }
  });
  c.txn_ = nullptr;
  if (busy_) [[unlikely]] {
    busy_ = false;
    hub_.gate.set_busy({});
  }
  if (status == storage::Status::Ok && thrown.empty() && failure_.empty()) [[likely]] {
    if (!effects_.empty()) effects_.apply(&c.client());
    // A command is one change, however many keys and events it has. EXEC and scripts sum theirs.
    const bool sums = &c.command == exec_ || c.command.has(kScript);
    desk_.tally.changes += sums ? c.changes_ : std::min(c.changes_, 1U);
    return true;
  }
  if (status == storage::Status::SyncFailed) server_.stop_for_failed_sync();
  if (failure_.empty()) failure_ = thrown.empty() ? errors::describe(status) : thrown;
  if (&c.command == exec_) {
    end_multi(c.client());
    failure_.insert(0, "EXECABORT Transaction discarded because of: ");
  }
  effects_.discard();
  block_.reset();
  c.db = selected;
  c.reply.truncate(start);
  c.reply.error(std::exchange(failure_, {}));
  return false;
}

void Dispatcher::run_on_keys(Context& c, std::uint32_t flags, bool silent) {
  std::shared_ptr<Waiter> waiter;
  bool must_give_way = false;
  const auto body = [&] {
    declare(c);
    must_give_way = c.command.has(kBlocking) && would_jump_queue(c);
    if (must_give_way) return;
    invoke(c);
    if (block_) waiter = make_waiter(c, silent);
  };
  const auto before_unlock = [&] {
    if (!effects_.empty()) effects_.apply(&c.client());
    if (waiter) start_waiting(waiter);
  };
  while (transact(c, flags, body, before_unlock) && must_give_way) serve_ready_keys();
}

// This also runs other clients' commands under a busy script, so it leaves that one's state alone.
void Dispatcher::run_without_keys(Context& c, bool silent) {
  if (c.command.has(kAdmin)) static_cast<void>(end_batch());
  const Mark start = c.reply.mark();
  const std::string_view thrown = guarded([&] {
    invoke(c);
    if (block_) start_waiting(make_waiter(c, silent));
  });
  if (c.command.has(kAdmin)) refresh_settings();
  if (thrown.empty()) return;
  block_.reset();
  c.reply.truncate(start);
  c.reply.error(thrown);
}

void Dispatcher::run_nested(Context& outer, Context& inner, std::uint32_t flags) {
  const Mark start = inner.reply.mark();
  const std::int64_t began = TickClock::now();
  inner.txn_ = outer.txn_;
  const std::string_view thrown = guarded([&] {
    const storage::Intent intent = intent_of(flags);
    if (intent != storage::Intent::Read && inner.txn_ != nullptr) inner.txn_->set_intent(intent);
    invoke(inner);
    if (inner.txn_ != nullptr) inner.txn_->end_command();
    account(inner, start, TickClock::now() - began);
  });
  outer.changes_ += std::min(inner.changes_, 1U);
  if (thrown.empty()) return;
  outer.fail(thrown);
  inner.reply.truncate(start);
  guarded([&] { inner.reply.error(thrown); });
}

void Dispatcher::invoke(Context& c) {
  const Command& command = c.command;
  // A script is shown before the commands that it runs; anything else, EXEC included, after.
  if (command.has(kScript) && hub_.monitors.any()) {
    hub_.monitors.show(c.client(), false, c.db, command, c.args);
  }
  command.handler(c);
  if (remembers_reads(c.client()) && command.has(kReadOnly) && !command.has(kScript)) [[unlikely]] {
    keys_.entries.clear();
    find_keys(command, c.args, keys_);
    for (const KeyList::Entry& key : keys_.entries) {
      effects_.add(Effects::Kind::Read, c.db, c.args[key.position]);
    }
  }
}

void Dispatcher::declare(const Context& c) {
  storage::Txn& txn = c.txn();
  const KeyPositions& at = c.command.keys;
  if (at.first != 0 && at.first == at.last && at.find == nullptr &&
      !c.command.has(kWholeStore | kScript)) [[likely]] {
    return txn.declare(c.db, c.key(at.first));
  }
  if (&c.command != exec_) return declare_keys(txn, c.command, c.args, c.db);

  const Client& client = c.client();
  if ((client.queued_flags & (kWholeStore | kScript)) != 0) return txn.declare_all();
  for (const auto& [db, key] : client.watched) txn.declare(db, session_.key(key));
  storage::Db db = c.db;
  for (const StoredRequest& request : client.queued) {
    if (&request.command() == select_) {
      const std::int64_t index = proto::parse_integer(request.args()[1]).value_or(-1);
      if (index >= 0 && index < storage::kDatabases) db = static_cast<storage::Db>(index);
    }
    declare_keys(txn, request.command(), request.args(), db);
  }
}

void Dispatcher::declare_keys(storage::Txn& txn, const Command& command, Args args,
                              storage::Db db) {
  if (command.has(kNoKeyspace)) return;
  keys_.entries.clear();
  keys_.whole_store = command.has(kWholeStore | kScript);
  if (!keys_.whole_store) find_keys(command, args, keys_);
  if (keys_.whole_store) return txn.declare_all();
  for (const KeyList::Entry& key : keys_.entries) {
    txn.declare(key.db == KeyList::kSelectedDb ? db : key.db, session_.key(args[key.position]));
  }
}

void Dispatcher::account(const Context& c, Mark start, std::int64_t ticks) {
  count_call(c.client(), c.command, c.args, ticks);
  note_if_error(c.command, c.reply.since(start));
  if (hub_.monitors.any() && !c.command.has(kAdmin | kSkipMonitor | kScript)) [[unlikely]] {
    hub_.monitors.show(c.client(), c.in_script(), c.db, c.command, c.args);
  }
}

void Dispatcher::note_slow(const Client& client, const Command& command, Args args,
                           std::uint64_t micros) {
  const Settings& now = *settings_;
  const auto took = static_cast<std::int64_t>(micros);
  if (now.slowlog_log_slower_than >= 0 && took >= now.slowlog_log_slower_than &&
      !command.has(kSkipSlowLog)) {
    server_.slow_log().add({0, unix_micros() / 1'000'000, took, abridge(command, args),
                            client.origin.address, client.labels().name},
                           now.slowlog_max_len);
  }
  const std::uint64_t threshold = now.latency_monitor_threshold;
  if (threshold != 0 && micros / 1000 >= threshold && server_.on_latency) {
    server_.on_latency(command, micros / 1000);
  }
}

// Blocking

std::shared_ptr<Waiter> Dispatcher::make_waiter(Context& c, bool silent) {
  auto waiter = std::make_shared<Waiter>(c.client(), c.command, c.args);
  waiter->keys = waiter->request.args().subspan(block_->first, block_->keys);
  waiter->db = c.db;
  waiter->type = block_->type;
  waiter->silent = silent;
  waiter->timeout_reply = c.reply.since(block_->reply_start);
  c.reply.truncate(block_->reply_start);
  return waiter;
}

void Dispatcher::start_waiting(const std::shared_ptr<Waiter>& waiter) {
  waiter->client->blocked = true;
  waiter->client->block_timeout = block_->timeout;
  const HandOver hand_over = block_->hand_over;
  block_.reset();
  hub_.waiters.add(waiter);
  if (hand_over != nullptr) hand_over(server_, waiter);
}

// Another worker may have filled a key and be about to serve its queue. A newcomer helps it first.
bool Dispatcher::would_jump_queue(const Context& c) {
  c.txn().lock();
  if (!c.observed()) return false;
  keys_.entries.clear();
  find_keys(c.command, c.args, keys_);
  for (const KeyList::Entry& key : keys_.entries) {
    const std::string_view name = c.args[key.position];
    if (hub_.waiters.unserved_signal(c.db, name) != 0) {
      effects_.ready.push_back({c.db, std::string(name)});
    }
  }
  return !effects_.ready.empty();
}

void Dispatcher::serve_ready_keys() {
  // Serving a BLMOVE can make more keys ready.
  while (!effects_.ready.empty()) {
    for (const ReadyKey& key : std::exchange(effects_.ready, {})) {
      const std::uint64_t signal = hub_.waiters.unserved_signal(key.db, key.name);
      if (signal == 0) continue;
      std::shared_ptr<Waiter> waiter = hub_.waiters.next(key, 0);
      while (waiter && serve_waiter(key, *waiter)) waiter = hub_.waiters.next(key, waiter->turn);
      hub_.waiters.mark_served(key, signal);
    }
  }
}

// False once the key is gone, and there is nothing for later waiters either.
bool Dispatcher::serve_waiter(const ReadyKey& key, Waiter& waiter) {
  proto::Buffer encoded;
  proto::Writer reply(encoded, waiter.client->protocol);
  const Command& command = waiter.request.command();
  Context c(*this, *waiter.client, command, waiter.request.args(), reply, waiter.db);
  bool exists = true;
  bool claimed = false;
  const auto body = [&] {
    declare(c);
    const storage::Item item = c.txn().find(key.db, session_.key(key.name), storage::Touch::None);
    exists = static_cast<bool>(item);
    claimed = item.type == waiter.type && hub_.waiters.claim(waiter);
    if (claimed) command.handler(c);
  };
  const auto answer = [&] {
    if (!std::exchange(claimed, false)) return;
    if (std::exchange(block_, std::nullopt)) return hub_.waiters.put_back(waiter);
    note_if_error(command, encoded.view());
    effects_.hold_mail();
    hub_.waiters.finish(waiter, encoded.view());
  };
  // The reply goes before any message that the command causes, as it would have without the wait.
  transact(c, command.flags, body, [&] {
    answer();
    effects_.apply(waiter.client.get());
  });
  answer();
  return exists;
}

}  // namespace dewar::server
