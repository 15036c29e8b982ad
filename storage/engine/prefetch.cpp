// Each step is a pass over all the keys, because its addresses come from the step before.
//
// Most of the wait is for address translations, which overlap only if the prefetches stand close
// together with no locked instruction between. Spreading them among the commands is far slower. The
// processor drops some prefetches of such a burst, so a second, cheap one follows it.
#include "storage/engine/prefetch.h"

#include "storage/engine/session_state.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kMostRecordBytes = 3 * kCacheLine;
constexpr std::uint64_t kCopyBytes = 2 * kCacheLine + 16;

// The addresses to prefetch for one key. They are never dereferenced, because the record may have
// moved once its shard is unlocked.
struct Target {
  const char* first;
  const char* last;
  const char* word;  // or `first` again
};

// Asking for a line twice costs less than a branch.
template <Into kCache>
void burst(std::span<const Target> targets) {
  for (const Target& target : targets) {
    prefetch_line<kCache>(target.first);
    prefetch_line<kCache>(std::min(target.first + kCacheLine, target.last));
    prefetch_line<kCache>(std::min(target.first + 2 * kCacheLine, target.last));
    prefetch_line<kCache>(target.last);
    prefetch_line<kCache>(target.word);
  }
}

// Lines that will be written prove quicker if they go straight to the first level.
void request(std::span<const Target> targets, bool mostly_writes) {
  mostly_writes ? burst<Into::FirstLevel>(targets) : burst<Into::SecondLevel>(targets);
  burst<Into::FirstLevel>(targets);
}

// Calls visit(Entry) under the shard's lock if an entry has the key's tag. Returns false only if
// the key is certainly absent: a shard that is busy is skipped.
template <class Visit>
bool peek(const SessionState& session, const Lookup& lookup, Visit visit) {
  const Place place = session.engine().databases().place(lookup.db, lookup.hash);
  if (!place.shard.lock.try_lock(session.holder())) return true;
  const Entry entry = *place.shard.index.seek(place.tag);
  if (entry.matches(place.tag)) visit(entry);
  place.shard.lock.unlock();
  return entry.matches(place.tag);
}

// A write prefetches the old record too, because the next write will reuse that slot. A large slot
// is filled with stores that bypass the cache, so only its first line is wanted.
Target target_for(Engine& engine, SlotRef slot, bool writes) {
  const SlotLocation location = engine.map().locate(slot);
  const bool streamed = writes && location.capacity >= kUncachedFillBytes;
  const std::uint64_t bytes = streamed ? kCacheLine : std::min(location.capacity, kMostRecordBytes);
  const char* const first = engine.base() + raw(location.offset);
  return {first, first + bytes - 1, writes ? engine.base() + raw(location.word) : first};
}

}  // namespace

void prefetch_before_write(const SessionState& session, const Lookup& lookup,
                           const SlotLocation& location) {
  session.engine().databases().place(lookup.db, lookup.hash).lines().prefetch();
  prefetch_line(session.engine().base() + raw(location.offset));
  prefetch_line(session.engine().base() + raw(location.word));
}

void prefetch_record(const SessionState& session, const Lookup& lookup) {
  peek(session, lookup, [&](Entry entry) {
    burst<Into::SecondLevel>(std::array{
        target_for(session.engine(), session.engine().hot().slot_of(entry), lookup.writes)});
  });
}

std::size_t want_records(SessionState& session, std::span<const Lookup> lookups) {
  std::size_t ready = 0;
  for (const Lookup& lookup : lookups) {
    Entry found;
    SlotLocation location{};
    peek(session, lookup, [&](Entry entry) {
      found = entry;
      location = session.engine().map().locate(session.engine().hot().slot_of(entry));
    });
    // A write reuses the old slot before long, so it wants that even if the key has a copy.
    if (!found.empty() && (lookup.writes || !found.has(Entry::kHot)))
      is_ready(session.pages(), location, lookup.writes || found.has(Entry::kUnverified));
    ready += session.pages().missed() ? 0 : 1;
  }
  return ready;
}

[[gnu::flatten]] void prefetch_keys(const SessionState& session, std::span<const Lookup> lookups) {
  Engine& engine = session.engine();
  lookups = lookups.first(std::min(lookups.size(), kMostLookups));
  for (const Lookup& lookup : lookups)
    __builtin_prefetch(&engine.databases().keyspace(lookup.db).shard(lookup.hash), 1);
  std::array<Index::Lines, kMostLookups> cells;
  std::size_t writes = 0;
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    cells[i] = engine.databases().place(lookups[i].db, lookups[i].hash).lines();
    cells[i].prefetch();
    writes += lookups[i].writes ? 1 : 0;
  }
  for (const Index::Lines lines : std::span(cells).first(lookups.size()))
    lines.prefetch<Into::FirstLevel>();

  std::array<Target, kMostLookups> targets;
  std::array<const Lookup*, kMostLookups> hot_writes;
  Target* target = targets.data();
  const Lookup** hot_write = hot_writes.data();
  for (const Lookup& lookup : lookups) {
    const bool present = peek(session, lookup, [&](Entry entry) {
      if (entry.has(Entry::kHot)) {
        const char* const copy = engine.hot().record(entry) - sizeof(Word);  // from its SlotRef
        *target++ = {copy, copy + kCopyBytes - 1, copy};
        if (lookup.writes) *hot_write++ = &lookup;
      } else {
        *target++ = target_for(engine, SlotRef{entry.target()}, lookup.writes);
      }
    });
    if (!present && lookup.writes) engine.ghosts().prefetch(lookup.hash);
  }
  request({targets.data(), target}, writes * 2 > lookups.size());
  if (const WriteBehind* const behind = engine.pool().write_behind(); behind && writes != 0) {
    for (const Target& each : std::span(targets.data(), target)) behind->prefetch(each.word);
  }

  // A write to a key that has a copy needs its slot too, and only the copy knows which that is.
  target = targets.data();
  for (const Lookup* lookup : std::span(hot_writes.data(), hot_write)) {
    peek(session, *lookup,
         [&](Entry entry) { *target++ = target_for(engine, engine.hot().slot_of(entry), true); });
  }
  request({targets.data(), target}, true);
}

}  // namespace dewar::storage
