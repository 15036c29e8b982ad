// The bookkeeping around persist_order.cpp.
#include "storage/engine/commit.h"

#include "storage/engine/engine.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kLinearLookups = 16;

template <class T>
void drop_front(std::vector<T>& items, std::size_t count) {
  items.erase(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(count));
  shrink_if_idle(items);
}

}  // namespace

Commit::Commit(Engine& engine, Persister& out, SlotCache& cache, unsigned session_id)
    : engine_(engine), base_(engine.base()), out_(out), cache_(cache), session_id_(session_id) {}

void Commit::retire(SlotRef slot, Shard* shard) {
  set(engine_.map().word_offset(slot), 0);
  retired_.push_back({slot, shard});
}

std::unique_ptr<Keyspace> Commit::unretire_keyspace() {
  std::unique_ptr<Keyspace> keyspace = std::move(keyspaces_.back());
  keyspaces_.pop_back();
  return keyspace;
}

// The word's value is known only once the text has been appended.
void Commit::include_text() {
  reserve(1);
  set(engine_.backlog().end_word(), ~Word{0});
  steps_ += 2;
}

Word Commit::load_pending(Offset at) noexcept {
  if (changes_.size() > kLinearLookups) {
    best_effort([this] {
      for (; indexed_ < changes_.size(); ++indexed_)
        latest_[changes_[indexed_].at] = changes_[indexed_].word;
    });
  }
  for (std::size_t i = changes_.size(); i-- > indexed_;) {
    if (changes_[i].at == at) return changes_[i].word;
  }
  if (indexed_ != 0) {
    if (const auto found = latest_.find(at); found != latest_.end()) return found->second;
  }
  return load_word(base_ + raw(at));
}

bool Commit::borrow_overflow() {
  lane_words_.clear();
  reserve_more(lane_words_, 2 * changes_.size());
  while (overflow_.size() < engine_.lanes().overflow_chunks(changes_.size(), zeros_)) {
    reserve_more(overflow_);
    const ChunkId chunk = engine_.allocator().borrow();
    if (chunk == 0) return false;
    overflow_.push_back(chunk);
  }
  return true;
}

void Commit::count_hashes_with_deadlines(SlotRef head, int change) {
  const Heap& heap = engine_.allocator().heap_of(engine_.geometry().chunk_of(head));
  heap.hashes_with_deadlines.fetch_add(change, std::memory_order_relaxed);
}

void Commit::want_words(PageWatch& pages, const Mark& from) {
  const auto want = [&](Offset word) { static_cast<void>(pages.ready(word, sizeof(Word))); };
  for (const WordChange& change : std::span(changes_).subspan(from.changes)) want(change.at);
  for (const Retired& record : std::span(retired_).subspan(from.retired)) {
    const Extents* extents =
        record.shard != nullptr ? record.shard->extents_of(record.slot) : nullptr;
    if (extents == nullptr) continue;
    for (const Extent& extent : *extents) want(engine_.map().word_offset(extent.slot));
  }
  if (steps_ >= 2) want(engine_.geometry().lane(session_id_ % engine_.geometry().lanes()));
}

void Commit::recycle(const Mark& end) noexcept {
  if (end.deadlines != 0) fence_.fetch_add(1);
  for (const Deadline& noted : std::span(deadlines_).first(end.deadlines)) {
    Deadlines& table = noted.of_field ? engine_.field_deadlines() : engine_.deadlines();
    if (noted.time != kNoExpiry) table.note(engine_.geometry().chunk_of(noted.head), noted.time);
    if (noted.hashes != 0) count_hashes_with_deadlines(noted.head, noted.hashes);
  }

  const auto retired = std::span(retired_).first(end.retired);
  if (engine_.pool().has_used(kFeatureFieldDeadlines)) {
    for (const Retired& record : retired) {
      const char* const head = base_ + raw(engine_.map().offset(record.slot));
      if (record.shard != nullptr && Record(head).may_have_field_deadlines() &&
          load_word(head + FieldDeadlines::kEarliestOffset) != 0)
        count_hashes_with_deadlines(record.slot, -1);
    }
  }
  const auto extents_of = [](const Retired& record) {
    return record.shard != nullptr ? record.shard->extents_of(record.slot) : nullptr;
  };
  if (std::any_of(retired.begin(), retired.end(), extents_of)) {
    release([&](Visitor<void(SlotRef)> visit) {
      for (const Retired& record : retired) {
        if (const Extents* extents = extents_of(record))
          for (const Extent& extent : *extents) visit(extent.slot);
      }
    });
  }
  if (end.parts != 0)
    engine_.allocator().give_all(cache_, out_, {parts_.data(), end.parts}, engine_.parts().heap());
  for (const Retired& record : retired) {
    if (record.shard != nullptr) {
      // A renamed collection has the same directory under its new head.
      std::shared_ptr<Directory> directory = record.shard->detach(record.slot);
      if (directory && directory->owner.head == record.slot)
        engine_.parts().discard(std::move(directory), cache_, out_);
    }
    engine_.allocator().give(cache_, out_, record.slot);
  }
  for (auto& keyspace : std::span(keyspaces_).first(end.keyspaces))
    engine_.destroy(std::move(keyspace), out_);
  forget(end);
}

void Commit::abandon(const Mark& from, std::span<const SlotRef> heads,
                     std::span<const SlotRef> extents) noexcept {
  if (!extents.empty())
    release([&](Visitor<void(SlotRef)> visit) {
      std::for_each(extents.begin(), extents.end(), visit);
    });
  for (const SlotRef head : heads) engine_.allocator().give(cache_, out_, head);
  text_.roll_back();
  changes_.resize(from.changes);
  zeros_ = from.zeros;
  steps_ = from.steps;
  retired_.resize(from.retired);
  deadlines_.resize(from.deadlines);
  parts_.resize(from.parts);
  reset_lookups();
}

void Commit::forget(const Mark& end) {
  drop_front(changes_, end.changes);
  drop_front(retired_, end.retired);
  if (end.deadlines != 0) drop_front(deadlines_, end.deadlines);
  if (end.keyspaces != 0) drop_front(keyspaces_, end.keyspaces);
  if (end.parts != 0) drop_front(parts_, end.parts);
  zeros_ -= end.zeros;
  steps_ -= end.steps;
  reset_lookups();
}

void Commit::reset_lookups() {
  if (indexed_ != 0) latest_ = decltype(latest_)();
  indexed_ = 0;
  if (!changes_.empty()) return;
  in_place_ = false;
  if (overflow_.empty()) return;
  for (const ChunkId chunk : overflow_) engine_.allocator().give_back(chunk);
  overflow_.clear();
  drop_front(lane_words_, lane_words_.size());
}

std::uint64_t Commit::retired_bytes() const {
  std::uint64_t bytes = 0;
  for (const Retired& record : retired_) {
    bytes += record.shard != nullptr ? engine_.footprint(*record.shard, record.slot)
                                     : engine_.map().capacity(record.slot);
  }
  return bytes;
}

}  // namespace dewar::storage
