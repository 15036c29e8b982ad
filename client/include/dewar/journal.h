// A log file whose appends cost a round trip to Dewar instead of a sync.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "dewar/client.h"

namespace dewar::client {

// The worst failure that an acknowledged write survives. Each level includes the one before.
enum class Survives : std::uint8_t { Nothing, Kill, PowerLoss };

struct JournalOptions {
  // Names the journal in Dewar; by default, the file's absolute path. Machines that share a server
  // and use the same path must each set their own.
  std::string name{};
  // The file is written and synced when this much is waiting, and at least this often.
  std::size_t batch_bytes = std::size_t{1} << 20;
  std::chrono::milliseconds batch_interval{200};
  // How long append() polls for its reply before sleeping. See Options::spin.
  std::chrono::microseconds spin{100};
};

// The file is plain text, with one record on each line. If the writer or the server is killed,
// opening a Journal on the file again leaves it with every acknowledged record, once and in order.
// Any number of threads may share a Journal; a file has one Journal at a time.
class Journal {
 public:
  static constexpr std::size_t kMaxRecordBytes = std::size_t{64} << 10;

  struct Stats {
    std::uint64_t recovered = 0;  // records that were in Dewar but missing from the file
    std::uint64_t appended = 0;
    std::uint64_t direct = 0;  // appends that waited for the file, as Dewar could not take them
    std::uint64_t batches = 0;
  };

  // Creates the file, or completes it from Dewar. Throws Error if the server may evict records.
  Journal(const Options& server, const std::string& path, const JournalOptions& options = {});
  // Drains what is waiting. Call flush() first to learn of a failure.
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  // The record is acknowledged when this returns. It must hold no newline. While the server is
  // unreachable or full, each record is synced to the file instead. After a write or a sync of the
  // file has failed, every call throws.
  void append(std::string_view record);

  // Returns when the file has every acknowledged record and is synced.
  void flush();

  // Returns what the server last reported, or Survives::Nothing if its INFO does not say.
  [[nodiscard]] Survives survives() const;
  [[nodiscard]] Stats stats() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace dewar::client
