// Where a pool's redo log is, and what it holds. Any bytes are safe to read.
#pragma once

#include <optional>
#include <vector>

#include "storage/persister.h"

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
  [[nodiscard]] Word checksum(std::uint64_t position, Word what, std::string_view payload) const;

  // The position after the last whole entry.
  [[nodiscard]] std::uint64_t end(const Medium& medium, std::uint64_t from) const;
  // Makes the changes of the entries from there on, less any to a quarantined chunk. Returns end().
  std::uint64_t redo(const Medium& medium, Persister& out, std::uint64_t from,
                     const Geometry& geometry, const std::vector<bool>& quarantined) const;
};

}  // namespace dewar::storage
