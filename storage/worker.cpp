#include "storage/worker.h"

#include <fmt/core.h>

#include "storage/maintenance.h"
#include "storage/reclaimer.h"
#include "storage/txn_core.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kUnsortedPins = 16;
constexpr std::uint64_t kCopyOneIn = 64;
constexpr std::size_t kRecentLargeReads = 256;
constexpr std::int64_t kChargeSlack = 8192;
constexpr std::int64_t kFreedInBackground = std::int64_t{256} << 10;

}  // namespace

bool Pins::contains(KeyHash hash) {
  if (keys_.size() - sorted_ > kUnsortedPins + sorted_ / 64) static_cast<void>(all());
  const auto unsorted = keys_.begin() + static_cast<std::ptrdiff_t>(sorted_);
  const auto found = std::lower_bound(keys_.begin(), unsorted, std::pair(hash, Db{0}));
  return (found != unsorted && found->first == hash) ||
         std::any_of(unsorted, keys_.end(), [hash](const auto& key) { return key.first == hash; });
}

std::span<const std::pair<KeyHash, Db>> Pins::all() {
  const auto unsorted = keys_.begin() + static_cast<std::ptrdiff_t>(sorted_);
  std::sort(unsorted, keys_.end());
  std::inplace_merge(keys_.begin(), unsorted, keys_.end());
  keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
  sorted_ = keys_.size();
  return keys_;
}

Worker::Worker(Engine& shared, Listener* events)
    : engine(shared),
      seat(engine.take_seat()),
      holder(seat + 1),
      counters(engine.counters[seat]),
      out(engine.pool.persister()),
      random(engine.pool.super().hash_seed +
             mix(read_state(engine.base, State::Starts).value_or(0) << 16 | seat)),
      commit(engine, out, cache, seat),
      reclaimer(std::make_unique<Reclaimer>(*this)),
      txn(std::make_unique<TxnCore>(*this)),
      maintenance(std::make_unique<Maintenance>(*this)),
      listener_(events) {
  engine.allocator.attach(cache);
}

Worker::~Worker() {
  commit_settled();
  enter_shared();
  best_effort([this] { reclaimer->hand_over(); });
  engine.allocator.detach(cache, out);
  leave();
  publish_keys();
  engine.hot.charge(uncharged_bytes_);
  engine.leave_seat(seat);
}

void Worker::share_gate() {
  leave();
  engine.gate.enter_shared(seat);
  presence_ = Presence::Shared;
}

void Worker::enter_alone() {
  if (alone()) return;
  leave();
  engine.gate.enter_alone();
  presence_ = Presence::Alone;
}

void Worker::leave() {
  if (presence_ == Presence::Shared) engine.gate.leave_shared(seat);
  if (presence_ == Presence::Alone) engine.gate.leave_alone();
  presence_ = Presence::Outside;
}

bool Worker::commit_settled() {
  if (settled.changes == 0) return false;
  const Commit::Mark end = std::exchange(settled, {});
  commit.persist(end);
  commit.recycle(end);
  if (engine.groups) counters.syncs += 1;
  return true;
}

Entry* Worker::entry_for(const Shard& shard, Tag tag, SlotRef head) const {
  for (Entry* entry = shard.index.seek(tag); entry->matches(tag); ++entry) {
    if (engine.hot.slot_of(*entry) == head) return entry;
  }
  return nullptr;
}

bool Worker::expires(Entry entry) {
  if (!entry.has(Entry::kUnverified)) return expiry_word_of(entry) != 0;
  return CommitWord(commit.load_pending(engine.map.word_offset(SlotRef{entry.target()}))).expires();
}

bool Worker::verify(const Shard& shard, Entry& entry) {
  const SlotRef head{entry.target()};
  counters.verified += 1;
  const Body whole(engine.map, head, 0, shard.extents_of(head));
  whole.read_ahead(engine.pool.medium(), 0, whole.capacity());
  if (!is_sound(engine.base, engine.map, engine.hasher, head, shard.extents_of(head))) {
    report_bad_record(head);
    return false;
  }
  // A killed process may have stored its deadline or length and not flushed it.
  if (out.durability() == Durability::Flush) {
    out.include(engine.map.offset(head), kLoggedKeyOffset);
    out.barrier(Barrier::Inherit);
  }
  entry.clear(Entry::kUnverified);
  return true;
}

void Worker::report_bad_record(SlotRef head) {
  engine.report_damage(fmt::format("the record at offset {} is bad, and its key is dropped",
                                   raw(engine.map.offset(head))));
}

void Worker::add_key(const Place& at, KeyHash hash, SlotRef head) {
  const bool on_probation = at.db != kSystemDb && reclaimer->admit(at.keyspace, hash);
  at.shard.index.insert(Entry(at.tag, head, on_probation ? Entry::kProbation : 0), engine.arena);
  if (!at.keyspace.used) at.keyspace.used = true;
  count_keys(1);
}

// A value earns a copy by coming up twice within a few thousand reads, or a large one within a few
// hundred. While copies are cheap, a small value need only be read again. The lot is for hot keys
// that keep pushing each other out of the table, and draws more often where the pool is slow.
bool Worker::worth_a_copy(KeyHash hash, Entry entry, const Record& record) {
  const bool small = record.header().value_bytes < engine.spill_threshold;
  if (small && engine.hot.generous()) return entry.frequency() > 0;
  const std::size_t places = small ? recent_reads_.size() : kRecentLargeReads;
  const auto print = static_cast<std::uint16_t>(raw(hash) >> 16);
  const bool recent = std::exchange(recent_reads_[raw(hash) >> 32 & (places - 1)], print) == print;
  const std::uint64_t one_in = kCopyOneIn * (small ? 1 : 4) * (engine.slower_than_dram ? 1 : 8);
  if (!recent && (random.next() & (one_in - 1)) != 0) return false;
  return entry.frequency() >= (small ? 1U : 2U);
}

void Worker::cool(Shard& shard, Entry& entry) {
  if (entry.has(Entry::kHot)) {
    engine.hot.demote(shard, entry);
  } else if (shard.objects != 0U) {
    discard(engine.hot.take(shard, SlotRef{entry.target()}));
  }
}

void Worker::discard(Live live) {
  if (live.object) best_effort([&] { discarded_.push_back(std::move(live)); });
}

void Worker::free_discarded() {
  for (Live& live : discarded_) {
    if (live.bytes > kFreedInBackground)
      best_effort([&] { engine.hot.bury(std::move(live.object)); });
  }
  discarded_.clear();
}

void Worker::report(Db db, std::optional<std::string_view> key, Removal why, Finality finality) {
  if (why == Removal::Expired) counters.expired += 1;
  if (why == Removal::Evicted) counters.evicted += 1;
  if (listener_ == nullptr || !key || db == kSystemDb) return;
  finality == Finality::Durable ? listener_->removed(db, *key, why)
                                : listener_->removed_in_txn(db, *key, why);
}

void Worker::publish_dram(bool exactly) {
  const std::int64_t current = dram::thread_balance();
  uncharged_bytes_ += current - std::exchange(balance, current);
  if (uncharged_bytes_ != 0 && (exactly || std::abs(uncharged_bytes_) >= kChargeSlack)) {
    engine.hot.charge(std::exchange(uncharged_bytes_, 0));
  }
}

}  // namespace dewar::storage
