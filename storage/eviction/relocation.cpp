// Empties a sparse chunk into the others of its class, so that any class can have it. A move is a
// write like any other: a crash may leave both copies, and they are the same.
#include "storage/eviction/reclaimer.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kMostStuckChunks = 8;

// It allocates nothing.
template <class Map>
void rekey(Map& map, SlotRef from, SlotRef to) {
  auto node = map.extract(from);
  node.key() = to;
  map.insert(std::move(node));
}

}  // namespace

bool Reclaimer::evacuate(Attempt& attempt) {
  Allocator& allocator = engine_.allocator();
  while (attempt.stuck.size() < kMostStuckChunks && !missed()) {
    const ChunkId chunk = allocator.pin_to_evacuate(attempt.stuck);
    if (chunk == 0) return false;
    if (!chunk_ready(chunk)) {
      allocator.unpin(chunk, session_.persister());
      attempt.stuck.push_back(chunk);
      continue;
    }
    ScopeExit on_failure([&] {
      finish();
      allocator.unpin(chunk, session_.persister());
    });
    walk(chunk, 0, [&](Heap& heap, SlotRef slot, CommitWord word) {
      const bool moved =
          word.is_head() ? move_head(heap, slot, word) : move_extent(heap, slot, word);
      finish_if_large();
      return moved;
    });
    move_parts(chunk);
    on_failure.cancel();
    finish();
    allocator.drain(session_.persister());
    if (allocator.unpin(chunk, session_.persister())) return true;
    attempt.stuck.push_back(chunk);
  }
  // Whatever blocked these chunks may be temporary, so they are retried after some evictions.
  if (attempt.rounds % kMostStuckChunks == kMostStuckChunks - 1) attempt.stuck.clear();
  return false;
}

// The slots after it are in the same chunk, so a miss asks for all of that.
SlotRef Reclaimer::take_spare(Heap& heap, ClassId size_class) {
  const SlotRef slot = engine_.allocator().take_spare(heap, size_class);
  if (slot == SlotRef::None || session_.slot_ready(slot, true)) return slot;
  if (missed()) {
    static_cast<void>(chunk_ready(engine_.geometry().chunk_of(slot)));
    engine_.allocator().give_spare(session_.persister(), slot);
  }
  return SlotRef::None;
}

SlotRef Reclaimer::copy_slot(Heap& heap, SlotRef from) {
  const SlotMap& map = engine_.map();
  const SlotRef to = take_spare(heap, map.class_of(from));
  if (to == SlotRef::None) return to;
  session_.persister().write(map.offset(to), engine_.base() + raw(map.offset(from)),
                             map.capacity(from));
  commit_.set(map.word_offset(to),
              CommitWord(engine_.pool().word(map.word_offset(from))).moved_to(map.word_offset(to)));
  commit_.retire(from, nullptr);
  return to;
}

bool Reclaimer::move_head(Heap& heap, SlotRef from, CommitWord word) {
  const KeyRef ref(word.hash(), heap.number);
  bool spread = false;
  if (const LockedKey look(*this, ref, from); look)
    spread = look.shard->extents_of(from) != nullptr;
  // Each extent's word names the head's slot, so they must all change atomically with it. Earlier
  // work is committed first, so that the lane holds only this move.
  if (spread) finish();
  LockedKey locked(*this, ref, from);
  if (!locked) return !locked.busy;
  Shard& shard = *locked.shard;
  const Extents* extents = shard.extents_of(from);
  if ((extents != nullptr) != spread || !may_remove(locked)) return false;
  editor_.reserve();
  commit_.reserve(2 + (spread ? extents->size() : 0));
  const SlotRef to = copy_slot(heap, from);
  if (to == SlotRef::None) return false;

  if (spread) {
    for (std::size_t i = 0; i < extents->size(); ++i) {
      const Offset at = engine_.map().word_offset((*extents)[i].slot);
      commit_.set(at, CommitWord::extent(at, to, i));
      commit_.count_step();
    }
    commit_.count_step();
    bool has_lane = false;
    best_effort([&] { has_lane = commit_.reserve_lane(); });
    if (!has_lane) {
      commit_.abandon({}, {&to, 1}, {});
      return false;
    }
    rekey(shard.large->extents, from, to);
  }
  if (Directory* directory = shard.directory_of(from)) {
    editor_.set_head(*directory, {directory->owner.hash, heap.number, to});
    editor_.clear();
    rekey(shard.large->directories, from, to);
  }
  if (keys_.expires(*locked.entry)) {
    commit_.note_deadline(
        to, std::max<Millis>(expiry_of(engine_.pool().word(engine_.map().offset(from))), 1));
  }
  // The deadline of 1 has the chunk looked at again.
  if (CommitWord(engine_.pool().word(engine_.map().word_offset(from))).has_field_deadlines())
    commit_.note_field_deadline(to, 1, 0);
  locked.entry->has(Entry::kHot) ? engine_.hot().set_slot(*locked.entry, to)
                                 : locked.entry->point_at_slot(to);
  if (shard.loaded_at(from) != nullptr) rekey(*shard.loaded, from, to);
  session_.counters().relocated += 1;
  locked.keep();
  if (spread) finish();
  return true;
}

bool Reclaimer::move_extent(Heap& heap, SlotRef from, CommitWord word) {
  const SlotRef owner = word.owner();
  const Geometry& geometry = engine_.geometry();
  const Offset owner_word =
      geometry.chunk(geometry.chunk_of(owner)) + geometry.index_of(owner) * sizeof(Word);
  if (!session_.pages().ready(owner_word, sizeof(Word))) return false;
  const CommitWord head(peek_word(engine_.base() + raw(owner_word)));
  if (!head.is_head()) return false;
  LockedKey locked(*this, KeyRef(head.hash(), heap.number), owner);
  Extents* extents = locked ? locked.shard->extents_of(owner) : nullptr;
  if (extents == nullptr || word.sequence() >= extents->size() ||
      (*extents)[word.sequence()].slot != from)
    return false;
  commit_.reserve(2);
  const SlotRef to = copy_slot(heap, from);
  if (to == SlotRef::None) return false;
  (*extents)[word.sequence()].slot = to;
  locked.keep();
  return true;
}

}  // namespace dewar::storage
