// The order of persists for a write. The caller holds the keys' locks from before the first to
// after the last, and replies only then. A slot is reused only after all of them.
#include "storage/engine/commit.h"
#include "storage/engine/engine.h"

namespace dewar::storage {

void Commit::persist(const Mark& end) noexcept {
  const std::span<const WordChange> changes(changes_.data(), end.changes);
  if (out_.commit_through_log(changes)) return;
  if (end.steps < 2) {
    persist_directly(changes);
  } else {
    persist_through_lane(changes);
  }
}

void Commit::persist_one(const Heap& heap, SlotRef head, Offset at, Word word, Millis deadline,
                         SlotRef old) {
  if (old == SlotRef::None) {
    persist_directly(std::array{WordChange{at, word}});
  } else {
    persist_directly(
        std::array{WordChange{at, word}, WordChange{engine_.map().word_offset(old), 0}});
  }
  if (deadline != kNoExpiry) {
    fence_.fetch_add(1);
    engine_.deadlines().note(engine_.geometry().chunk_of(head), deadline);
  }
  if (old != SlotRef::None) engine_.allocator().give(cache_, out_, old, &heap);
}

// A word never leads to a record that is not whole, and a key's old word goes only once its new
// one is safe. A crash in between leaves both, and recovery keeps one.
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

// One store decides. The lane is retired before anyone else may touch these keys, or its redo
// would undo their work.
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

// Extents go after their head, so that a live head never lacks one, and before its slot is
// reused, so that they never name a stranger.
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
