#include "server/replication/timeline.h"

#include "server/config/settings.h"
#include "server/dispatch/errors.h"
#include "server/replication/channel.h"
#include "storage/base/no_fail.h"
#include "storage/store.h"
#include "storage/txn.h"

namespace dewar::server::replication {
namespace {

using storage::kSystemDb;
using storage::Status;

constexpr std::string_view kHistoryKey = "replication";
constexpr auto kAlways = [] { return true; };

}  // namespace

Timeline::Timeline(Server& server) : server_(server), backlog_(server.store()) {}

storage::Session& Timeline::session() {
  if (!session_) session_.emplace(server_.store());
  return *session_;
}

std::uint64_t Timeline::backlog_bytes() const {
  const std::shared_ptr<const Settings> settings = server_.settings().get();
  if (settings->repl_backlog_size != 0) return settings->repl_backlog_size;
  return std::min(settings->pool_size / 16, 256 * kMiB);
}

History Timeline::history() const {
  const std::lock_guard lock(history_mutex_);
  History shown = history_;
  if (shown.id.empty()) shown.id = idle_id_;
  return shown;
}

History Timeline::fresh_history() {
  return {.id = backlog_.exists() && !backlog_.follows() ? random_id() : "",
          .losses = backlog_.losses()};
}

// `with_store_locked` runs first, and returns false to change nothing. If
// the pool has no room for the history, it is left without one, and a restart costs a full sync.
bool Timeline::write(const History& history, storage::Visitor<bool()> with_store_locked) {
  const storage::Key key = session().key(kHistoryKey);
  for (const bool first_try : {true, false}) {
    storage::Txn txn(session(), storage::Intent::Shrink);
    txn.declare_all();
    if (first_try && !with_store_locked()) return false;
    if (first_try && (!history.id.empty() || history.incomplete)) {
      txn.put(kSystemDb, key, history.encode());
    } else {
      txn.erase(kSystemDb, key);
    }
    if (txn.commit() == Status::Ok) break;
  }
  const std::lock_guard lock(history_mutex_);
  history_ = history;
  losses_ = history.losses;
  return true;
}

void Timeline::save(const History& history) { static_cast<void>(write(history, kAlways)); }

void Timeline::start(bool follows) {
  const std::lock_guard lock(mutex_);
  std::optional<History> stored;
  {
    storage::Txn txn(session(), storage::Intent::Read);
    txn.declare_all();
    const storage::Item item =
        txn.find(kSystemDb, session().key(kHistoryKey), storage::Touch::None);
    if (item) stored = History::decode(std::string(txn.string(item)));
    backlog_.set_follows(follows);
  }
  History history = stored.value_or(History{});
  if (history.incomplete) {
    log::warning("A full sync was cut short, so the keys that it had loaded are dropped");
    storage::Txn txn(session(), storage::Intent::Shrink);
    txn.declare_all();
    txn.flush_all();
    static_cast<void>(txn.commit());
  }
  if (!history.id.empty() && history.losses != backlog_.losses()) {
    log::warning("The pool has lost keys, so replication needs a full sync");
  }
  if (history.id.empty() || history.losses != backlog_.losses() || !backlog_.exists()) {
    history = {.incomplete = history.incomplete, .losses = backlog_.losses()};
  }
  follows ? save(history) : lead_from(history);
  if (!backlog_.exists()) session_.reset();
}

void Timeline::lead() {
  const std::lock_guard lock(mutex_);
  if (backlog_.follows()) lead_from(history_);
}

// Clients cannot write yet: the server is starting, or is still a replica to them. But expiry can,
// so the store becomes a primary only once the pool has the new id.
void Timeline::lead_from(History history) {
  if (history.id.empty()) history = {.losses = backlog_.losses()};
  if (backlog_.exists()) history.branch(random_id(), backlog_.end());
  history.source.clear();
  cut_queues("this server has taken a new replication id");
  save(history);
  storage::Txn txn(session(), storage::Intent::Read);
  txn.declare_all();
  backlog_.set_follows(false);
  backlog_.keep_headroom(backlog_.exists() ? backlog_bytes() : 0);
}

bool Timeline::follow(std::optional<std::uint64_t> only_at) {
  const std::lock_guard lock(mutex_);
  History history = history_;
  history.source.clear();
  return write(history, [&] {
    if (only_at && *only_at != backlog_.end()) return false;
    backlog_.set_follows(true);
    return true;
  });
}

bool Timeline::end_if_damaged() {
  if (!is_damaged()) return false;
  const std::lock_guard lock(mutex_);
  return end_damaged_history();
}

void Timeline::check_place() const {
  if (is_damaged() || lost_place_) throw LinkError("the pool has lost keys");
}

bool Timeline::end_damaged_history() {
  if (!is_damaged()) return false;
  lost_place_ = true;
  const bool had_one = !history_.id.empty();
  if (had_one) log::warning("The pool has lost keys, so replication needs a full sync");
  cut_queues("this server's pool has lost keys");
  History history = fresh_history();
  history.incomplete = history_.incomplete;
  save(history);
  return had_one;
}

void Timeline::share() {
  if (history_.shared) return;
  History history = history_;
  history.shared = true;
  save(history);
}

std::optional<std::string> Timeline::resume(ReplicaQueue& queue, const Position& from) {
  const std::lock_guard lock(mutex_);
  end_damaged_history();
  reserve_more(queues_);
  if (!history_.includes(from.id, from.offset) || !backlog_.attach(queue, from.offset)) {
    return std::nullopt;
  }
  queues_.push_back(&queue);
  share();
  return history_.id;
}

void Timeline::open_backlog_at(const Position& at) {
  const Status status = backlog_.open(session(), backlog_bytes(), at.offset, at.db);
  if (status == Status::Ok) return;
  throw LinkError(fmt::format("there can be no backlog: {}", errors::describe(status)));
}

void Timeline::open_backlog() {
  const std::lock_guard lock(mutex_);
  if (backlog_.exists() || backlog_.follows()) return;
  save(fresh_history());
  open_backlog_at({});
  backlog_.keep_headroom(backlog_bytes());
  save(fresh_history());
}

std::unique_lock<std::mutex> Timeline::prepare_full_sync() {
  std::unique_lock lock(mutex_);
  end_damaged_history();
  if (history_.id.empty()) throw LinkError("this server has no complete data to give");
  reserve_more(queues_);
  share();
  return lock;
}

Position Timeline::attach_at_end(ReplicaQueue& queue) {
  Position at{history_.id, backlog_.end(), backlog_.follows() ? backlog_.relayed_database() : 0};
  if (!backlog_.attach(queue, at.offset)) throw LinkError("this server has no backlog");
  queues_.push_back(&queue);
  backlog_.forget_database();
  return at;
}

void Timeline::detach(ReplicaQueue& queue) noexcept {
  const std::lock_guard lock(mutex_);
  backlog_.detach(queue);
  std::erase(queues_, &queue);
}

void Timeline::cut_queues(const char* why) noexcept {
  for (ReplicaQueue* const queue : queues_) {
    backlog_.detach(*queue);
    queue->cut(why);
  }
  queues_.clear();
}

void Timeline::resize_backlog() {
  const std::lock_guard lock(mutex_);
  if (!backlog_.exists()) return;
  backlog_.keep_headroom(backlog_bytes());
  backlog_.resize(session(), backlog_bytes());
}

bool Timeline::close_backlog() {
  const std::lock_guard lock(mutex_);
  if (backlog_.follows() || !queues_.empty()) return false;
  save({.losses = backlog_.losses()});
  backlog_.close(session());
  backlog_.keep_headroom(0);
  return true;
}

std::optional<Position> Timeline::position() {
  const std::lock_guard lock(mutex_);
  end_damaged_history();
  lost_place_ = false;
  if (history_.id.empty()) return std::nullopt;
  const std::uint64_t end = backlog_.end();
  return Position{history_.best_known_id(end), end, backlog_.relayed_database()};
}

void Timeline::continue_under(const std::string& id, const std::string& source) {
  const std::lock_guard lock(mutex_);
  check_place();
  History history = history_;
  history.branch(id, backlog_.end());
  history.shared = true;
  history.source = source;
  if (history.id != history_.id) cut_queues("this server's primary has a new replication id");
  if (history != history_) save(history);
}

// The mark is written again once the store is empty, in case there was no room for it. The backlog
// comes before the new data, which might leave it none.
void Timeline::begin_full_sync(const Position& at, storage::Visitor<void()> empty_store) {
  const std::lock_guard lock(mutex_);
  lost_place_ = false;
  cut_queues("this server has begun a full sync");
  save({.incomplete = true, .losses = backlog_.losses()});
  empty_store();
  save(history_);
  open_backlog_at(at);
}

void Timeline::end_full_sync(const Position& at, const std::string& source) {
  const std::lock_guard lock(mutex_);
  check_place();
  if (at.db != backlog_.relayed_database()) open_backlog_at(at);
  save({.id = at.id, .shared = true, .source = source, .losses = losses_});
}

}  // namespace dewar::server::replication
