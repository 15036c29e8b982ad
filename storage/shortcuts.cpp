// GET and SET without a transaction. Each decides under the key's lock, before it changes anything,
// whether the case is simple enough. So nothing is ever undone, and no room is made.
#include "storage/prefetch.h"
#include "storage/session.h"
#include "storage/worker.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kLongValueBytes = 3 * kCacheLine;
constexpr std::uint64_t kMostBytesAhead = 8192;

struct Sighting {
  bool simple = true;
  Entry* entry = nullptr;  // null for a miss
  const char* record = nullptr;
  Word expiry = 0;
};

// No word is pending, so the expiry can be read where it lies.
template <bool kReadsValue>
[[gnu::always_inline]] inline Sighting look_for(const Worker& worker, const Place& at,
                                                std::string_view key) {
  for (Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag); ++entry) {
    if (entry->has(Entry::kUnverified)) return {false};
    const char* bytes = nullptr;
    if (entry->has(Entry::kHot)) {
      bytes = worker.engine.hot.record(*entry);
    } else {
      const Spot spot = worker.engine.map.spot(SlotRef{entry->target()});
      bytes = worker.engine.base + raw(spot.offset);
      // Asked for together with the header, a long value arrives sooner than a copy would get it.
      if (kReadsValue && spot.capacity > kLongValueBytes) {
        for (std::uint64_t i = 0; i < std::min(spot.capacity, kMostBytesAhead); i += kCacheLine)
          prefetch_line(bytes + i);
      }
    }
    const Record record(bytes);
    if (record.key() != key) continue;
    const Word expiry = load_word(record.bytes());
    const bool alive = expiry == 0 || expiry_of(expiry) >= worker.engine.clock.now();
    return {alive && record.compact(), entry, record.bytes(), expiry};
  }
  return {};
}

// The lines that hold only the value go first. While they are on their way to the medium, there is
// time for the checksum, and to load the old record if no batch has prefetched it.
void fill_long(Worker& worker, Spot spot, Db db, const Key& key, std::string_view value,
               Millis expiry) {
  prefetch_before_write(worker, {key.hash, db, true}, spot);
  const std::uint64_t prefix = kPlainKeyOffset + key.name.size();
  const std::uint64_t front = std::min(round_up(prefix, kCacheLine), spot.capacity);
  const std::string_view first = value.substr(0, front - prefix);
  worker.out.fill(spot.offset + front, spot.capacity - front, value.substr(first.size()));
  prefetch_record(worker, {key.hash, db, true});
  spot.capacity = front;
  write_head<kPlainKeyOffset>(worker.out, spot, string_header(key, value, 0), key.name, expiry,
                              first);
}

}  // namespace

bool Session::try_get(Db db, const Key& key, TextVisitor found) {
  Worker& worker = *worker_;
  if (worker.alone()) return false;  // it has a batch of writes to commit
  worker.enter_shared();
  const Place at = worker.engine.place(db, key.hash);
  at.shard.lock.lock(worker.holder);
  const std::lock_guard guard(at.shard.lock, std::adopt_lock);
  const Sighting seen = look_for<true>(worker, at, key.name);
  if (!seen.simple) return false;
  if (seen.entry == nullptr) {
    worker.counters.misses += 1;
    return true;
  }
  const Record record(seen.record);
  found(record.compact_value());
  worker.count_read(at, key.hash, *seen.entry, record, seen.expiry);
  seen.entry->touch();
  return true;
}

bool Session::try_put(Db db, const Key& key, std::string_view value, Millis expiry,
                      Visitor<void(bool created)> before_unlock) {
  Worker& worker = *worker_;
  Engine& engine = worker.engine;
  const std::uint64_t bytes = kPlainKeyOffset + key.name.size() + value.size();
  if (engine.groups || bytes > engine.map.piece_bytes() || key.name.size() > engine.max_key_bytes ||
      engine.index_full()) {
    return false;
  }
  worker.enter_shared();
  const Place at = engine.place(db, key.hash);
  const SlotRef head = engine.allocator.take(worker.cache, worker.out, at.keyspace.heap,
                                             engine.map.class_for(bytes), Reserve::Keep);
  if (head == SlotRef::None) return false;
  const Spot spot = engine.map.spot(head);
  if (spot.capacity < kUncachedFillBytes) {
    write_head<kPlainKeyOffset>(worker.out, spot, string_header(key, value, 0), key.name, expiry,
                                value);
  } else {
    fill_long(worker, spot, db, key, value, expiry);
  }

  at.shard.lock.lock(worker.holder);
  const std::lock_guard guard(at.shard.lock, std::adopt_lock);
  const auto decline = [&] {
    engine.allocator.give(worker.cache, worker.out, head);
    return false;
  };
  const Sighting seen = look_for<false>(worker, at, key.name);
  if (!seen.simple) return decline();
  SlotRef old = SlotRef::None;
  if (seen.entry != nullptr) {
    old = engine.hot.slot_of(*seen.entry);
    worker.repoint(at.shard, *seen.entry, head);
  } else {
    try {
      worker.add_key(at, key.hash, head);
    } catch (const std::bad_alloc&) {
      return decline();
    }
  }
  if (const int expiring = (expiry != kNoExpiry) - (seen.expiry != 0); expiring != 0)
    at.shard.expiring += expiring;
  worker.commit.persist_one(at.keyspace.heap, head, spot.word,
                            CommitWord::head(spot.word, key.hash, expiry), expiry, old);
  if (old == SlotRef::None) at.keyspace.count_committed(worker.seat, 1);
  before_unlock(old == SlotRef::None);
  return true;
}

}  // namespace dewar::storage
