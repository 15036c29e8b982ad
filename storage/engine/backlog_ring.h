// The latest commands for replicas, in a ring in the pool.
//
// The ring is the extents of one record in the system's database. Its value is a salt.
// They are all runs, so they never move. Taken in order, they hold:
//
//   | end word | database word | restart word | ... | a checksum for each block | blocks ... |
//
// A commit copies its commands past the end, and changes the end word together with its other
// words. So after a crash, a command is in the ring exactly if its write is in the pool.
//
// A block gets its checksum when it is full, salted with its offset in the history. That tells
// which blocks an unfinished commit had begun to overwrite, so the ring's start is not stored.
// The restart word is the offset before which the ring has nothing, whatever its blocks say.
#pragma once

#include <vector>

#include "storage/base/backlog_reader.h"
#include "storage/base/backlog_text.h"
#include "storage/base/locks.h"
#include "storage/base/visitor.h"
#include "storage/space/record.h"

namespace dewar::storage {

class BacklogRing {
 public:
  static constexpr std::string_view kKey = "backlog";
  static constexpr std::uint64_t kMostOffset = low_bits(54);

  BacklogRing(const Medium& medium, const char* base, const SlotMap& map)
      : medium_(medium), base_(base), map_(map) {}

  // These stay the same while the caller has the store lock.
  [[nodiscard]] bool follows() const { return follows_; }
  [[nodiscard]] bool exists() const { return chunk_count_ != 0U; }
  // Whether each write must be described, which is so on a primary that has a ring.
  [[nodiscard]] bool records() const { return records_; }
  [[nodiscard]] ChunkId chunks() const { return chunk_count_; }
  [[nodiscard]] Offset end_word() const { return chunks_[0]; }
  [[nodiscard]] WordChange database_change(Db db) const;

  // These need the store lock exclusively.
  void set_follows(bool follows) noexcept;
  [[nodiscard]] std::vector<Offset> chunks_of(const Extents& runs) const;
  // Writes the first words of a ring that nothing leads to yet.
  static void format(Persister& out, Offset first_chunk, std::uint64_t end, Db db);
  // Takes up a ring, in place of any other. False if it is damaged. Readers keep their places.
  bool adopt(std::vector<Offset> chunks, std::uint64_t salt) noexcept;
  void drop() noexcept;
  // Makes the next command begin with a SELECT, for a replica that starts there.
  void forget_database() noexcept;

  // Appends the text. `persist` must make the end word that it is given durable, atomically with
  // the writes that the text describes. It needs the store lock.
  void append(Persister& out, const BacklogText::Finished& text,
              Visitor<void(Word)> persist) noexcept;

  // The rest is safe from any thread.
  [[nodiscard]] std::uint64_t start() const { return start_; }
  [[nodiscard]] std::uint64_t end() const { return end_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  // The database that a primary's commands have left selected.
  [[nodiscard]] Db relayed_database() const { return relayed_db_; }

  // False if the ring does not have everything from that offset on. It must not run at the same
  // time as adopt(), drop() or another attach().
  [[nodiscard]] bool attach(BacklogReader& reader, std::uint64_t offset);
  void detach(BacklogReader& reader) noexcept;
  // Some of the bytes at the reader's place. The caller holds the reader's mutex.
  [[nodiscard]] std::string_view peek(const BacklogReader& reader) const;
  // False if there is more to read. Otherwise the next append will wake the reader.
  [[nodiscard]] bool sleep(BacklogReader& reader);

 private:
  [[nodiscard]] Offset locate(std::uint64_t position) const {
    return chunks_[position >> chunk_shift_] + (position & low_bits(chunk_shift_));
  }
  [[nodiscard]] std::string_view stretch(std::uint64_t from, std::uint64_t to) const;
  [[nodiscard]] std::uint64_t block_start(std::uint64_t offset) const {
    return offset & ~(block_bytes_ - 1);
  }
  [[nodiscard]] Offset checksum_word(std::uint64_t block) const;
  [[nodiscard]] Word checksum(std::uint64_t block) const;
  [[nodiscard]] bool verify_from(std::uint64_t offset);

  // These need lock_.
  void make_way(std::uint64_t new_end) noexcept;
  void hand_over_until(std::uint64_t offset) noexcept;
  void write(Persister& out, std::string_view bytes) noexcept;
  void read_ahead(std::uint64_t from) const noexcept;
  void restart_at(std::uint64_t offset) noexcept;
  void wake_readers() noexcept;

  const Medium& medium_;
  const char* const base_;
  const SlotMap& map_;
  Relaxed<bool> records_;
  Relaxed<bool> follows_;
  Relaxed<ChunkId> chunk_count_;
  Relaxed<std::uint64_t> capacity_;
  std::vector<Offset> chunks_;
  unsigned chunk_shift_ = 0;
  std::uint64_t block_bytes_ = 0;
  std::uint64_t first_block_ = 0;  // its position in the chunks
  std::uint64_t salt_ = 0;
  std::uint64_t unverified_end_ = 0;  // the blocks before it were written by an earlier run

  alignas(kCacheLine) SpinLock lock_;  // guards the rest, from an append until its commit
  std::atomic<std::uint64_t> end_{0};
  Relaxed<std::uint64_t> start_;
  std::uint64_t written_ = 0;   // the end, with the bytes that are being committed
  std::uint64_t write_at_ = 0;  // where in the ring that is
  Db selected_ = kAnyDb;
  Relaxed<Db> relayed_db_;
  bool any_asleep_ = false;
  std::vector<BacklogReader*> readers_;
};

}  // namespace dewar::storage
