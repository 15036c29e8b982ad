#include "storage/engine/index_ops.h"

#include <fmt/core.h>

#include "storage/parts/chain_reader.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kCopyOneIn = 64;
constexpr std::size_t kRecentLargeReads = 256;
constexpr std::int64_t kFreedInBackground = std::int64_t{256} << 10;

}  // namespace

Entry* IndexOps::entry_for(const Shard& shard, Tag tag, SlotRef head) const {
  for (Entry* entry = shard.index.seek(tag); entry->matches(tag); ++entry) {
    if (engine_.hot().slot_of(*entry) == head) return entry;
  }
  return nullptr;
}

bool IndexOps::expires(Entry entry) {
  return entry.has(Entry::kUnverified) ? word_expires(entry) : expiry_word_of(entry) != 0;
}

bool IndexOps::word_expires(Entry entry) {
  const Offset word = engine_.map().word_offset(engine_.hot().slot_of(entry));
  return CommitWord(session_.commit().load_pending(word)).expires();
}

bool IndexOps::is_in_memory(const Shard& shard, Entry entry) {
  const SlotRef head{entry.target()};
  const bool unverified = entry.has(Entry::kUnverified);
  bool ready = session_.slot_ready(head, unverified);
  const Extents* extents = shard.extents_of(head);
  if (extents == nullptr || !(unverified || (ready && Record(record_of(entry)).logged() &&
                                             shard.loaded_at(head) == nullptr)))
    return ready;
  for (const Extent& extent : *extents) ready &= session_.slot_ready(extent.slot);
  return ready;
}

bool IndexOps::count_if_from_disk(Entry entry) {
  if (!session_.pages().take_disk_read(engine_.map().offset(SlotRef{entry.target()}))) return false;
  session_.read_counters().disk_hits += 1;
  return true;
}

bool IndexOps::verify(const Shard& shard, Entry& entry) {
  const SlotRef head{entry.target()};
  session_.counters().verified += 1;
  const Body whole(engine_.map(), head, 0, shard.extents_of(head));
  whole.read_ahead(engine_.pool().medium(), 0, whole.capacity());
  if (!is_sound(engine_.base(), engine_.map(), engine_.hasher(), head, shard.extents_of(head)) ||
      !packed_part_is_sound(engine_.base(), engine_.map(), head)) {
    report_bad_record(head);
    return false;
  }
  // A killed process may have stored its deadline or length and not flushed it.
  if (session_.persister().durability() == Durability::Flush) {
    session_.persister().include(engine_.map().offset(head), kLoggedKeyOffset);
    session_.persister().barrier(Barrier::Inherit);
  }
  entry.clear(Entry::kUnverified);
  return true;
}

void IndexOps::describe_removal(BacklogText& text, Db db, Entry entry) const {
  const std::optional<std::string_view> key =
      entry.has(Entry::kHot)
          ? Record(record_of(entry)).key()
          : unverified_key(engine_.base(), engine_.map(), SlotRef{entry.target()});
  text.add(db, std::array<std::string_view, 2>{"DEL", key.value_or("")});
}

void IndexOps::report_bad_record(SlotRef head) {
  engine_.report_damage(fmt::format("the record at offset {} is bad, and its key is dropped",
                                    raw(engine_.map().offset(head))));
}

void IndexOps::add_key(const Place& at, SlotRef head, bool on_probation) {
  at.shard.index.insert(Entry(at.tag, head, on_probation ? Entry::kProbation : 0),
                        engine_.databases().arena());
  if (!at.keyspace.used) at.keyspace.used = true;
  count_keys(1);
}

// A value gets a copy when it is read twice within a few thousand reads, or within a few hundred if
// it is large. While copies are cheap, a small value only has to have been used before. Hot keys
// can keep displacing each other from recent_reads_, so a random share of reads qualifies too. That
// share is larger where the pool is slow. Where a miss may cost a read from the disk, any value
// that has been used before gets one, and while there is room so does a tiny one that has just
// come from there.
bool IndexOps::worth_a_copy(KeyHash hash, Entry entry, const Record& record, bool from_disk) {
  const bool small = record.header().value_bytes < engine_.hot().spill_threshold();
  if (engine_.hot().saves_disk_reads()) {
    const bool tiny = small && record.header().value_bytes <= kPageBytes / 8;
    return (tiny && from_disk && !engine_.hot().is_full()) || entry.frequency() > (small ? 0U : 1U);
  }
  if (small && engine_.hot().copies_are_cheap()) return entry.frequency() > 0;
  const std::size_t places = small ? recent_reads_.size() : kRecentLargeReads;
  const auto fingerprint = static_cast<std::uint16_t>(raw(hash) >> 16);
  const bool recent =
      std::exchange(recent_reads_[raw(hash) >> 32 & (places - 1)], fingerprint) == fingerprint;
  const std::uint64_t one_in =
      kCopyOneIn * (small ? 1 : 4) * (engine_.hot().pool_is_slow() ? 1 : 8);
  if (!recent && (session_.random().next() & (one_in - 1)) != 0) return false;
  return entry.frequency() >= (small ? 1U : 2U);
}

void IndexOps::drop_from_dram(Shard& shard, Entry& entry) {
  if (entry.has(Entry::kHot)) {
    engine_.hot().demote(shard, entry);
  } else if (shard.objects != 0U) {
    discard(engine_.hot().take(shard, SlotRef{entry.target()}));
  }
}

void IndexOps::discard(Loaded loaded) {
  if (loaded.object) best_effort([&] { discarded_.push_back(std::move(loaded)); });
}

void IndexOps::free_discarded() {
  for (Loaded& loaded : discarded_) {
    if (loaded.bytes > kFreedInBackground)
      best_effort([&] { engine_.hot().free_later(std::move(loaded.object)); });
  }
  discarded_.clear();
}

void IndexOps::report(Db db, std::optional<std::string_view> key, Removal why, Finality finality) {
  if (why == Removal::Expired)
    (finality == Finality::InTxn ? session_.read_counters() : session_.counters()).expired += 1;
  if (why == Removal::Evicted) session_.counters().evicted += 1;
  if (listener_ == nullptr || !key || db == kSystemDb) return;
  finality == Finality::Durable ? listener_->removed(db, *key, why)
                                : listener_->removed_in_txn(db, *key, why);
}

void IndexOps::report_fields(Db db, std::string_view key, std::uint64_t expired, bool last,
                             Finality finality) {
  session_.counters().expired_fields += expired;
  if (listener_ == nullptr || expired == 0) return;
  finality == Finality::Durable ? listener_->fields_expired(db, key, last)
                                : listener_->fields_expired_in_txn(db, key, last);
}

}  // namespace dewar::storage
