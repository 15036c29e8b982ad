// Where a pool's redo log is, and what it holds. Any bytes are safe to read.
#pragma once

#include <optional>
#include <vector>

#include "storage/base/visitor.h"
#include "storage/pool/persister.h"

namespace dewar::storage {

// A position counts the bytes that the log has ever held, so no two entries have the same one.
struct LogRing {
  Offset at{};
  std::uint64_t bytes = 0;
  Word salt = 0;
  std::uint64_t start = 0;  // all before it is durable in the pool
  std::uint64_t done = 0;   // all before it is durable in the log, and visible in the pool

  // The log that the header names, if it does, and if the file holds all of it.
  static std::optional<LogRing> of(const Medium& medium, const Superblock& super,
                                   std::uint64_t pool_bytes);
  static constexpr Offset after(std::uint64_t pool_bytes) {
    return Offset{round_up(pool_bytes, kPageBytes)};
  }

  [[nodiscard]] Offset offset(std::uint64_t position) const { return at + position % bytes; }
  [[nodiscard]] std::uint64_t left_in_lap(std::uint64_t position) const {
    return bytes - position % bytes;
  }
  // Where the entry that follows the one at `position` begins.
  [[nodiscard]] std::uint64_t next(std::uint64_t position, LogEntry entry) const {
    return position + (entry.kind() == LogEntry::Kind::NextLap ? left_in_lap(position)
                                                               : LogEntry::room_for(entry.bytes()));
  }
  [[nodiscard]] Word checksum(std::uint64_t position, Word what, std::string_view payload) const;

  // Returns the room that the entry takes. `place` is its target, or its count of unsynced bytes.
  std::uint64_t write_entry(Persister& out, std::uint64_t position, LogEntry::Kind kind,
                            std::uint64_t place, std::span<const std::string_view> payload) const;
  // Visits the stores of the entries between two positions, which must be known to be whole.
  using StoreVisitor = Visitor<void(Offset at, std::string_view bytes, std::uint64_t position)>;
  void for_each_store(const Medium& medium, std::uint64_t from, std::uint64_t to,
                      StoreVisitor visit) const;

  struct Condition {
    std::uint64_t end = 0;  // the position after the last entry that counts
    bool damaged = false;   // it once went on from there, durably, or it cannot be read
    bool ragged = false;    // parts of later entries remain, and might count again if it went on
  };
  [[nodiscard]] Condition examine(const Medium& medium) const;
  // Makes the changes of its entries up to `end`, less any to a quarantined chunk.
  void redo(const Medium& medium, Persister& out, std::uint64_t end, const Geometry& geometry,
            const std::vector<bool>& quarantined) const;
};

// Durably moves the log's start, once the pool has been synced with all the entries before it.
void move_log_start(Persister& header, std::uint64_t position);

}  // namespace dewar::storage
