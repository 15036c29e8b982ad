#include "storage/parts/directory.h"

#include "storage/base/no_fail.h"

namespace dewar::storage {

PartPosition Chain::seek(std::uint64_t& rank) const {
  std::size_t number = 0;
  if (const std::uint64_t before_last = entries_ - blocks_.back()->entries; rank >= before_last) {
    number = blocks_.size() - 1;
    rank -= before_last;
  } else if (rank >= blocks_.front()->entries) {
    if (sums_stale_) build_sums();
    for (std::size_t step = std::bit_floor(sums_.size()); step != 0; step /= 2) {
      if (number + step > sums_.size() || sums_[number + step - 1] > rank) continue;
      number += step;
      rank -= sums_[number - 1];
    }
  }
  // Count from the nearer end of the block.
  PartPosition at{blocks_[number].get(), 0};
  std::uint64_t before = at.block->entries;
  if (rank < before / 2) {
    for (; rank >= at->state.count; ++at.offset) rank -= at->state.count;
    return at;
  }
  for (at.offset = at.block->parts.size() - 1; (before -= at->state.count) > rank;) --at.offset;
  rank -= before;
  return at;
}

// Tags are evenly spread, and scores usually are within one block.
PartPosition Chain::guess(std::size_t number, double key) const {
  const bool hashed = id_ == ChainId::Hashed;
  const double low = number > 0 ? blocks_[number].fence : hashed ? 0 : NAN;
  const double high = number + 1 < blocks_.size() ? blocks_[number + 1].fence
                      : hashed                    ? UINT32_MAX
                                                  : NAN;
  const double share = (key - low) / (high - low);
  Block* const block = blocks_[number].get();
  const auto parts = static_cast<double>(block->parts.size());
  return {block, static_cast<std::size_t>((share >= 0 && share < 1 ? share : 0.5) * parts)};
}

std::uint64_t Chain::rank_of(PartPosition at) const {
  if (sums_stale_ && at.block->number != 0) build_sums();
  std::uint64_t rank = 0;
  for (std::size_t i = at.block->number; i != 0; i &= i - 1) rank += sums_[i - 1];
  while (at.offset-- > 0) rank += at->state.count;
  return rank;
}

void Chain::build_sums() const noexcept {
  sums_.resize(blocks_.size());
  for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] = blocks_[i]->entries;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (const std::size_t parent = i | (i + 1); parent < sums_.size()) sums_[parent] += sums_[i];
  }
  sums_stale_ = false;
}

// The change is taken modulo 2^64.
void Chain::count(Block& block, std::uint64_t change) noexcept {
  block.entries += change;
  entries_ += change;
  if (sums_stale_) return;
  for (std::size_t i = block.number; i < sums_.size(); i |= i + 1) sums_[i] += change;
}

void Chain::renumber(std::size_t from) noexcept {
  for (; from < blocks_.size(); ++from) blocks_[from]->number = from;
  sums_stale_ = true;
}

void Chain::assign(PartPosition at, const PartRef& part) noexcept {
  if (part.state.count != at->state.count)
    count(*at.block, std::uint64_t{part.state.count} - at->state.count);
  if (!part.has_fence || part.fence != at->fence) forget_fence(at);
  *at = part;
}

void Chain::insert(PartPosition at, const PartRef& part) noexcept {
  at.block->parts.insert(at.block->parts.begin() + static_cast<std::ptrdiff_t>(at.offset), part);
  count(*at.block, part.state.count);
  forget_fence(at);
}

void Chain::erase(PartPosition at) noexcept {
  forget_fence(at);
  count(*at.block, -std::uint64_t{at->state.count});
  at.block->parts.erase(at.block->parts.begin() + static_cast<std::ptrdiff_t>(at.offset));
}

Block* Chain::split(PartPosition from) {
  reserve_more(blocks_);
  if (from) sums_.reserve(blocks_.capacity());
  auto added = std::make_unique<Block>();
  added->chain = this;
  if (from) {
    std::vector<PartRef>& parts = from.block->parts;
    added->parts.reserve(Block::kMostParts);
    added->parts.assign(parts.begin() + static_cast<std::ptrdiff_t>(from.offset), parts.end());
    parts.resize(from.offset);
    for (const PartRef& part : added->parts) added->entries += part.state.count;
    from.block->entries -= added->entries;
    added->number = from.block->number + 1;
  } else {
    added->parts.reserve(2);
  }
  Block* const block = added.get();
  restore(std::move(added));
  return block;
}

std::unique_ptr<Block> Chain::merge(Block* block) noexcept {
  const auto at = blocks_.begin() + static_cast<std::ptrdiff_t>(block->number);
  if (!block->parts.empty()) {
    Block& before = *at[-1];
    at[-1].fence = NAN;
    before.parts.insert(before.parts.end(), block->parts.begin(), block->parts.end());
    before.entries += block->entries;
  }
  std::unique_ptr<Block> removed = std::move(*at);
  blocks_.erase(at);
  renumber(removed->number);
  return removed;
}

void Chain::restore(std::unique_ptr<Block> block) noexcept {
  const std::size_t number = block->number;
  blocks_.insert(blocks_.begin() + static_cast<std::ptrdiff_t>(number),
                 OwnedBlock{std::move(block)});
  renumber(number);
}

void Chain::push_back(const PartRef& part) {
  Block* block = blocks_.empty() ? split({}) : blocks_.back().get();
  if (block->parts.size() == Block::kMostParts) block = split({block, Block::kMostParts});
  reserve_more(block->parts);
  insert({block, block->parts.size()}, part);
}

}  // namespace dewar::storage
