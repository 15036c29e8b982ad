#include "storage/collections/chains.h"

namespace dewar::storage {
namespace {

struct PoolWriter {
  void operator()(std::uint32_t offset, std::string_view bytes) const {
    out.write(start + offset, bytes);
  }

  Persister& out;
  Offset start;
};

}  // namespace

Chains::Chains(PartHost& host) : host_(host), store_(host.engine().parts()) {
  small_.chain(ChainId::Ordered).push_back({});
}

void Chains::reset(Type type, Directory* directory) {
  type_ = type;
  directory_ = directory;
  created_.reset();
  open_slots_ = {};
  erased_ = false;
  scratch_ = nullptr;
}

void Chains::create(Type type, std::uint32_t head_bytes) {
  reset(type, nullptr);
  head_bytes_ = head_bytes;
  small_.owner = {};
  write_scratch({});
}

void Chains::open_packed(Type type, const Directory::Owner& owner, std::uint32_t head_bytes) {
  reset(type, nullptr);
  small_.owner = owner;
  const SlotLocation where = host_.engine().map().locate(owner.head);
  head_bytes_ = head_bytes;
  head_ = where.offset;
  stored_state_ = PartState::decode(host_.session().commit().load(head_ + kLengthOffset));
  small_part().open(host_.engine().base() + raw(head_) + head_bytes,
                    static_cast<std::uint32_t>(where.capacity - head_bytes), stored_state_);
  set_small_state();
}

void Chains::open_parted(Type type, Directory& directory) { reset(type, &directory); }

void Chains::set_small_state() {
  Chain& only = small_.chain(ChainId::Ordered);
  only.assign(only.first(), {.state = small_part().state()});
}

// The entries may be views of the other buffer.
void Chains::write_scratch(std::span<const PartEntry> entries) {
  const std::uint32_t room = store_.part_bytes();
  if (!buffers_) buffers_ = std::make_unique_for_overwrite<char[]>(2 * std::size_t{room});
  scratch_ = buffers_.get() + (scratch_ == buffers_.get() ? room : 0);
  Part::lay_out(entries, is_tagged(type_, ChainId::Ordered), scratch_);
  small_part().open(scratch_, room, {static_cast<std::uint8_t>(entries.size()), 0, 0});
  set_small_state();
}

bool Chains::load(PartPosition at, Part& part) {
  if (!host_.usable()) return false;
  if (directory_ == nullptr) {
    part = small_part();
  } else if (!host_.session().slot_ready(at->slot)) {
    host_.session().pages().unreadable() ? fail_as_damaged() : host_.fail(Status::NotInMemory);
  } else if (!host_.editor().open(at, is_tagged(type_, at.block->chain->id()), part)) {
    fail_as_damaged();
  }
  return host_.usable();
}

Part* Chains::open(PartPosition at) {
  if (!host_.usable()) return nullptr;
  const auto id = static_cast<unsigned>(at.block->chain->id());
  if (directory_ != nullptr && open_slots_[id] != at->slot) {
    if (!load(at, open_[id])) return nullptr;
    open_slots_[id] = at->slot;
  }
  return &open_[id];
}

void Chains::fail_as_damaged() {
  const Directory::Owner& owner = directory_ != nullptr ? directory_->owner : small_.owner;
  host_.fail_as_damaged(KeyRef(owner.hash, owner.heap), owner.head);
}

bool Chains::fits_head(std::size_t entries, std::uint32_t bytes) const {
  return entries <= kMostBaseEntries && head_bytes_ + bytes <= store_.part_bytes();
}

void Chains::write_tail(PartPosition at, Part& part, unsigned index, PartEntry entry) {
  if (directory_ == nullptr && scratch_ != nullptr) {
    return part.insert(index, entry, [this](std::uint32_t offset, std::string_view bytes) {
      std::copy(bytes.begin(), bytes.end(), scratch_ + offset);
    });
  }
  const Offset start =
      directory_ != nullptr ? host_.engine().map().offset(at->slot) : head_ + head_bytes_;
  part.insert(index, entry, PoolWriter{host_.session().persister(), start});
}

// `mask` is the one to write, if an entry has been erased.
void Chains::save(PartPosition at, Part& part, std::optional<std::uint8_t> mask) {
  if (directory_ == nullptr) {
    erased_ |= mask.has_value();
    return set_small_state();
  }
  if (mask) {
    const Offset start = host_.engine().map().offset(at->slot);
    SlotHolds& holds = host_.engine().allocator().holds();
    if (holds.any()) holds.save_front(at->slot, host_.engine().base() + raw(start));
    part.write_mask(*mask, PoolWriter{host_.session().persister(), start});
  }
  host_.editor().set_state(at, part.state());
  if (mask && host_.usable()) store_.queue_if_sparse(*at, part);
}

// A part at the end of a chain gets room for a whole tail of entries like this one, unless that
// would be much of the collection.
std::uint32_t Chains::growth_for(PartEntry entry) const {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(
      kMostTailEntries * (entry.bytes.size() + sizeof(TailCell)), directory_->bytes / 16));
}

void Chains::rewrite(const PartEditor::Range& range, std::span<const PartEntry> entries,
                     std::uint32_t growth) {
  open_slots_[static_cast<unsigned>(range.chain.id())] = SlotRef::None;
  const auto allocate = [this](ClassId size_class) {
    return host_.allocate_slot(store_.heap(), size_class);
  };
  if (host_.usable() &&
      !host_.editor().rewrite(range, entries, is_tagged(type_, range.chain.id()), growth, allocate))
    host_.fail(Status::NoRoom);
}

// Makes a small collection a large one that holds entries_.
void Chains::start_directory() {
  created_ = std::make_shared<Directory>();
  host_.editor().adopt(created_);
  directory_ = created_.get();
  append(ChainId::Ordered, entries_);
}

// Puts entries_ in the part's place.
void Chains::replace_part(PartPosition at, std::uint32_t growth) {
  if (directory_ == nullptr) {
    const std::uint32_t bytes = Part::built_bytes(entries_, is_tagged(type_, ChainId::Ordered));
    return fits_head(entries_.size(), bytes) ? write_scratch(entries_) : start_directory();
  }
  Chain& in = *at.block->chain;
  if (in.id() == ChainId::Hashed &&
      !store_.fits(entries_.size(), Part::built_bytes(entries_, true)))
    sort_by_tag(entries_);
  rewrite({in, in.previous(at), 1}, entries_, growth);
}

void Chains::append(ChainId id, std::span<const PartEntry> entries) {
  if (!entries.empty()) rewrite({chain(id), chain(id).last(), 0}, entries, 0);
}

void Chains::assign_small(std::span<const PartEntry> entries) {
  entries_.assign(entries.begin(), entries.end());
  if (host_.usable()) replace_part({}, 0);
}

void Chains::make_large() {
  if (directory_ != nullptr || !host_.usable()) return;
  entries_.clear();
  small_part().append_to(entries_);
  start_directory();
}

void Chains::insert(ChainId id, PartPosition at, unsigned index, PartEntry entry) {
  Chain& in = chain(id);
  if (!at) return rewrite({in, {}, 0}, {&entry, 1}, 0);
  Part* const part = open(at);
  if (part == nullptr) return;
  if (part->can_insert(entry.bytes.size())) {
    write_tail(at, *part, index, entry);
    return save(at, *part, std::nullopt);
  }
  // A sorted set gets no new first part, since the old one's fence means nothing.
  const bool large = directory_ != nullptr;
  const bool at_end = large && id != ChainId::Hashed && index == part->size() && !in.next(at);
  const bool at_front =
      large && type_ == Type::List && id == ChainId::Ordered && index == 0 && !in.previous(at);
  const std::uint32_t growth = at_end || at_front ? growth_for(entry) : 0;
  if ((at_end || at_front) && !store_.fits_at_end(part->size() + 1, part->live_bytes_with(entry))) {
    store_.queue_if_sparse(*at, *part);
    return rewrite({in, at_end ? at : PartPosition{}, 0}, {&entry, 1}, growth);
  }
  entries_.clear();
  part->append_to(entries_);
  entries_.insert(entries_.begin() + index, entry);
  replace_part(at, growth);
}

void Chains::replace(Cursor at, PartEntry entry) {
  Part* const part = open(at.part);
  if (part == nullptr) return;
  // Nothing in the pool leads to the scratch part, so it may be changed where it lies.
  if (directory_ == nullptr && scratch_ != nullptr) {
    const PartEntry old = part->entry(at.ordinal);
    if (old.bytes.size() == entry.bytes.size() && old.tag == entry.tag) {
      std::memmove(scratch_ + (old.bytes.data() - scratch_), entry.bytes.data(), old.bytes.size());
      return;
    }
  }
  const std::optional<std::uint8_t> mask =
      directory_ != nullptr ? host_.editor().spare_mask(at.part) : 0;
  const bool ordered = at.part.block->chain->id() != ChainId::Hashed;
  if (mask && part->can_insert(entry.bytes.size())) {
    write_tail(at.part, *part, ordered ? part->index_of(at.ordinal) : part->size(), entry);
    part->erase(at.ordinal);
    return save(at.part, *part, mask);
  }
  entries_.clear();
  if (!ordered) part->erase(at.ordinal);
  part->append_to(entries_);
  (ordered ? entries_[part->index_of(at.ordinal)] : entries_.emplace_back()) = entry;
  replace_part(at.part, 0);
}

// Erasing needs no room, so it works in a full pool. Compaction gives the room back later.
void Chains::save_erasure(PartPosition at, Part& part) {
  if (directory_ == nullptr) return save(at, part, 0);
  Chain& in = *at.block->chain;
  if (part.size() == 0) return erase_parts(in, in.previous(at), 1);
  if (!host_.editor().spare_mask(at)) {
    // A copy of the part has a spare mask, and costs less than committing the group now.
    SessionState& session = host_.session();
    entries_.clear();
    part.append_to(entries_);
    open_slots_[static_cast<unsigned>(in.id())] = SlotRef::None;
    if (in.id() == ChainId::Hashed) sort_by_tag(entries_);
    if (host_.editor().rewrite(
            {in, in.previous(at), 1}, entries_, part.tagged(), 0, [&](ClassId size_class) {
              return host_.engine().allocator().take(session.slot_cache(), session.persister(),
                                                     store_.heap(), size_class, Reserve::Keep);
            })) {
      return;
    }
    session.commit_finished();
  }
  // There is still none only if that commit has failed to sync.
  const std::optional<std::uint8_t> mask = host_.editor().spare_mask(at);
  mask ? save(at, part, mask) : host_.fail(Status::SyncFailed);
}

void Chains::erase_parts(Chain& from, PartPosition previous, std::size_t count) {
  open_slots_[static_cast<unsigned>(from.id())] = SlotRef::None;
  host_.editor().erase({from, previous, count});
}

void Chains::erase(Cursor at) {
  if (Part* const part = open(at.part)) {
    part->erase(at.ordinal);
    save_erasure(at.part, *part);
  }
}

void Chains::erase(ChainId id, std::uint64_t first, std::uint64_t count) {
  Chain& in = chain(id);
  while (count > 0 && host_.usable()) {
    std::uint64_t index = first;
    const PartPosition at = in.seek(index);
    // Whole parts go without being read.
    std::size_t whole = 0;
    for (PartPosition next = at;
         directory_ != nullptr && index == 0 && next && next->state.count <= count;
         next = in.next(next)) {
      count -= next->state.count;
      ++whole;
    }
    if (whole > 0) {
      erase_parts(in, in.previous(at), whole);
    } else if (Part* const part = open(at)) {
      const auto run = static_cast<unsigned>(std::min(count, part->size() - index));
      part->erase_indexes(static_cast<unsigned>(index), run);
      save_erasure(at, *part);
      count -= run;
    }
  }
}

Chains::Pending Chains::finish() {
  if (!host_.usable()) return Pending::Nothing;
  if (directory_ == nullptr && scratch_ != nullptr) {
    if (fits_head(small_part().size(), small_part().live_bytes())) return Pending::PackedHead;
    make_large();
  }
  if (directory_ != nullptr) return created_ ? Pending::PartedHead : Pending::Nothing;
  return small_part().state() != stored_state_ ? Pending::State : Pending::Nothing;
}

// Whether the mask in use belongs to a change that is not yet durable, which leaves none spare.
bool Chains::mask_is_pending() const {
  return PartState::decode(host_.engine().pool().word(head_ + kLengthOffset)).mask !=
         stored_state_.mask;
}

bool Chains::prefers_new_head() {
  if (!erased_) return false;
  const std::uint32_t live = head_bytes_ + small_part().live_bytes();
  const std::uint32_t slot = head_bytes_ + small_part().room();
  const bool wanted = live + live / 2 + kCacheLine < slot ||
                      (host_.session().finished().changes != 0 && mask_is_pending());
  return wanted && fits_head(small_part().size(), live - head_bytes_);
}

void Chains::store_state() {
  SessionState& session = host_.session();
  session.commit().reserve(1);
  if (erased_) {
    // A mask that is still pending after this is the open transaction's own.
    if (mask_is_pending() && session.commit_finished()) session.commit().reserve(1);
    small_part().write_mask(stored_state_.mask ^ (mask_is_pending() ? 0 : 1),
                            PoolWriter{session.persister(), head_ + head_bytes_});
  }
  session.commit().count_step();
  session.commit().set_in_place(head_ + kLengthOffset,
                                seal_marked(small_part().state().encode(), kLengthSalt));
}

std::string_view Chains::pack() {
  if (scratch_ == nullptr || !small_part().is_as_built()) {
    entries_.clear();
    small_part().append_to(entries_);
    write_scratch(entries_);
  }
  Part::seal(scratch_);
  return {scratch_, small_part().live_bytes()};
}

}  // namespace dewar::storage
