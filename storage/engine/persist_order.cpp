// The order of persists for a write. The caller holds the keys' locks from before the first persist
// until after the last, and replies only then. A slot is reused only after the last.
#include "storage/engine/commit.h"
#include "storage/engine/engine.h"

namespace dewar::storage {

void Commit::persist(const Mark& end) noexcept {
  if (text_.has_finished()) [[unlikely]] {
    return persist_with_text(end);
  }
  const std::span<const WordChange> changes(changes_.data(), end.changes);
  if (out_.commit_through_log(changes)) return;
  if (end.steps < 2) {
    persist_directly(changes);
  } else {
    persist_through_lane(changes);
  }
}

// The text is written past the backlog's end, as a record is to a free slot. The end word then
// lands together with the other words. The backlog stays locked until that is durable, so its
// order is the order of commits.
void Commit::persist_with_text(const Mark& end) {
  const std::span<WordChange> changes(changes_.data(), end.changes);
  BacklogRing& backlog = engine_.backlog();
  backlog.append(out_, text_.finished(), [&](Word end_word) {
    for (WordChange& change : changes) {
      if (change.at == backlog.end_word()) change.word = end_word;
    }
    if (!out_.commit_through_log(changes)) persist_through_lane(changes);
  });
  text_.drop_finished();
}

void Commit::persist_one(const Heap& heap, SlotRef head, Offset at, Word word, Millis deadline,
                         SlotRef old) {
  if (old == SlotRef::None) {
    persist_directly(std::array{WordChange{at, word}});
  } else {
    const std::array changes{WordChange{at, word}, WordChange{engine_.map().word_offset(old), 0}};
    if (out_.durability() != Durability::Deferred || !out_.commit_through_log(changes))
      persist_directly(changes);
  }
  if (deadline != kNoExpiry) {
    fence_.fetch_add(1);
    engine_.deadlines().note(engine_.geometry().chunk_of(head), deadline);
  }
  if (old != SlotRef::None) engine_.allocator().give(cache_, out_, old, &heap);
}

// The record is durable before its commit word is stored, and the new word is durable before the
// key's old word is zeroed. A crash in between leaves both words, and recovery keeps one.
void Commit::persist_directly(std::span<const WordChange> changes) {
  out_.barrier(Barrier::Fill);
  for (const WordChange& change : changes) {
    if (change.word != 0) out_.store(change.at, change.word);
  }
  out_.barrier(Barrier::Publish);
  for (const WordChange& change : changes) {
    if (change.word == 0) out_.store(change.at, 0);
  }
  out_.barrier(Barrier::Retire);
}

// Storing the lane's commit word commits all the changes at once. The lane is cleared before the
// keys are unlocked, or else recovery could redo it over a later write to them.
void Commit::persist_through_lane(std::span<const WordChange> changes) {
  const std::uint32_t lane = engine_.lanes().acquire(session_id_);
  const Offset commit_word = engine_.geometry().lane(lane);
  const Word committed = engine_.lanes().write(out_, lane, changes, overflow_, lane_words_);
  out_.barrier(Barrier::Fill);
  out_.store(commit_word, committed);
  out_.barrier(Barrier::LaneCommit);
  for (const WordChange& change : changes) out_.store(change.at, change.word);
  out_.barrier(Barrier::LaneApply);
  out_.store(commit_word, 0);
  out_.barrier(Barrier::LaneRetire);
  engine_.lanes().release(lane);
}

// Extents are freed after their head's word is zeroed, so that a live head never lacks one. They
// are freed before the head's slot is reused, so that they never appear to belong to another
// record.
void Commit::release(Visitor<void(Visitor<void(SlotRef)>)> for_each) {
  for_each([this](SlotRef extent) {
    out_.store(engine_.map().word_offset(extent), 0);
    if (engine_.map().class_of(extent) == kRunClass) {
      out_.store(engine_.geometry().format_word(engine_.geometry().chunk_of(extent)), 0);
    }
  });
  out_.barrier(Barrier::Release);
  for_each([this](SlotRef extent) { engine_.allocator().give(cache_, out_, extent); });
}

}  // namespace dewar::storage
