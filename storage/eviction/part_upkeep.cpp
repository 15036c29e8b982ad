// Background work on the parts of large collections: compacting, relocating and verifying them.
// Each step finds a part's key through PartStore, and changes one part under that key's lock.
#include "storage/eviction/reclaimer.h"

namespace dewar::storage {
namespace {

constexpr ChunkId kMostHeadroom = 64;
constexpr std::size_t kCompactedPerTxn = 8;
constexpr std::size_t kChangesPerSyncedUpkeep = 64;

}  // namespace

// `work` says whether it succeeded. The slot may be free by now, or hold something else.
Reclaimer::Outcome Reclaimer::with_part(SlotRef slot,
                                        Visitor<bool(PartPosition, LockedKey&)> work) {
  const ChunkId chunk = engine_.geometry().chunk_of(slot);
  const Heap* heap = engine_.allocator().pin(chunk);
  if (heap == nullptr) return Outcome::Gone;
  const ScopeExit unpin([&] { engine_.allocator().unpin(chunk, session_.persister()); });
  if (!heap->holds_parts() || !engine_.map().is_slot(slot)) return Outcome::Gone;
  const std::optional<Directory::Owner> owner = engine_.parts().owner_of(slot);
  if (!owner) return Outcome::Gone;
  if (owner->head == SlotRef::None) return Outcome::Busy;
  LockedKey key(*this, KeyRef(owner->hash, owner->heap), owner->head);
  // The key was not locked when the part was first looked at.
  if (!key || engine_.parts().owner_of(slot) != owner) return Outcome::Busy;
  editor_.reserve();
  const ScopeExit flush([&] {
    flush_parts();
    if (!commit_.empty()) key.keep();
  });
  return work(engine_.parts().position_of(slot), key) ? Outcome::Done : Outcome::Busy;
}

// These changes leave the entries as they were, so a crash may keep any of them and need no lane.
void Reclaimer::flush_parts() noexcept {
  editor_.flush(PartEditor::Effect::KeepsEntries);
  editor_.clear();
}

// False if it cannot be used. If that is because it is damaged, its key is removed.
bool Reclaimer::open_part(PartPosition at, LockedKey& key, Part& part) {
  if (session_.persister().failed()) return false;  // its bytes may never have been written
  const SlotRef head{key.entry->target()};
  // Replacing it stores to the word before it.
  const PartPosition previous = at.block->chain->previous(at);
  const bool has_head = session_.slot_ready(head, true);
  const bool has_link = !previous || session_.word_ready(previous->slot);
  if (!session_.slot_ready(at->slot) || !has_head || !has_link) return false;
  const bool sound = !key.entry->has(Entry::kUnverified) || keys_.verify(*key.shard, *key.entry);
  const Type type = Record(keys_.record_of(*key.entry)).header().type;
  if (sound && editor_.open(at, is_tagged(type, at.block->chain->id()), part)) return true;
  if (sound) keys_.report_bad_record(head);
  remove(key, Removal::Damaged);
  return false;
}

// It merges the part with a neighbour, if the two leave room to grow.
bool Reclaimer::compact_part(PartPosition at, LockedKey& key) {
  PartStore& store = engine_.parts();
  Chain& chain = *at.block->chain;
  std::array<Part, 2> parts;
  if (!open_part(at, key, parts[0])) return !missed();
  if (!store.is_sparse(parts[0].live_bytes(), parts[0].room())) {
    at->queued = false;
    return true;
  }
  PartPosition first = at;
  std::size_t count = 1;
  for (const PartPosition neighbour : {chain.next(at), chain.previous(at)}) {
    if (!neighbour || count == 2 ||
        at->state.count + neighbour->state.count > kMostBaseEntries * 3 / 4)
      continue;
    if (!open_part(neighbour, key, parts[1])) return !missed();
    if (parts[0].live_bytes() + parts[1].live_bytes() > store.part_bytes() * 3 / 4) continue;
    count = 2;
    if (neighbour == chain.next(at)) continue;
    first = neighbour;
    std::swap(parts[0], parts[1]);
  }
  entries_.clear();
  for (Part& part : std::span(parts).first(count)) part.append_to(entries_);
  // A part whose tail took it over the size for one is left until more of it is erased.
  if (!store.fits(entries_.size(), Part::built_bytes(entries_, parts[0].tagged()))) {
    at->queued = false;
    return true;
  }
  const std::uint32_t before = parts[0].room() + (count == 2 ? parts[1].room() : 0);
  const bool done =
      editor_.rewrite({chain, chain.previous(first), count}, entries_, parts[0].tagged(), 0,
                      [&](ClassId size_class) { return take_smaller_slot(size_class, before); });
  if (done) store.count(count == 2 ? PartEvent::Merge : PartEvent::Compaction);
  return done;
}

// In a full pool the smaller slots have to come from the reserve. That is allowed once enough parts
// are waiting for the larger ones to repay it, and the last chunk is always left for lanes.
SlotRef Reclaimer::take_smaller_slot(ClassId size_class, std::uint32_t bytes_before) {
  Allocator& allocator = engine_.allocator();
  PartStore& store = engine_.parts();
  const bool repaid =
      store.sparse_parts() * store.part_bytes() / 4 >= engine_.geometry().chunk_bytes();
  SlotRef slot =
      allocator.take(session_.slot_cache(), session_.persister(), store.heap(), size_class,
                     repaid && allocator.room(Reserve::Use) > 1 ? Reserve::Use : Reserve::Keep);
  const std::uint32_t most = std::min(bytes_before - 1, store.part_bytes());
  for (; slot == SlotRef::None && !missed() &&
         engine_.map().size_class(size_class).slot_bytes <= most;
       ++size_class)
    slot = take_spare(store.heap(), size_class);
  return slot;
}

bool Reclaimer::compact_parts(std::size_t most) {
  PartStore& store = engine_.parts();
  if (store.sparse_parts() == 0) return false;
  session_.commit_finished();
  bool begun = false;
  const ScopeExit end_batch([&] {
    if (begun) store.end_batch();
  });
  const auto commit = finish_on_exit();
  bool any = false;
  for (std::size_t left = std::min(most, store.sparse_parts()); left > 0; --left) {
    const SlotRef slot = store.pop_sparse();
    if (slot == SlotRef::None) break;
    Outcome outcome = Outcome::Busy;
    const ScopeExit retry_later([&] {
      if (outcome == Outcome::Busy) store.push_sparse(slot);
    });
    outcome =
        with_part(slot, [this](PartPosition at, LockedKey& key) { return compact_part(at, key); });
    any |= outcome != Outcome::Busy;
    if (!commit_.empty() && !std::exchange(begun, true)) store.begin_batch();
    finish_if_large();
  }
  return any;
}

void Reclaimer::keep_headroom(std::size_t changed_parts) {
  Allocator& allocator = engine_.allocator();
  const ChunkId headroom = std::clamp<ChunkId>(allocator.limit() / 16, 4, kMostHeadroom);
  if (allocator.room(Reserve::Keep) >= headroom) return;
  // Upkeep would commit the group, so it is saved up.
  if (session_.in_group()) {
    changes_since_upkeep_ += changed_parts;
    if (changes_since_upkeep_ < kChangesPerSyncedUpkeep) return;
    changes_since_upkeep_ = 0;
  }
  engine_.parts().free_garbage(session_.slot_cache(), session_.persister());
  compact_parts(session_.in_group() ? kChangesPerSyncedUpkeep : kCompactedPerTxn);
  if (!allocator.can_compact()) return;
  session_.commit_finished();
  Attempt attempt;
  evacuate(attempt);
}

// For a chunk that is being evacuated. It does nothing unless the chunk holds parts.
void Reclaimer::move_parts(ChunkId chunk) {
  if (!engine_.allocator().heap_of(chunk).holds_parts()) return;
  PartStore& store = engine_.parts();
  const ClassId size_class = engine_.map().class_of(chunk);
  for (std::uint32_t index = 0; index < engine_.map().size_class(size_class).slots; ++index) {
    const SlotRef slot = engine_.geometry().slot(chunk, index);
    const Outcome outcome = with_part(slot, [&](PartPosition at, LockedKey& /*key*/) {
      const SlotRef to = take_spare(store.heap(), size_class);
      if (to == SlotRef::None) return false;
      if (at->queued) store.push_sparse(to);
      editor_.move(at, to);
      store.count(PartEvent::Move);
      session_.counters().relocated += 1;
      return true;
    });
    if (outcome == Outcome::Busy) return;
    finish_if_large();
  }
}

// False if the chunk holds no parts. This also finds the parts that an earlier run left sparse.
bool Reclaimer::scrub_parts(ChunkId chunk, std::uint32_t& index, std::uint64_t& budget) {
  const Heap* heap = engine_.allocator().pin(chunk);
  if (heap == nullptr) return false;
  const ScopeExit unpin([&] { engine_.allocator().unpin(chunk, session_.persister()); });
  if (!heap->holds_parts()) return false;
  const SizeClass& shape = engine_.map().size_class(engine_.map().class_of(chunk));
  for (; index < shape.slots && budget > 0; ++index) {
    with_part(engine_.geometry().slot(chunk, index), [this](PartPosition at, LockedKey& key) {
      if (Part part; open_part(at, key, part)) engine_.parts().queue_if_sparse(*at, part);
      return true;
    });
    budget -= std::min<std::uint64_t>(budget, shape.slot_bytes);
  }
  if (index >= shape.slots) index = 0;
  return true;
}

}  // namespace dewar::storage
