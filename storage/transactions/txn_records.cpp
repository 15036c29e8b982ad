// Finding room for a record, and writing it there.
//
// A small record is one slot. A large body is cut into runs of whole chunks and equal pieces, and
// the head slot takes the remainder, so that hardly a byte is wasted at any size.
#include "storage/engine/prefetch.h"
#include "storage/eviction/reclaimer.h"
#include "storage/transactions/txn_core.h"

namespace dewar::storage {
namespace {

// A small collection's head gets an eighth to spare for its tail, and this much more.
constexpr std::uint32_t kLeastTailBytes = 32;

}  // namespace

Status TxnCore::write_string(Db db, const Key& key, std::string_view value, Millis expiry,
                             NewRecord& record) {
  if (value.size() > kMaxStringBytes) return Status::StringTooLong;
  const bool offered = offered_ != nullptr && !offered_->used && offered_->bytes == value.data() &&
                       offered_->size == value.size();
  StagedValue* const staged = offered ? offered_ : nullptr;
  if (const Status room = allocate_record(db, key, kPlainKeyOffset, value.size(), record, staged);
      room != Status::Ok)
    return room;
  const SlotLocation location = engine_.map().locate(record.head);
  const bool slow = value.size() >= kLineAlignedSlotBytes;
  if (slow) prefetch_before_write(session_, {key.hash, db, true}, location);
  const RecordHeader header =
      record.extents.empty() ? string_header(key, value, 0) : spread(key, value, record, staged);
  if (slow) prefetch_record(session_, {key.hash, db, true});
  write_head<kPlainKeyOffset>(
      session_.persister(), location, header, key.name, expiry,
      value.substr(0, location.capacity - kPlainKeyOffset - key.name.size()));
  return Status::Ok;
}

// Writes what the head has no room for, and returns the header.
RecordHeader TxnCore::spread(const Key& key, std::string_view value, const NewRecord& record,
                             StagedValue* staged) {
  RecordHeader header{0, static_cast<std::uint16_t>(key.name.size()), Type::String,
                      RecordHeader::kSpread, static_cast<std::uint32_t>(value.size())};
  const std::size_t in_head =
      engine_.map().capacity(record.head) - kPlainKeyOffset - header.key_bytes;
  // A head that is not of the size that was planned shifts the rest, which is then written again.
  ValueCopier copier = staged != nullptr && staged->copier.in_head() == in_head
                           ? std::move(staged->copier)
                           : ValueCopier(in_head);
  copier.copy(session_.persister(), Body(engine_.map(), record.extents), value);
  header.checksum = record_checksum(header, key.hash, copier.digest());
  return header;
}

std::unique_ptr<StagedValue> TxnCore::begin_staging(const Key& key, std::size_t size) {
  const std::uint64_t prefix = kPlainKeyOffset + key.name.size();
  if (size > kMaxStringBytes || key.name.size() > engine_.max_key_bytes() ||
      engine_.pool().paging().may_miss() || could_fit(prefix + size) != Status::Ok) {
    return nullptr;
  }
  const SlotMap& map = engine_.map();
  const std::uint64_t in_head = head_bytes_for(prefix, size);
  return std::make_unique<StagedValue>(
      engine_.allocator(), size, map.size_class(map.class_for(in_head)).slot_bytes - prefix,
      static_cast<ChunkId>((prefix + size - in_head) / engine_.geometry().chunk_bytes()));
}

void TxnCore::stage(StagedValue& staged, std::string_view arrived) {
  Allocator& allocator = engine_.allocator();
  const std::uint64_t chunk_bytes = engine_.geometry().chunk_bytes();
  const std::size_t in_head = staged.copier.in_head();
  if (arrived.size() <= in_head) return;
  const std::uint64_t wanted = (arrived.size() - in_head) / kPageBytes * kPageBytes;
  Reclaimer::Attempt attempt;
  attempt.bytes = wanted - std::min(wanted, staged.capacity());
  while (staged.chunks != 0 && staged.capacity() < wanted) {
    reserve_more(staged.runs);
    const auto chunks = static_cast<ChunkId>((wanted - staged.capacity() - 1) / chunk_bytes + 1);
    if (const SlotRef run = allocator.stage_run(std::min(chunks, staged.chunks));
        run != SlotRef::None) {
      append_extent(staged.runs, run, engine_.map());
      staged.chunks -= static_cast<ChunkId>(engine_.map().capacity(run) / chunk_bytes);
    } else if (allocator.room_for_transit() == 0 || !make_room(attempt)) {
      staged.chunks = 0;  // The rest waits for the command.
    }
  }
  // Where writes go through a log, they must be part of the commit. Only the room is made early.
  const Durability durability = session_.persister().durability();
  if (durability != Durability::Ordered && durability != Durability::Flush) return;
  staged.copier.copy(session_.persister(), Body(engine_.map(), staged.runs),
                     arrived.substr(0, in_head + std::min(wanted, staged.capacity())));
}

Status TxnCore::write_logged(Db db, const Key& key, Type type, std::string_view changes,
                             std::uint64_t headroom, Millis expiry, NewRecord& record) {
  engine_.conversions().note_new_log(key.hash);
  const std::uint64_t length = Body::frame_bytes(changes.size());
  if (const Status room = allocate_record(db, key, kLoggedKeyOffset, length + headroom, record);
      room != Status::Ok)
    return room;
  RecordHeader header{0, static_cast<std::uint16_t>(key.name.size()), type, RecordHeader::kLogged,
                      0};
  header.checksum = record_checksum(header, key.hash, 0);
  write_head<kLoggedKeyOffset>(session_.persister(), engine_.map().locate(record.head), header,
                               key.name, expiry, {});
  session_.persister().store(engine_.map().offset(record.head) + kLengthOffset,
                             seal_marked(length, kLengthSalt));
  Body(engine_.map(), record.head, kLoggedKeyOffset + header.key_bytes, &record.extents)
      .write_frame(session_.persister(), 0, header.checksum, changes);
  return Status::Ok;
}

void TxnCore::write_collection_head(const Key& key, SlotRef head, Type type, std::uint8_t flags,
                                    std::string_view part, Millis expiry) {
  RecordHeader header{0, static_cast<std::uint16_t>(key.name.size()), type, flags, 0};
  header.checksum = record_checksum(header, key.hash, 0);
  write_head<kLoggedKeyOffset>(session_.persister(), engine_.map().locate(head), header, key.name,
                               expiry, part);
}

bool TxnCore::install_packed(Db db, const Key& key, Chains& chains, Millis expiry, bool optional) {
  if (!optional) fail(admit_key(db, key));
  if (!ok()) return false;
  const auto bytes =
      static_cast<std::uint32_t>(kLoggedKeyOffset + key.name.size() + chains.packed_bytes());
  const std::uint32_t tail = engine_.allocator().nearly_full() ? 0 : bytes / 8 + kLeastTailBytes;
  const ClassId size_class =
      engine_.map().class_for(std::min(bytes + tail, engine_.parts().part_bytes()));
  Heap& heap = engine_.databases().keyspace(db).heap;
  reserve_more(new_heads_);
  NewRecord record;
  record.head = optional ? engine_.allocator().take(session_.slot_cache(), session_.persister(),
                                                    heap, size_class, Reserve::Keep)
                         : allocate_slot(heap, size_class);
  if (record.head == SlotRef::None) {
    if (!optional) fail(Status::NoRoom);
    return false;
  }
  new_heads_.push_back(record.head);
  const PartState state{static_cast<std::uint8_t>(chains.chain(ChainId::Ordered).entries()), 0, 0};
  write_collection_head(key, record.head, chains.type(), RecordHeader::kPacked, chains.pack(),
                        expiry);
  session_.persister().store(engine_.map().offset(record.head) + kLengthOffset,
                             seal_marked(state.encode(), kLengthSalt));
  install(db, key, std::move(record), expiry);
  return true;
}

void TxnCore::install_parted(Db db, const Key& key, Type type, std::shared_ptr<Directory> directory,
                             Millis expiry) {
  fail(admit_key(db, key));
  if (!ok()) return;
  Heap& heap = engine_.databases().keyspace(db).heap;
  reserve_more(new_heads_);
  const SlotRef head =
      allocate_slot(heap, engine_.map().wide_class_for(kLoggedKeyOffset + key.name.size()));
  if (head == SlotRef::None) return fail(Status::NoRoom);
  new_heads_.push_back(head);
  write_collection_head(key, head, type, RecordHeader::kParted, {}, expiry);
  editor_.set_head(*directory, {key.hash, heap.number, head});
  install(db, key, {head, {}, std::move(directory)}, expiry);
}

Status TxnCore::admit_key(Db db, const Key& key) {
  if (key.name.size() > engine_.max_key_bytes()) return Status::KeyTooLong;
  session_.pins().add(db, key.hash);
  return engine_.databases().full() ? make_way_for_key(db, key) : Status::Ok;
}

// All of a record that suits one slot. Otherwise its prefix, and what would not fill a piece.
std::uint64_t TxnCore::head_bytes_for(std::uint64_t prefix, std::uint64_t body) const {
  const SlotMap& map = engine_.map();
  const std::uint64_t all = prefix + body;
  if (all <= map.piece_bytes() || (all <= map.largest_slot() &&
                                   map.size_class(map.class_for(all)).slot_bytes <= all + all / 16))
    return all;
  const std::uint64_t remainder = body % engine_.geometry().chunk_bytes() % map.piece_bytes();
  return prefix + (prefix + remainder <= map.piece_bytes() ? remainder : 0);
}

Status TxnCore::allocate_record(Db db, const Key& key, std::uint32_t fixed, std::uint64_t body,
                                NewRecord& record, StagedValue* staged) {
  if (const Status admitted = admit_key(db, key); admitted != Status::Ok) return admitted;
  const SlotMap& map = engine_.map();
  Heap& heap = engine_.databases().keyspace(db).heap;
  const std::uint64_t prefix = fixed + key.name.size();
  const std::uint64_t in_head = head_bytes_for(prefix, body);
  const bool whole = in_head == prefix + body;
  if (!whole) {
    const Status fit = could_fit(prefix + body - (staged != nullptr ? staged->capacity() : 0));
    if (fit != Status::Ok) return fit;
  }

  reserve_more(new_heads_);
  record.head = allocate_slot(heap, map.class_for(in_head));
  if (record.head == SlotRef::None) return Status::NoRoom;
  if (!whole && map.capacity(record.head) < prefix + body) {
    ScopeExit on_failure([&] {
      engine_.allocator().give(session_.slot_cache(), session_.persister(), record.head);
    });
    // Until here, a try that fails leaves the staged runs for the next one.
    if (staged != nullptr) {
      record.extents.swap(staged->runs);
      staged->used = true;
    }
    for (const Extent& run : record.extents) engine_.allocator().assign_run(run.slot, heap);
    if (const Status room = allocate_extents(heap, prefix + body - in_head, record.extents);
        room != Status::Ok)
      return room;
    on_failure.cancel();
    own_extents(heap, record.head, record.extents, 0);
  }
  new_heads_.push_back(record.head);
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
    append_extent(at.shard.add_extents(head), extent.slot, engine_.map());
  return Status::Ok;
}

void TxnCore::add_runs(Db db, const Key& key, ChunkId chunks) {
  const Place at = place(db, key.hash);
  const Entry* const entry = usable() ? locate(db, key, at) : nullptr;
  if (entry == nullptr) return;
  const SlotRef head = engine_.hot().slot_of(*entry);
  Extents& runs = at.shard.add_extents(head);
  fail(allocate_extents(at.keyspace.heap, std::uint64_t{chunks} * engine_.geometry().chunk_bytes(),
                        runs));
  if (ok()) own_extents(at.keyspace.heap, head, runs, 0);
}

const Extents* TxnCore::extents_of(Db db, const Key& key) {
  const Place at = place(db, key.hash);
  const Entry* const entry = locate(db, key, at);
  return entry != nullptr ? at.shard.extents_of(engine_.hot().slot_of(*entry)) : nullptr;
}

// An extent's word has no effect until its head is committed, or the head's log reaches that far.
// So it is stored at once, with the record's bytes, instead of waiting for the commit.
void TxnCore::own_extents(const Heap& heap, SlotRef head, std::span<const Extent> extents,
                          std::size_t first) {
  for (const Extent& extent : extents) {
    const ChunkId chunk = engine_.geometry().chunk_of(extent.slot);
    if (engine_.map().class_of(chunk) == kRunClass) {
      const Offset entry = engine_.geometry().format_word(chunk);
      session_.persister().store(
          entry, ChunkFormat{ChunkFormat::Kind::Run, engine_.map().run_chunks(chunk), heap.keyspace}
                     .encode(entry));
    }
    const Offset word = engine_.map().word_offset(extent.slot);
    session_.persister().store(word, CommitWord::extent(word, head, first++));
    new_extents_.push_back(extent.slot);
  }
}

SlotRef TxnCore::allocate_slot(Heap& heap, ClassId size_class) {
  Allocator& allocator = engine_.allocator();
  SlotRef slot =
      allocator.take(session_.slot_cache(), session_.persister(), heap, size_class, Reserve::Keep);
  if (slot != SlotRef::None) return slot;
  for (Reclaimer::Attempt attempt; make_room(attempt);) {
    slot = allocator.take(session_.slot_cache(), session_.persister(), heap, size_class,
                          Reserve::Keep);
    if (slot != SlotRef::None) return slot;
  }
  if (session_.pages().missed()) return slot;
  if (reserve_ == Reserve::Use)
    slot =
        allocator.take(session_.slot_cache(), session_.persister(), heap, size_class, Reserve::Use);
  if (allocator.over_limit() && reserve_ == Reserve::Keep) return slot;
  // As a last resort, a slot of a larger class is used instead of refusing the write.
  const SlotMap& map = engine_.map();
  const std::size_t end =
      map.size_class(size_class).wide() ? map.class_count_with_wide() : map.class_count();
  for (std::size_t larger = size_class; slot == SlotRef::None && larger < end; ++larger) {
    slot = allocator.take_spare(heap, static_cast<ClassId>(larger));
  }
  return slot;
}

Status TxnCore::allocate_extents(Heap& heap, std::uint64_t bytes, Extents& extents) {
  const std::uint64_t chunk_bytes = engine_.geometry().chunk_bytes();
  const auto capacity = [&] { return extents.empty() ? 0 : extents.back().end; };
  Reclaimer::Attempt attempt;
  attempt.bytes = bytes - capacity();
  ScopeExit on_failure([&] {
    give_back(extents);
    extents.clear();
  });
  for (std::uint64_t have = capacity(); have < bytes; have = capacity()) {
    reserve_more(extents);
    SlotRef slot = SlotRef::None;
    if (const auto chunks = static_cast<ChunkId>((bytes - have) / chunk_bytes); chunks > 0) {
      // All the room is made before any is taken, so that freed chunks can join into long runs.
      while (engine_.allocator().room(Reserve::Keep) < chunks && make_room(attempt)) {
      }
      do {
        slot = engine_.allocator().take_run(heap, chunks, reserve_);
      } while (slot == SlotRef::None && make_room(attempt));
      if (slot != SlotRef::None && !session_.pages().active()) {
        engine_.pool().medium().read_ahead(engine_.map().offset(slot),
                                           engine_.map().capacity(slot));
      } else if (slot != SlotRef::None && !session_.slot_ready(slot, true) &&
                 !session_.pages().missed()) {
        continue;  // it cannot be read, so it stays taken
      }
    } else {
      slot = allocate_slot(heap, engine_.map().class_for(std::min<std::uint64_t>(
                                     bytes - have, engine_.map().piece_bytes())));
    }
    if (slot != SlotRef::None) append_extent(extents, slot, engine_.map());
    if (slot == SlotRef::None || extents.size() > CommitWord::kMaxExtents) return Status::NoRoom;
  }
  if (session_.pages().missed()) return Status::NotInMemory;
  reserve_more(new_extents_, extents.size());  // for own_extents()
  on_failure.cancel();
  return Status::Ok;
}

void TxnCore::give_back(std::span<const Extent> extents) {
  for (const Extent& extent : extents)
    engine_.allocator().give(session_.slot_cache(), session_.persister(), extent.slot);
}

Status TxnCore::make_way_for_key(Db db, const Key& key) {
  if (db == kSystemDb || locate(db, key, place(db, key.hash)) != nullptr) return Status::Ok;
  return reclaimer_.shed_keys() || reserve_ == Reserve::Use ? Status::Ok : Status::NoRoom;
}

// The bytes that the transaction has replaced, written or used, which cannot be freed until it
// ends.
std::uint64_t TxnCore::pinned_bytes() {
  lock();
  std::uint64_t bytes = session_.commit().retired_bytes();
  for (const auto& [hash, db] : session_.pins().all()) {
    const Place at = engine_.databases().place(db, hash);
    for (const Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag); ++entry) {
      const SlotRef head = engine_.hot().slot_of(*entry);
      if (CommitWord(session_.commit().load_pending(engine_.map().word_offset(head))).hash() ==
          hash)
        bytes += engine_.footprint(at.shard, head);
    }
  }
  return bytes;
}

Status TxnCore::could_fit(std::uint64_t bytes) {
  const Allocator& allocator = engine_.allocator();
  const std::uint64_t chunk_bytes = engine_.geometry().chunk_bytes();
  // Up to a chunk may well fit in free slots, and costs little to try.
  if (bytes < chunk_bytes || bytes / chunk_bytes + 2 < allocator.room(reserve_)) return Status::Ok;
  session_.commit_finished();
  const std::uint64_t capacity =
      (reserve_ == Reserve::Use ? allocator.usable() : allocator.limit()) * chunk_bytes;
  // The head and the pieces may each need a chunk of their own, and so may whatever is pinned.
  const std::uint64_t needed = (bytes / chunk_bytes + 2) * chunk_bytes;
  if (needed > capacity) return Status::TooLarge;
  const std::uint64_t pinned = pinned_bytes();
  const std::uint64_t kept = pinned + (pinned != 0 ? 2 * chunk_bytes : 0);
  // What is lent may be what is pinned.
  const std::uint64_t in_use =
      allocator.staged() * chunk_bytes + std::max(kept, allocator.lent() * chunk_bytes);
  if (needed + in_use > capacity) {
    if (needed <= allocator.room(reserve_) * chunk_bytes) return Status::Ok;
    return needed + kept > capacity ? Status::TooLarge : Status::NoRoom;
  }
  const std::uint64_t unused = capacity - std::min(capacity, engine_.bytes_in_use());
  return unused >= needed || reclaimer_.could_free(needed - unused) ? Status::Ok : Status::NoRoom;
}

}  // namespace dewar::storage
