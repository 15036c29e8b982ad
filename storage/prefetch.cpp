// Each step is a pass over all the keys, because its addresses come from the step before.
//
// Most of the wait is for address translations, which overlap only if the prefetches stand close
// together with no locked instruction between. Spreading them among the commands is far slower. The
// processor drops some prefetches of such a burst, so a second, cheap one follows it.
#include "storage/prefetch.h"

#include "storage/worker.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kMostRecordBytes = 3 * kCacheLine;
constexpr std::uint64_t kCopyBytes = 2 * kCacheLine + 16;

// Addresses only: by the time they are asked for, something else may be there.
struct Wish {
  const char* first;
  const char* last;
  const char* word;  // or `first` again
};

// Asking for a line twice costs less than a branch.
template <Into kCache>
void burst(std::span<const Wish> wishes) {
  for (const Wish& wish : wishes) {
    prefetch_line<kCache>(wish.first);
    prefetch_line<kCache>(std::min(wish.first + kCacheLine, wish.last));
    prefetch_line<kCache>(std::min(wish.first + 2 * kCacheLine, wish.last));
    prefetch_line<kCache>(wish.last);
    prefetch_line<kCache>(wish.word);
  }
}

// Lines that will be written prove quicker if they go straight to the first level.
void request(std::span<const Wish> wishes, bool mostly_writes) {
  mostly_writes ? burst<Into::FirstLevel>(wishes) : burst<Into::SecondLevel>(wishes);
  burst<Into::FirstLevel>(wishes);
}

// Calls visit(Entry) under the lock, if the key seems to be there. False if it is not.
template <class Visit>
bool peek(const Worker& worker, const Lookup& lookup, Visit visit) {
  const Place place = worker.engine.place(lookup.db, lookup.hash);
  if (!place.shard.lock.try_lock(worker.holder)) return true;
  const Entry entry = *place.shard.index.seek(place.tag);
  if (entry.matches(place.tag)) visit(entry);
  place.shard.lock.unlock();
  return entry.matches(place.tag);
}

// The slot that a write frees is the one that the next write fills, unless that goes around the
// cache.
Wish wish_for(const Engine& engine, SlotRef slot, bool writes) {
  const Spot spot = engine.map.spot(slot);
  const bool streamed = writes && spot.capacity >= kUncachedFillBytes;
  const std::uint64_t bytes = streamed ? kCacheLine : std::min(spot.capacity, kMostRecordBytes);
  const char* const first = engine.base + raw(spot.offset);
  return {first, first + bytes - 1, writes ? engine.base + raw(spot.word) : first};
}

}  // namespace

void prefetch_before_write(const Worker& worker, const Lookup& lookup, const Spot& spot) {
  worker.engine.place(lookup.db, lookup.hash).lines().prefetch();
  prefetch_line(worker.engine.base + raw(spot.offset));
  prefetch_line(worker.engine.base + raw(spot.word));
}

void prefetch_record(const Worker& worker, const Lookup& lookup) {
  peek(worker, lookup, [&](Entry entry) {
    burst<Into::SecondLevel>(
        std::array{wish_for(worker.engine, worker.engine.hot.slot_of(entry), lookup.writes)});
  });
}

[[gnu::flatten]] void prefetch_keys(const Worker& worker, std::span<const Lookup> lookups) {
  const Engine& engine = worker.engine;
  lookups = lookups.first(std::min(lookups.size(), Session::kMostPrefetched));
  for (const Lookup& lookup : lookups)
    __builtin_prefetch(&engine.keyspace(lookup.db).shard(lookup.hash), 1);
  std::array<Index::Lines, Session::kMostPrefetched> cells;
  std::size_t writes = 0;
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    cells[i] = engine.place(lookups[i].db, lookups[i].hash).lines();
    cells[i].prefetch();
    writes += lookups[i].writes ? 1 : 0;
  }
  for (const Index::Lines lines : std::span(cells).first(lookups.size()))
    lines.prefetch<Into::FirstLevel>();

  std::array<Wish, Session::kMostPrefetched> wishes;
  std::array<const Lookup*, Session::kMostPrefetched> hot_writes;
  Wish* wish = wishes.data();
  const Lookup** hot_write = hot_writes.data();
  for (const Lookup& lookup : lookups) {
    const bool present = peek(worker, lookup, [&](Entry entry) {
      if (entry.has(Entry::kHot)) {
        const char* const copy = engine.hot.record(entry) - sizeof(Word);  // from its SlotRef
        *wish++ = {copy, copy + kCopyBytes - 1, copy};
        if (lookup.writes) *hot_write++ = &lookup;
      } else {
        *wish++ = wish_for(engine, SlotRef{entry.target()}, lookup.writes);
      }
    });
    if (!present && lookup.writes) engine.ghosts.prefetch(lookup.hash);
  }
  request({wishes.data(), wish}, writes * 2 > lookups.size());

  // A write to a key that has a copy needs its slot too, and only the copy knows which that is.
  wish = wishes.data();
  for (const Lookup* lookup : std::span(hot_writes.data(), hot_write)) {
    peek(worker, *lookup,
         [&](Entry entry) { *wish++ = wish_for(engine, engine.hot.slot_of(entry), true); });
  }
  request({wishes.data(), wish}, true);
}

}  // namespace dewar::storage
