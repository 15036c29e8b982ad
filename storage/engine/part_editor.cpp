#include "storage/engine/part_editor.h"

namespace dewar::storage {

bool PartEditor::open(PartPosition at, bool tagged, Part& part) {
  const SlotLocation where = engine_.map().locate(at->slot);
  const char* const bytes = engine_.base() + raw(where.offset);
  const auto room = static_cast<std::uint32_t>(where.capacity);
  // The header, the tags and the tail's cells would otherwise be waited for one after another.
  const std::uint32_t front = std::min(Part::overhead(at->state.count, tagged), room);
  for (std::uint32_t line = kCacheLine; line < front; line += kCacheLine)
    prefetch_line(bytes + line);
  for (std::uint32_t cell = 0; cell < at->state.tail; cell += kCacheLine / sizeof(TailCell))
    prefetch_line(bytes + room - 1 - cell * sizeof(TailCell));
  if (at->frozen) [[unlikely]] {
    return open_frozen(at, tagged, part);
  }
  if (!at->verified && !Part::is_sound(bytes, room, at->state)) return false;
  part.open(bytes, room, at->state);
  if (!at->verified) at->verified = part.tagged() == tagged;
  return at->verified;
}

// A writer that has saved the part's masks has verified it.
bool PartEditor::open_frozen(PartPosition at, bool tagged, Part& part) {
  static_assert(sizeof(PartHeader) + 2 * (kMostEntries / 8 + kMaskCheckBytes) <=
                sizeof(SlotHolds::Front));
  const SlotLocation where = engine_.map().locate(at->slot);
  const char* const bytes = engine_.base() + raw(where.offset);
  const auto room = static_cast<std::uint32_t>(where.capacity);
  engine_.allocator().holds().read_front(at->slot, [&](const char* saved) {
    if (!at->verified && saved == nullptr && !Part::is_sound(bytes, room, at->state)) return;
    part.open(bytes, room, at->state, saved != nullptr ? saved : bytes);
    at->verified = part.tagged() == tagged;
  });
  return at->verified;
}

PartEditor::Touched& PartEditor::touch(Directory& directory) {
  if (directory.change >= directories_.size() ||
      directories_[directory.change].directory != &directory) {
    directories_.push_back({&directory, nullptr, directory.bytes, directory.owner});
    directory.change = static_cast<std::uint32_t>(directories_.size() - 1);
  }
  return directories_[directory.change];
}

// Only the first change of a part is logged, since undoing that undoes the later ones too.
PartEditor::Change& PartEditor::touch(PartPosition at) {
  if (is_changed(*at)) return changes_[index_of(*at)];
  Chain& chain = *at.block->chain;
  touch(chain.directory());
  reserve_more(changes_);
  undo_.push_back({Undo::Kind::Assign, at, *at});
  const PartPosition next = chain.next(at);
  at->change = next_hint();
  return changes_.emplace_back(Change{at->slot, {next ? next->slot : SlotRef::None, at->state}});
}

void PartEditor::adopt(std::shared_ptr<Directory> directory) {
  Touched& touched = touch(*directory);
  touched.adopted = std::move(directory);
}

void PartEditor::set_head(Directory& directory, const Directory::Owner& owner) {
  touch(directory).new_firsts = 0;
  store_.set_owner(directory, owner);
  for (unsigned chain = 0; chain < kChainWords; ++chain) {
    const PartPosition first = chain < kChains ? directory.chains[chain].first() : PartPosition{};
    const Offset at = chain_word(engine_.map().word_offset(owner.head), chain);
    out_.store(at, Link{first ? first->slot : SlotRef::None, {}}.encode(at));
  }
}

std::optional<std::uint8_t> PartEditor::spare_mask(PartPosition at) const {
  if (is_changed(*at) && (changes_[index_of(*at)].fresh || changes_[index_of(*at)].owns_mask))
    return at->state.mask;
  if (engine_.commits_in_groups() &&
      PartState::decode(engine_.pool().word(engine_.map().word_offset(at->slot))).mask !=
          at->state.mask)
    return std::nullopt;
  return at->state.mask ^ 1;
}

void PartEditor::set_state(PartPosition at, PartState state) {
  Change& change = touch(at);
  change.owns_mask |= state.mask != at->state.mask;
  change.link.state = state;
  PartRef part = *at;
  part.state = state;
  at.block->chain->assign(at, part);
}

// changes_ must have the capacity.
PartRef PartEditor::add_fresh(SlotRef slot, PartState state) {
  const PartRef part{.slot = slot, .change = next_hint(), .state = state, .verified = true};
  changes_.push_back({slot, {SlotRef::None, state}, true});
  return part;
}

// How many entries go in the first part, so that the parts are as few as can be and about equal.
std::size_t PartEditor::first_group(std::span<const PartEntry> entries, bool tagged) const {
  const std::uint32_t total = Part::built_bytes(entries, tagged);
  if (store_.fits(entries.size(), total)) return entries.size();
  const std::size_t parts = std::max<std::size_t>(
      {2, total / store_.part_bytes() + 1, (entries.size() - 1) / kMostBaseEntries + 1});
  std::size_t count = 1;
  for (std::uint32_t bytes = entries[0].bytes.size(); count + 1 < entries.size(); ++count) {
    const std::uint32_t next = entries[count].bytes.size();
    const std::uint32_t with_next = bytes + next + Part::overhead(count + 1, tagged);
    if (!store_.fits(count + 1, with_next) || with_next - next / 2 > total / parts) break;
    bytes += next;
  }
  return count;
}

bool PartEditor::rewrite(const Range& range, std::span<const PartEntry> entries, bool tagged,
                         std::uint32_t growth, Allocate allocate) {
  touch(range.chain.directory());
  written_.clear();
  while (!entries.empty()) {
    const bool whole =
        growth != 0 && store_.fits_at_end(entries.size(), Part::built_bytes(entries, tagged));
    const std::span<const PartEntry> group =
        whole ? entries : entries.first(first_group(entries, tagged));
    entries = entries.subspan(group.size());
    const std::uint32_t bytes = Part::built_bytes(group, tagged);
    const std::uint32_t wanted =
        std::min(bytes + (entries.empty() ? growth : 0), store_.part_bytes());
    reserve_more(changes_);
    reserve_more(written_);
    const SlotRef slot = allocate(store_.class_for(std::max(wanted, store_.with_tail(bytes))));
    if (slot == SlotRef::None) {
      for (const PartRef& part : written_) {
        changes_[index_of(part)].dropped = true;
        engine_.allocator().give(cache_, out_, part.slot, &store_.heap());
      }
      return false;
    }
    written_.push_back(add_fresh(slot, {static_cast<std::uint8_t>(group.size()), 0, 0}));
    std::array<char, kMostPartBytes> built;
    Part::build(group, tagged, built.data());
    out_.write(engine_.map().offset(slot), built.data(), bytes);
  }
  if (range.count != 0 && !written_.empty()) {
    const PartRef& replaced =
        *(range.previous ? range.chain.next(range.previous) : range.chain.first());
    written_[0].fence = replaced.fence;
    written_[0].has_fence = replaced.has_fence;
  }
  splice(range, written_);
  if (range.count != 0 && written_.size() > range.count) store_.count(PartEvent::Split);
  return true;
}

void PartEditor::move(PartPosition at, SlotRef slot) {
  const SlotLocation from = engine_.map().locate(at->slot);
  out_.write(engine_.map().offset(slot), engine_.base() + raw(from.offset), from.capacity);
  PartRef part = add_fresh(slot, at->state);
  part.verified = at->verified;
  part.fence = at->fence;
  part.has_fence = at->has_fence;
  Chain& chain = *at.block->chain;
  splice({chain, chain.previous(at), 1}, {&part, 1});
}

// A part that is durably in a chain keeps its slot until the commit has taken it out.
void PartEditor::drop(Directory& directory, const PartRef& part) {
  if (!is_changed(part)) changes_.push_back({part.slot, {}});
  Change& change = is_changed(part) ? changes_[index_of(part)] : changes_.back();
  change.dropped = true;
  store_.link(part.slot, nullptr);
  directory.bytes -= engine_.map().capacity(part.slot);
  if (change.fresh) engine_.allocator().give(cache_, out_, part.slot, &store_.heap());
}

void PartEditor::splice(const Range& range, std::span<const PartRef> added) {
  Chain& chain = range.chain;
  Directory& directory = chain.directory();
  touch(directory).new_firsts |= range.previous ? 0 : 1U << static_cast<unsigned>(chain.id());
  PartPosition previous = range.previous;
  if (previous) touch(previous);
  const auto following = [&] { return previous ? chain.next(previous) : chain.first(); };
  std::size_t left = range.count;
  for (const PartRef& part : added) {
    if (previous) changes_[index_of(*previous)].link.next = part.slot;
    if (left > 0) {
      --left;
      previous = following();
      touch(previous);
      drop(directory, *previous);
      chain.assign(previous, part);
    } else {
      previous = insert_after(chain, previous, part);
    }
    store_.link(part.slot, previous.block);
    directory.bytes += engine_.map().capacity(part.slot);
  }
  for (; left > 0; --left) remove(following());
  if (previous)
    changes_[index_of(*previous)].link.next = following() ? following()->slot : SlotRef::None;
}

PartPosition PartEditor::insert_after(Chain& chain, PartPosition previous, const PartRef& part) {
  reserve_more(undo_, 2);
  PartPosition at = previous ? PartPosition{previous.block, previous.offset + 1} : chain.first();
  if (!at) {
    at = {chain.split({}), 0};
    undo_.push_back({Undo::Kind::AddBlock, at});
  } else if (at.block->parts.size() == Block::kMostParts) {
    // A chain that grows at its end leaves its blocks full.
    const bool appends = at.offset == Block::kMostParts && !chain.next(previous);
    const std::size_t kept = appends ? Block::kMostParts : Block::kMostParts / 2;
    Block* const added = chain.split({at.block, kept});
    undo_.push_back({Undo::Kind::AddBlock, {added, 0}});
    relink(*added, 0, added->parts.size());
    if (at.offset >= kept) at = {added, at.offset - kept};
  }
  reserve_more(at.block->parts);
  chain.insert(at, part);
  undo_.push_back({Undo::Kind::Insert, at});
  return at;
}

void PartEditor::remove(PartPosition at) {
  reserve_more(undo_, 2);
  reserve_more(changes_);
  Chain& chain = *at.block->chain;
  undo_.push_back({Undo::Kind::Erase, at, *at});
  drop(chain.directory(), *at);
  chain.erase(at);
  if (at.block->parts.empty())
    undo_.push_back({.kind = Undo::Kind::RemoveBlock, .removed = chain.merge(at.block)});
}

// During a rollback a block may list, for a moment, a fresh part whose slot is no longer ours.
void PartEditor::relink(Block& block, std::size_t from, std::size_t to) const {
  for (const PartRef& part : std::span(block.parts).subspan(from, to - from)) {
    const bool freed =
        is_changed(part) && changes_[index_of(part)].fresh && changes_[index_of(part)].dropped;
    if (!freed) store_.link(part.slot, &block);
  }
}

void PartEditor::reserve() {
  constexpr std::size_t kMostSteps = 8;
  reserve_more(changes_, kMostSteps);
  reserve_more(undo_, kMostSteps);
  reserve_more(directories_);
  written_.reserve(kMostSteps);
  commit_.reserve(kMostSteps);
  commit_.reserve_parts(kMostSteps);
}

void PartEditor::flush(Effect effect) {
  const auto set = [&](Offset at, const Link& link) {
    commit_.reserve(1);
    commit_.set(at, link.encode(at));
    if (effect == Effect::ChangesEntries) commit_.count_step();
  };
  for (const Change& change : changes_) {
    if (change.dropped) {
      if (change.fresh) continue;
      commit_.reserve_parts(1);
      commit_.retire_part(change.slot);
    } else if (const Offset at = engine_.map().word_offset(change.slot); change.fresh) {
      out_.store(at, change.link.encode(at));
    } else {
      set(at, change.link);
    }
  }
  for (const Touched& touched : directories_) {
    const SlotRef head = touched.directory->owner.head;
    for (unsigned chain = 0; touched.new_firsts >> chain != 0 && head != SlotRef::None; ++chain) {
      if ((touched.new_firsts >> chain & 1) == 0) continue;
      const PartPosition first = touched.directory->chains[chain].first();
      set(chain_word(engine_.map().word_offset(head), chain),
          {first ? first->slot : SlotRef::None, {}});
    }
  }
}

void PartEditor::clear() noexcept {
  std::int64_t added = 0;
  for (const Change& change : changes_) added += change.fresh - change.dropped;
  if (added != 0) store_.count_parts(added);
  for (Undo& step : undo_) {
    if (step.removed) store_.dispose(std::move(step.removed));
  }
  forget();
}

void PartEditor::roll_back() noexcept {
  for (Change& change : changes_) {
    if (!change.fresh || std::exchange(change.dropped, true)) continue;
    store_.link(change.slot, nullptr);
    engine_.allocator().give(cache_, out_, change.slot, &store_.heap());
  }
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) undo(*step);
  // While a part was out of its chain, compaction may have taken it off the queue.
  for (const Change& change : changes_) {
    if (change.fresh || !change.dropped) continue;
    PartRef& part = *store_.position_of(change.slot);
    part.queued = part.queued && store_.push_sparse(part.slot);
  }
  for (const Touched& touched : directories_) {
    touched.directory->bytes = touched.bytes_before;
    store_.set_owner(*touched.directory, touched.owner_before);
  }
  forget();
}

void PartEditor::undo(Undo& step) noexcept {
  const PartPosition at = step.at;
  Chain& chain = *(step.removed ? step.removed->chain : at.block->chain);
  switch (step.kind) {
    case Undo::Kind::Assign: chain.assign(at, step.before); break;
    case Undo::Kind::Erase: chain.insert(at, step.before); break;
    case Undo::Kind::Insert: return chain.erase(at);
    case Undo::Kind::RemoveBlock: return chain.restore(std::move(step.removed));
    case Undo::Kind::AddBlock: {
      Block* const before = chain.previous(at).block;
      std::unique_ptr<Block> merged = chain.merge(at.block);
      if (before != nullptr)
        relink(*before, before->parts.size() - merged->parts.size(), before->parts.size());
      return store_.dispose(std::move(merged));
    }
  }
  relink(*at.block, at.offset, at.offset + 1);
}

void PartEditor::forget() noexcept {
  changes_.clear();
  directories_.clear();
  undo_.clear();
  shrink_if_idle(changes_);
  shrink_if_idle(directories_);
  shrink_if_idle(undo_);
}

}  // namespace dewar::storage
