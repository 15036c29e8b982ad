// Reads a pool's header, and judges it. Nothing here writes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/pool/log_ring.h"

namespace dewar::storage {

[[noreturn]] void refuse(const Medium& medium, const std::string& cause);

// The pool is Dewar's and shows no sign of a newer format, but it cannot be opened.
class DamagedPool : public OpenError {
 public:
  DamagedPool(const Medium& medium, const std::string& what_is_wrong, std::uint64_t own_size);

  std::string finding;
  std::uint64_t size;  // what it was, or zero if that is unknown
};

std::uint64_t superblock_checksum(const Superblock& super);

// The first copy that is intact.
std::optional<Word> read_state(const char* base, State state);
void write_state(Persister& out, State state, Word value);
void write_status(Persister& out, PoolStatus status);

// Whether formatting would destroy nothing: it is all zeros, or a format of ours that was cut
// short.
bool is_blank(const Medium& medium);

struct Header {
  enum class Log : bool { Skip, Read };

  // Throws OpenError for anything but a whole pool in a format that this release knows.
  explicit Header(const Medium& medium, Log reading = Log::Read,
                  Word known_features = kKnownFeatures);

  // Why the keys must not be served; empty if they may be.
  [[nodiscard]] std::string distrust(const Medium& medium) const;

  // The same, for a pool that may have been out of service for `most` milliseconds.
  [[nodiscard]] static std::string excess_downtime(const Medium& medium, const Clock& clock,
                                                   Millis most);

  [[nodiscard]] static bool same_boot(const Medium& medium);

  Superblock super{};
  std::optional<Offset> damaged_superblock;
  std::uint64_t size = 0;
  Word features = 0;
  std::optional<PoolStatus> status;
  std::optional<LogRing> log;        // if the last run had one, and did not stop cleanly
  LogRing::Condition log_condition;  // also damaged if that log is missing
};

// For each chunk: whether it, or the table that describes it, lies in a poisoned range.
std::vector<bool> quarantined_chunks(const char* base, const Geometry& geometry);

}  // namespace dewar::storage
