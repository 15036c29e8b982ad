#include "storage/converter.h"

#include <fmt/core.h>

#include "storage/logged/replay.h"
#include "storage/types/long_string.h"

namespace dewar::storage {
namespace {

constexpr std::string_view kHiddenKey = "conversion";
constexpr unsigned kSliceParts = 4;
constexpr unsigned kSmallValuesPerStep = 256;
constexpr Millis kFirstPause = 1000;
constexpr Millis kLongestPause = 600'000;
constexpr std::size_t kMostWaiting = 4096;

constexpr auto kLater = [](const auto& a, const auto& b) { return a.until > b.until; };

// A string's first change holds all of it, so the part of that which has been read is applied, and
// `changes` becomes a change that writes the rest.
void apply_start_of_write(LongString& string, std::string& changes) {
  ChangeReader in(changes);
  const std::uint8_t opcode = in.opcode();
  const std::uint64_t offset = in.number();
  const std::uint64_t size = in.number();
  if (!in.ok() || offset > kMaxStringBytes || size > kMaxStringBytes - offset) return;
  string.write_at(offset, in.rest());
  ChangeWriter rest;
  rest.opcode(opcode);
  rest.number(offset + in.rest().size());
  rest.number(size - in.rest().size());
  changes = rest.bytes();
}

// The highest offset at which one of a string's changes writes.
std::uint64_t furthest_write(std::string_view changes) {
  std::uint64_t furthest = 0;
  for (ChangeReader in(changes); in.ok() && !in.done(); static_cast<void>(in.text())) {
    static_cast<void>(in.opcode());
    const std::uint64_t offset = in.number();
    if (in.ok() && offset <= kMaxStringBytes) furthest = std::max(furthest, offset);
  }
  return furthest;
}

// Leaves in `changes` only a last one that is cut short. False if one makes no sense.
bool apply_changes(Object& value, std::string& changes) {
  ChangeReader in(changes);
  std::size_t left = changes.size();
  while (left > 0 && replay_change(value, in)) left = in.rest().size();
  if (left > 0 && in.ok()) return false;
  changes.erase(0, changes.size() - left);
  if (left > 0 && value.type() == Type::String)
    apply_start_of_write(static_cast<LongString&>(value), changes);
  return true;
}

Object& edit_hidden(Txn& txn, Collections& collections, const Key& hidden, Type type) {
  const Item item = txn.find(kSystemDb, hidden, Touch::None);
  return item ? collections.edit(item) : collections.create(kSystemDb, hidden, type, kNoExpiry);
}

}  // namespace

bool Converter::drop_unfinished(Session& session) {
  const Key hidden = session.key(kHiddenKey);
  Txn txn(session, Intent::Shrink);
  txn.declare(kSystemDb, hidden);
  txn.erase(kSystemDb, hidden);
  return txn.commit() == Status::Ok;
}

bool Converter::step(Session& session) noexcept {
  if (running_.exchange(true, std::memory_order_acquire)) return false;
  const ScopeExit stop([this] { running_.store(false, std::memory_order_release); });
  for (unsigned count = 0; count < kSmallValuesPerStep; ++count) {
    if (unfinished_) best_effort([&] { unfinished_ = !drop_unfinished(session); });
    if (unfinished_ || (!job_ && !take_job())) return false;
    Progress progress = Progress::NoRoom;
    best_effort([&] { progress = advance(session, *job_); });
    if (progress == Progress::More) break;
    unfinished_ = job_->staged;
    if (progress == Progress::Again) engine_.conversions().push(job_->key);
    if (progress == Progress::NoRoom) best_effort([this] { wait_for_room(*job_); });
    job_.reset();
  }
  return true;
}

bool Converter::take_job() {
  if (!waiting_.empty() && waiting_.front().until <= engine_.clock().now()) {
    std::pop_heap(waiting_.begin(), waiting_.end(), kLater);
    job_ = {waiting_.back().key, waiting_.back().pause};
    waiting_.pop_back();
  } else if (const std::optional<KeyRef> key = engine_.conversions().pop()) {
    job_ = {*key};
  }
  return job_.has_value();
}

// A small value is cheap in either form, and is simply tried again when it is next loaded.
void Converter::wait_for_room(const Job& job) {
  const auto same = [&](const Waiting& other) { return other.key == job.key; };
  if (job.size() <= engine_.parts().part_bytes() || waiting_.size() == kMostWaiting ||
      std::any_of(waiting_.begin(), waiting_.end(), same)) {
    return;
  }
  if (job.pause == 0 && waiting_.empty()) {
    engine_.log(Severity::Notice,
                fmt::format("a value of {} bytes keeps the first release's slower form until the "
                            "pool has room for a second copy of it",
                            job.size()));
  }
  const Millis pause = std::clamp(2 * job.pause, kFirstPause, kLongestPause);
  waiting_.push_back({engine_.clock().now() + pause, job.key, pause});
  std::push_heap(waiting_.begin(), waiting_.end(), kLater);
}

std::uint64_t Converter::slice_bytes() const {
  return std::uint64_t{kSliceParts} * engine_.parts().part_bytes();
}

// The last tenth of the pool is left to the clients.
bool Converter::has_room(const Job& job) const {
  const std::uint64_t room =
      std::uint64_t{engine_.allocator().room(Reserve::Keep)} * engine_.geometry().chunk_bytes();
  return !engine_.allocator().nearly_full() &&
         room >= (job.length - job.cursor.position) / 2 + job.zeros_owed();
}

// A pool that is only read must stay whole, so this evicts only in a cache that is evicting anyway,
// and never for a value that would displace most of it.
bool Converter::may_evict(const Job& job) const {
  const std::uint64_t capacity =
      std::uint64_t{engine_.allocator().limit()} * engine_.geometry().chunk_bytes();
  return engine_.sessions().evicted() != 0 && std::max(job.size(), job.staged_bytes) < capacity / 3;
}

// Unlike Txn::find(), this removes nothing and leaves no trace.
SlotRef Converter::find_log(TxnCore& core, const Place& at, const Job& job) const {
  for (const Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag); ++entry) {
    if (entry->has(Entry::kUnverified)) continue;
    const Record record(core.keys().record_of(*entry));
    if (!record.logged() || CommitWord::kept(engine_.hasher()(record.key())) != job.key.hash() ||
        (job.type != Type::None && record.key() != job.name)) {
      continue;
    }
    const Word expiry = core.keys().expiry_word_of(*entry);
    if (expiry == 0 || expiry_of(expiry) >= core.session().now()) return SlotRef{entry->target()};
  }
  return SlotRef::None;
}

// It reads several times what clients have added meanwhile, so that it catches up with them.
void Converter::read_slice(TxnCore& core, const Place& at, SlotRef head, Job& job) {
  const Record record(engine_.base() + raw(engine_.map().offset(head)));
  const std::uint64_t length = core.collections().logged().length_of(head);
  if (job.type == Type::None) {
    job.name = record.key();
    job.type = record.header().type;
    job.length = length;
    engine_.conversions().watch(engine_.hasher()(job.name));
  }
  const std::uint64_t added = length - std::exchange(job.length, length);
  if (job.padded_bytes != 0) return;  // the last slice is yet to be applied
  Body(engine_.map(), head, record.body_offset(), at.shard.extents_of(head))
      .read_changes(engine_.base(), length, slice_bytes() + kSliceParts * added, job.cursor,
                    job.changes);
  if (job.type != Type::String) return;
  const std::uint64_t furthest = furthest_write(job.changes);
  if (furthest > job.string_bytes + job.changes.size() + slice_bytes()) job.padded_bytes = furthest;
}

Converter::Progress Converter::advance(Session& session, Job& job) {
  TxnCore& core = session.txn_core();
  const Key hidden = session.key(kHiddenKey);
  // One slice is read under the key's lock. Unless it is the last, it is applied without that.
  std::optional<Txn> txn(std::in_place, session, Intent::Grow);
  core.declare(kSystemDb, hidden.hash);
  const std::optional<Db> db = engine_.databases().db_of(job.key);
  if (!db) return Progress::Done;
  core.declare(*db, job.key.hash());
  const Place at = core.place(*db, job.key.hash());
  const SlotRef head = find_log(core, at, job);
  if (head == SlotRef::None) return Progress::Done;
  if (job.type != Type::None && engine_.conversions().rewritten()) return Progress::Again;
  read_slice(core, at, head, job);
  const bool pads = job.zeros_owed() != 0;
  const bool last = !pads && job.cursor.position == job.length;
  const Millis expiry = expiry_of(core.session().commit().load(engine_.map().offset(head)));
  const bool evicts = may_evict(job);
  if (!last) {
    // The sessions' free lists may be all that keeps some chunks in use.
    if (!evicts && !has_room(job)) engine_.allocator().drain(core.session().persister());
    if (!evicts && !has_room(job)) return Progress::NoRoom;
    txn.emplace(session, Intent::Grow);
    core.declare(kSystemDb, hidden.hash);
  }
  if (!evicts) core.forbid_eviction();

  const Key key = session.key(job.name);
  job.staged |= !last;
  Object& value = job.staged ? edit_hidden(*txn, core.collections(), hidden, job.type)
                             : core.collections().create(*db, key, job.type, expiry);
  auto* const string = job.type == Type::String ? static_cast<LongString*>(&value) : nullptr;
  if (pads) string->write_at(job.string_bytes + std::min(job.zeros_owed(), slice_bytes()), {});
  const bool sensible = pads || (apply_changes(value, job.changes) &&
                                 (!last || (job.changes.empty() && !value.empty())));
  if (string != nullptr) job.string_bytes = string->size();
  if (!pads) job.padded_bytes = 0;
  if (!core.ok()) return Progress::NoRoom;
  if (!sensible) return Progress::Done;  // the key is dropped as damaged when it is next used
  txn->end_command();
  if (const Item built = job.staged ? txn->find(kSystemDb, hidden, Touch::None) : Item()) {
    job.staged_bytes = txn->footprint(built);
    if (last) txn->move(kSystemDb, hidden, *db, key);
    if (last) txn->set_expiry(*db, key, expiry);
  }
  if (txn->commit() != Status::Ok) return Progress::NoRoom;
  if (!last) return Progress::More;
  engine_.parts().count(job.staged ? PartEvent::StagedConversion : PartEvent::Conversion);
  return Progress::Done;
}

}  // namespace dewar::storage
