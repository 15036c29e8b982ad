// Writes the first release's logged values again in parts, in the background.
//
// It replays a log, a slice at a time, into a hidden key of the system database, while clients go
// on using the logged value. The transaction that applies the last slice also moves the hidden key
// over the real one. So a crash keeps one form or the other, and the next start drops the hidden
// key.
#pragma once

#include <vector>

#include "storage/session.h"
#include "storage/transactions/txn_core.h"
#include "storage/txn.h"

namespace dewar::storage {

class Converter {
 public:
  explicit Converter(Engine& engine) : engine_(engine) {}

  // Does a millisecond or so of work, unless another thread is. True if there is more to do.
  bool step(Session& session) noexcept;
  // Removes what an unfinished conversion has built. False if that could not be committed.
  static bool drop_unfinished(Session& session);

 private:
  enum class Progress : std::uint8_t { More, Done, Again, NoRoom };

  struct Job {
    KeyRef key;
    Millis pause = 0;  // since it last found no room
    std::string name{};
    Type type = Type::None;
    std::uint64_t length = 0;  // of the log, when it was last read
    FrameCursor cursor{};
    std::string changes{};  // read, and not yet applied
    bool staged = false;    // the hidden key has been written
    std::uint64_t staged_bytes = 0;
    // A string's log leaves out the zeros that a write skips, so it may be far shorter than its
    // value.
    std::uint64_t string_bytes = 0;  // built so far
    std::uint64_t padded_bytes = 0;  // what it must be padded to before `changes` are applied

    [[nodiscard]] std::uint64_t size() const { return std::max(length, padded_bytes); }
    [[nodiscard]] std::uint64_t zeros_owed() const {
      return padded_bytes - std::min(padded_bytes, string_bytes);
    }
  };
  struct Waiting {
    Millis until;
    KeyRef key;
    Millis pause;
  };

  bool take_job();
  Progress advance(Session& session, Job& job);
  SlotRef find_log(TxnCore& core, const Place& at, const Job& job) const;
  void read_slice(TxnCore& core, const Place& at, SlotRef head, Job& job);
  [[nodiscard]] std::uint64_t slice_bytes() const;
  [[nodiscard]] bool has_room(const Job& job) const;
  [[nodiscard]] bool may_evict(const Job& job) const;
  void wait_for_room(const Job& job);

  Engine& engine_;
  std::atomic<bool> running_{false};  // guards the rest
  std::optional<Job> job_;
  bool unfinished_ = false;       // the hidden key may hold what an abandoned job has built
  std::vector<Waiting> waiting_;  // a heap, with the earliest on top
};

}  // namespace dewar::storage
