#include "storage/engine/hot_tier.h"

#include <sys/mman.h>

#include "storage/base/no_fail.h"

namespace dewar::storage {
namespace {

constexpr std::uint32_t kMaxSegments = 1U << 18;
constexpr std::int64_t kLargestSegment = std::int64_t{2} << 20;
// A collection must be loaded to be used, so loaded objects get this budget when dram-size is 0.
constexpr std::int64_t kObjectBudgetWhenOff = std::int64_t{4} << 20;
// Making a copy costs as much as several reads, mostly because it touches fresh pages. This rate
// limits copying to about a hundredth of a session's time, even when no copy is ever read. The keys
// that are read most are still the first to be copied.
constexpr std::int64_t kCopiedBytesPerMilli = 4096;
constexpr Millis kCopyBurst = 4000;
// Over a pool that is itself in DRAM, copies help only by lying close together.
constexpr std::uint64_t kCheapBytes = std::uint64_t{8} << 20;
constexpr Millis kOversizedIdleMillis = 10'000;

void store_word(Word& word, Word value) { __atomic_store_n(&word, value, __ATOMIC_RELEASE); }

}  // namespace

HotTier::HotTier(const Databases& databases, const Clock& clock, bool pool_is_slow,
                 const Paging& paging)
    : databases_(databases),
      clock_(clock),
      paging_(paging),
      pool_is_slow_(pool_is_slow),
      cheap_bytes_(pool_is_slow ? UINT64_MAX : kCheapBytes),
      bases_(std::make_unique_for_overwrite<char*[]>(kMaxSegments)) {}

HotTier::~HotTier() {
  for (const auto& segment : segments_) dram::release_pages(segment->base);
}

std::uint32_t HotTier::segment_size() const {
  return std::bit_floor(static_cast<std::uint32_t>(
      std::clamp<std::int64_t>(budget_ / 32, kPageBytes, kLargestSegment)));
}

std::int64_t HotTier::object_budget() const {
  const std::int64_t budget = budget_;
  if (budget == 0) return kObjectBudgetWhenOff;
  // What the allocator wastes has to fit in the budget too, and so has what it is yet to reuse.
  return budget -
         std::clamp<std::int64_t>(fragmented_bytes_ + object_load() / 16, 0, budget * 3 / 4);
}

void HotTier::promote(unsigned session_id, const Place& place, KeyHash hash, Entry& entry,
                      const Record& record, Word expiry) {
  const std::uint64_t room = round_up(record.compact_bytes(), 8);
  const std::uint64_t size = sizeof(Copy) + room;
  if (size > segment_size() / 2) return;
  Writer& writer = writers_[session_id];
  const std::lock_guard guard(writer.lock);
  if (writer.open == nullptr || writer.open->used + size > writer.open->size) {
    const Millis now = uptime_;
    if (saves_disk_reads()) writer.paid_until = now;
    writer.rests_until = writer.paid_until - kCopyBurst;
    Segment* fresh = writer.rests_until > now ? nullptr : open_segment(session_id);
    if (fresh == nullptr) return;
    writer.paid_until = std::max(writer.paid_until, now) + fresh->size / kCopiedBytesPerMilli;
    writer.open = fresh;
    if (size > fresh->size) return;
  }
  const std::uint64_t handle =
      std::uint64_t{writer.open->id} << kOffsetBits | writer.open->used / 8;
  writer.open->used += size;
  Copy* copy = new (copy_at(handle))
      Copy{KeyRef(hash, place.keyspace.heap.number), room / 8 << kSlotRefBits | entry.target()};
  std::memcpy(static_cast<void*>(copy + 1), record.bytes(), record.compact_bytes());
  entry.point_at_copy(handle);
  set_expiry(entry, expiry);
  place.shard.copies += 1;
}

void HotTier::demote(Shard& shard, Entry& entry) {
  const Entry hot = entry;
  entry.point_at_slot(slot_of(hot));
  set_slot(hot, SlotRef::None);
  shard.copies -= 1;
}

bool HotTier::refresh(Entry hot, SlotRef slot, const Record& record) {
  const std::uint64_t room = room_of(load_state(hot));
  if (!record.compact() || record.compact_bytes() > room || record.compact_bytes() < room / 2)
    return false;
  std::memcpy(static_cast<void*>(copy_at(hot.target()) + 1), record.bytes(),
              record.compact_bytes());
  set_slot(hot, slot);
  return true;
}

void HotTier::set_expiry(Entry hot, Word expiry) {
  std::memcpy(static_cast<void*>(copy_at(hot.target()) + 1), &expiry, sizeof expiry);
}

void HotTier::set_referenced(Entry hot) {
  store_word(copy_at(hot.target())->state, load_state(hot) | kReferenced);
}

void HotTier::set_slot(Entry hot, SlotRef slot) {
  store_word(copy_at(hot.target())->state, (load_state(hot) & ~low_bits(kSlotRefBits)) | raw(slot));
}

HotTier::Segment* HotTier::open_segment(unsigned session_id) {
  const std::uint32_t size = segment_size();
  if (spare_bytes() < size) {
    if (!full_) full_ = true;
    if (!wants_room_) wants_room_ = true;
    return nullptr;
  }
  auto* base = static_cast<char*>(dram::allocate_pages(dram::Kind::Default, size));
  if (base == nullptr) return nullptr;
  ScopeExit give_back([base] { dram::release_pages(base); });
  if (size == kLargestSegment) madvise(base, size, MADV_HUGEPAGE);
  const std::lock_guard guard(lock_);
  if (spare_bytes() < size || (free_ids_.empty() && next_id_ == kMaxSegments)) return nullptr;
  const bool recorded = best_effort([&] {
    if (free_ids_.empty()) {
      reserve_more(free_ids_, next_id_ + 1);  // so that dropping a segment needs no memory
      free_ids_.push_back(next_id_++);
    }
    segments_.push_back(
        std::make_unique<Segment>(Segment{base, free_ids_.back(), size, session_id}));
  });
  if (!recorded) return nullptr;
  give_back.cancel();
  bases_[free_ids_.back()] = base;
  free_ids_.pop_back();
  segment_bytes_ += size;
  return segments_.back().get();
}

bool HotTier::drop_oldest_segment(std::optional<unsigned> session_id) {
  std::unique_ptr<Segment> segment;
  {
    const std::lock_guard guard(lock_);
    if (segments_.empty()) return false;
    segment = std::move(segments_.front());
    segments_.pop_front();
  }
  {
    Writer& writer = writers_[segment->session_id];
    const std::lock_guard guard(writer.lock);
    if (writer.open == segment.get()) writer.open = nullptr;
  }
  for (std::uint64_t at = 0; at < segment->used;) {
    const std::uint64_t handle = std::uint64_t{segment->id} << kOffsetBits | at / 8;
    const Copy& copy = *copy_at(handle);
    const Word state = load_word(reinterpret_cast<const char*>(&copy.state));
    at += sizeof(Copy) + room_of(state);
    const std::optional<Db> db =
        (state & low_bits(kSlotRefBits)) != 0 ? databases_.db_of(copy.key) : std::nullopt;
    if (!db) continue;
    const Place place = databases_.place(*db, copy.key.hash());
    const std::lock_guard guard(place.shard.lock);
    for (Entry* entry = place.shard.index.seek(place.tag); entry->matches(place.tag); ++entry) {
      if (!entry->has(Entry::kHot) || entry->target() != handle) continue;
      const char* const bytes = record(*entry);
      demote(place.shard, *entry);
      if (session_id && (state & kReferenced) != 0)
        promote(*session_id, place, copy.key.hash(), *entry, Record(bytes), load_word(bytes));
    }
  }
  madvise(segment->base, segment->size, MADV_DONTNEED);
  dram::release_pages(segment->base);
  const std::lock_guard guard(lock_);
  free_ids_.push_back(segment->id);
  segment_bytes_ -= segment->size;
  return true;
}

Loaded& HotTier::keep(Shard& shard, SlotRef head, Loaded loaded) {
  if (!shard.loaded) shard.loaded = std::make_unique<LoadedMap>();
  Loaded& kept = shard.loaded->emplace(head, std::move(loaded)).first->second;
  shard.objects += 1;
  return kept;
}

Loaded HotTier::take(Shard& shard, SlotRef head) {
  Loaded* found = shard.loaded_at(head);
  if (found == nullptr) return {};
  Loaded loaded = std::move(*found);
  shard.loaded->erase(head);
  shard.objects -= 1;
  if (oversized_bytes_ != 0) forget_oversized(loaded.object.get(), 0);
  return loaded;
}

void HotTier::used(Loaded& loaded) {
  loaded.referenced = true;
  if (loaded.bytes <= (enabled() ? budget_ * 3 / 4 : kObjectBudgetWhenOff)) return;
  const Oversized oversized{loaded.object.get(), loaded.bytes, clock_.now()};
  const std::lock_guard guard(lock_);
  const bool second = oversized_[0].object != oversized.object &&
                      (oversized_[1].object == oversized.object ||
                       oversized_[1].last_used < oversized_[0].last_used);
  oversized_[second ? 1 : 0] = oversized;
  oversized_bytes_ = oversized_[0].bytes + oversized_[1].bytes;
}

bool HotTier::is_oversized(const LoggedObject* object) {
  if (oversized_bytes_ == 0) return false;
  const std::lock_guard guard(lock_);
  return oversized_[0].object == object || oversized_[1].object == object;
}

void HotTier::forget_oversized(const LoggedObject* object, Millis unused_since) {
  const std::lock_guard guard(lock_);
  for (Oversized& oversized : oversized_) {
    if (oversized.object == object || oversized.last_used < unused_since) oversized = {};
  }
  oversized_bytes_ = oversized_[0].bytes + oversized_[1].bytes;
}

void HotTier::free_later(std::shared_ptr<void> garbage) {
  const std::lock_guard guard(lock_);
  pending_frees_.push_back(std::move(garbage));
}

bool HotTier::free_pending() {
  std::vector<std::shared_ptr<void>> garbage;
  const std::lock_guard guard(lock_);  // released first, so the freeing is done outside it
  garbage.swap(pending_frees_);
  return !garbage.empty();
}

bool HotTier::drop_unreferenced(Shard& shard, const LoggedObject* spare) {
  if (!shard.loaded) return false;  // another thread has got here since the count was read
  bool dropped = false;
  for (auto at = shard.loaded->begin(); at != shard.loaded->end();) {
    const LoggedObject* object = at->second.object.get();
    const bool stays =
        std::exchange(at->second.referenced, false) || object == spare || is_oversized(object);
    at = stays ? std::next(at) : shard.loaded->erase(at);
    dropped |= !stays;
  }
  shard.objects = static_cast<std::uint32_t>(shard.loaded->size());
  if (shard.loaded->empty()) shard.loaded.reset();
  return dropped;
}

// CLOCK, a shard at a time. Two turns clear every reference and then reach every object.
bool HotTier::drop_objects(std::uint32_t holder, const LoggedObject* spare, std::int64_t bytes) {
  const std::int64_t goal = dram::thread_balance() - bytes;
  const std::size_t shards = databases_.most_shards();
  std::uint64_t hand = hand_.load(std::memory_order_relaxed);
  bool dropped = false;
  for (const std::uint64_t end = hand + 2 * shards * (kSystemDb + 1);
       hand < end && dram::thread_balance() > goal; ++hand) {
    const Keyspace& keyspace = databases_.keyspace(hand / shards % (kSystemDb + 1));
    if (!keyspace.used) hand |= shards - 1;
    Shard& shard = keyspace.shards()[hand % keyspace.shards().size()];
    if (shard.objects == 0U) continue;
    const bool held = shard.lock.held_by(holder);
    if (!held && !shard.lock.try_lock(holder)) continue;
    dropped |= drop_unreferenced(shard, spare);
    if (!held) shard.lock.unlock();
  }
  hand_.store(hand, std::memory_order_relaxed);
  return dropped;
}

// Copies are dropped first if they take more than half of the budget, and otherwise objects are.
void HotTier::trim(std::uint32_t holder, const LoggedObject* spare, bool objects_only) {
  while (over_budget()) {
    const std::int64_t before = dram::thread_balance();
    const auto copies = static_cast<std::int64_t>(segment_bytes_);
    const bool freed =
        free_pending() || (!objects_only && copies > budget_ / 2 && drop_oldest_segment()) ||
        drop_objects(holder, spare,
                     object_load() + copies - object_budget() + object_budget() / 64) ||
        (!objects_only && drop_oldest_segment());
    charge(dram::thread_balance() - before);
    if (!freed) return;
  }
}

bool HotTier::maintain(std::uint32_t holder) {
  const Millis now = clock_.now();
  uptime_ += std::clamp<Millis>(now - std::exchange(last_maintained_, now), 0, kCopyBurst);
  const std::int64_t before = dram::thread_balance();
  if (free_pending()) dram::trim();
  // LoggedObject sizes that are no longer in use leave the allocator with sparse pages. That waste
  // counts against the budget until the CLOCK hand has dropped the objects that remain on them.
  const std::int64_t objects = object_bytes_.load();
  const bool changed = std::exchange(objects_when_measured_, objects) != objects;
  if (changed) {
    fragmented_bytes_ = std::clamp<std::int64_t>(
        static_cast<std::int64_t>(dram::fragmented_bytes()) - oversized_bytes_ / 8, 0,
        std::max<std::int64_t>(4 * objects, 0));
  }
  if (oversized_bytes_ != 0) forget_oversized(nullptr, now - kOversizedIdleMillis);
  // Over a disk it keeps ahead of the workers, since the copies that it makes again need room too.
  const bool wanted = (wants_room_ || (saves_disk_reads() && segment_bytes_ != 0U)) &&
                      budget_ >= segment_size() && spare_bytes() < 2 * segment_size();
  const bool too_many_copies = static_cast<std::int64_t>(segment_bytes_) > budget_;
  if (wanted && !too_many_copies && object_load() > budget_ / 2) {
    drop_objects(holder, nullptr, segment_size());
  } else if (too_many_copies) {
    drop_oldest_segment();
  } else if (wanted) {
    drop_oldest_segment(holder - 1);
  }
  charge(dram::thread_balance() - before);
  if (too_many_copies) return true;
  wants_room_ = false;
  trim(holder, nullptr, false);
  if (full_ && spare_bytes() > budget_ / 4) full_ = false;
  return wanted || (changed && spare_bytes() < budget_ / 4);
}

}  // namespace dewar::storage
