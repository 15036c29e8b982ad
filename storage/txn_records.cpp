// Finding room for a record, and writing it there.
//
// A small record is one slot. A large body is cut into runs of whole chunks and equal pieces, and
// the head slot takes the remainder, so that hardly a byte is wasted at any size.
#include "storage/prefetch.h"
#include "storage/reclaimer.h"
#include "storage/txn_core.h"

namespace dewar::storage {

Status TxnCore::write_string(Db db, const Key& key, std::string_view value, Millis expiry,
                             Draft& draft) {
  if (value.size() > kMaxStringBytes) return Status::StringTooLong;
  if (const Status room = allocate_record(db, key, kPlainKeyOffset, value.size(), draft);
      room != Status::Ok)
    return room;
  const Spot spot = engine.map.spot(draft.head);
  const bool slow = value.size() >= kLineAlignedSlotBytes;
  if (slow) prefetch_before_write(worker, {key.hash, db, true}, spot);
  const RecordHeader header =
      string_header(key, value, draft.extents.empty() ? 0 : RecordHeader::kSpread);
  if (slow) prefetch_record(worker, {key.hash, db, true});
  write_head<kPlainKeyOffset>(worker.out, spot, header, key.name, expiry,
                              draft.extents.empty() ? value : std::string_view());
  if (!draft.extents.empty()) {
    Body(engine.map, draft.head, kPlainKeyOffset + header.key_bytes, &draft.extents)
        .write(worker.out, 0, value);
  }
  return Status::Ok;
}

Status TxnCore::write_logged(Db db, const Key& key, Type type, std::string_view changes,
                             std::uint64_t headroom, Millis expiry, Draft& draft) {
  const std::uint64_t length = Body::frame_bytes(changes.size());
  if (const Status room = allocate_record(db, key, kLoggedKeyOffset, length + headroom, draft);
      room != Status::Ok)
    return room;
  RecordHeader header{0, static_cast<std::uint16_t>(key.name.size()), type, RecordHeader::kLogged,
                      0};
  header.checksum = record_checksum(header, key.hash, 0);
  write_head<kLoggedKeyOffset>(worker.out, engine.map.spot(draft.head), header, key.name, expiry,
                               {});
  worker.out.store(engine.map.offset(draft.head) + kLengthOffset, seal_marked(length, kLengthSalt));
  Body(engine.map, draft.head, kLoggedKeyOffset + header.key_bytes, &draft.extents)
      .write_frame(worker.out, 0, header.checksum, changes);
  return Status::Ok;
}

Status TxnCore::allocate_record(Db db, const Key& key, std::uint32_t fixed, std::uint64_t body,
                                Draft& draft) {
  if (key.name.size() > engine.max_key_bytes) return Status::KeyTooLong;
  worker.pins.add(db, key.hash);
  if (engine.index_full()) {
    if (const Status way = make_way_for_key(db, key); way != Status::Ok) return way;
  }
  const SlotMap& map = engine.map;
  Heap& heap = engine.keyspace(db).heap;
  const std::uint64_t prefix = fixed + key.name.size();
  std::uint64_t in_head = prefix + body;
  const bool whole = in_head <= map.piece_bytes() ||
                     (in_head <= map.largest_slot() &&
                      map.size_class(map.class_for(in_head)).slot_bytes <= in_head + in_head / 16);
  if (!whole) {
    if (const Status fit = could_fit(in_head); fit != Status::Ok) return fit;
    const std::uint64_t remainder = body % engine.geometry.chunk_bytes() % map.piece_bytes();
    in_head = prefix + (prefix + remainder <= map.piece_bytes() ? remainder : 0);
  }

  reserve_more(new_heads_);
  draft.head = allocate_slot(heap, in_head);
  if (draft.head == SlotRef::None) return Status::NoRoom;
  if (!whole && map.capacity(draft.head) < prefix + body) {
    ScopeExit on_failure([&] { engine.allocator.give(worker.cache, worker.out, draft.head); });
    if (const Status room = allocate_extents(heap, prefix + body - in_head, draft.extents);
        room != Status::Ok)
      return room;
    on_failure.cancel();
    own_extents(heap, draft.head, draft.extents, 0);
  }
  new_heads_.push_back(draft.head);
  return Status::Ok;
}

Status TxnCore::extend(const Place& at, SlotRef head, std::uint64_t bytes) {
  if (const Status fit = could_fit(bytes); fit != Status::Ok) return fit;
  Extents added;
  if (const Status room = allocate_extents(at.keyspace.heap, bytes, added); room != Status::Ok)
    return room;
  const Extents* present = at.shard.extents_of(head);
  const std::size_t first = present != nullptr ? present->size() : 0;
  if (first + added.size() > CommitWord::kMaxExtents) {
    give_back(added);
    return Status::TooLarge;
  }
  own_extents(at.keyspace.heap, head, added, first);
  for (const Extent& extent : added)
    append_extent(at.shard.add_extents(head), extent.slot, engine.map);
  return Status::Ok;
}

// An extent's word means nothing until its head is live, or its log reaches that far. So it is
// stored with the fill.
void TxnCore::own_extents(const Heap& heap, SlotRef head, std::span<const Extent> extents,
                          std::size_t first) {
  for (const Extent& extent : extents) {
    const ChunkId chunk = engine.geometry.chunk_of(extent.slot);
    if (engine.map.class_of(chunk) == kRunClass) {
      const Offset entry = engine.geometry.format_word(chunk);
      worker.out.store(
          entry,
          ChunkFormat{ChunkFormat::Kind::Run, engine.map.run_chunks(chunk), heap.keyspace}.encode(
              entry));
    }
    const Offset word = engine.map.word_offset(extent.slot);
    worker.out.store(word, CommitWord::extent(word, head, first++));
    new_extents_.push_back(extent.slot);
  }
}

SlotRef TxnCore::allocate_slot(Heap& heap, std::uint64_t bytes) {
  const ClassId size_class = engine.map.class_for(bytes);
  Allocator& allocator = engine.allocator;
  SlotRef slot = allocator.take(worker.cache, worker.out, heap, size_class, Reserve::Keep);
  if (slot != SlotRef::None) return slot;
  for (Reclaimer::Attempt attempt; worker.reclaimer->make_room(attempt);) {
    slot = allocator.take(worker.cache, worker.out, heap, size_class, Reserve::Keep);
    if (slot != SlotRef::None) return slot;
  }
  if (reserve_ == Reserve::Use)
    slot = allocator.take(worker.cache, worker.out, heap, size_class, Reserve::Use);
  if (allocator.over_limit() && reserve_ == Reserve::Keep) return slot;
  // Better a slot that is too large than a refusal.
  for (std::size_t larger = size_class + 1;
       slot == SlotRef::None && larger < engine.map.class_count(); ++larger) {
    slot = allocator.take_spare(heap, static_cast<ClassId>(larger));
  }
  return slot;
}

Status TxnCore::allocate_extents(Heap& heap, std::uint64_t bytes, Extents& extents) {
  const std::uint64_t chunk_bytes = engine.geometry.chunk_bytes();
  Reclaimer::Attempt attempt;
  attempt.bytes = bytes;
  ScopeExit on_failure([&] {
    give_back(extents);
    extents.clear();
  });
  for (std::uint64_t have = 0; have < bytes; have = extents.back().end) {
    reserve_more(extents);
    SlotRef slot = SlotRef::None;
    if (const auto chunks = static_cast<ChunkId>((bytes - have) / chunk_bytes); chunks > 0) {
      // All the room first: freed chunks then have a chance to join into long runs.
      while (engine.allocator.room(Reserve::Keep) < chunks &&
             worker.reclaimer->make_room(attempt)) {
      }
      do {
        slot = engine.allocator.take_run(heap, chunks, reserve_);
      } while (slot == SlotRef::None && worker.reclaimer->make_room(attempt));
      if (slot != SlotRef::None)
        engine.pool.medium().read_ahead(engine.map.offset(slot), engine.map.capacity(slot));
    } else {
      slot = allocate_slot(heap, std::min<std::uint64_t>(bytes - have, engine.map.piece_bytes()));
    }
    if (slot != SlotRef::None) append_extent(extents, slot, engine.map);
    if (slot == SlotRef::None || extents.size() > CommitWord::kMaxExtents) return Status::NoRoom;
  }
  reserve_more(new_extents_, extents.size());  // for own_extents()
  on_failure.cancel();
  return Status::Ok;
}

void TxnCore::give_back(std::span<const Extent> extents) {
  for (const Extent& extent : extents) engine.allocator.give(worker.cache, worker.out, extent.slot);
}

Status TxnCore::make_way_for_key(Db db, const Key& key) {
  if (db == kSystemDb || locate(db, key, place(db, key.hash)) != nullptr) return Status::Ok;
  return worker.reclaimer->shed_keys() || reserve_ == Reserve::Use ? Status::Ok : Status::NoRoom;
}

// What the transaction has replaced, written or used cannot go until it ends.
std::uint64_t TxnCore::pinned_bytes() {
  lock();
  std::uint64_t bytes = worker.commit.retired_bytes();
  for (const auto& [hash, db] : worker.pins.all()) {
    const Place at = engine.place(db, hash);
    for (const Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag); ++entry) {
      const SlotRef head = engine.hot.slot_of(*entry);
      if (CommitWord(worker.commit.load_pending(engine.map.word_offset(head))).hash() == hash)
        bytes += engine.footprint(at.shard, head);
    }
  }
  return bytes;
}

Status TxnCore::could_fit(std::uint64_t bytes) {
  const Allocator& allocator = engine.allocator;
  const std::uint64_t chunk_bytes = engine.geometry.chunk_bytes();
  // Up to a chunk may well fit in free slots, and costs little to try.
  if (bytes < chunk_bytes || bytes / chunk_bytes + 2 < allocator.room(reserve_)) return Status::Ok;
  worker.commit_settled();
  const std::uint64_t capacity =
      (reserve_ == Reserve::Use ? allocator.usable() : allocator.limit()) * chunk_bytes;
  // The head and the pieces may each need a chunk of their own, and so may whatever is pinned.
  const std::uint64_t needed = (bytes / chunk_bytes + 2) * chunk_bytes;
  if (needed > capacity) return Status::TooLarge;
  if (const std::uint64_t pinned = pinned_bytes();
      needed + pinned + (pinned != 0 ? 2 * chunk_bytes : 0) > capacity) {
    return needed <= allocator.room(reserve_) * chunk_bytes ? Status::Ok : Status::TooLarge;
  }
  const std::uint64_t unused = capacity - std::min(capacity, allocator.bytes_in_use());
  return unused >= needed || worker.reclaimer->could_free(needed - unused) ? Status::Ok
                                                                           : Status::NoRoom;
}

}  // namespace dewar::storage
