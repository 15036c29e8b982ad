// The payloads of DUMP and RESTORE: one value as Redis serialises it, then a format version and a
// CRC-64. This folder knows no pool and no RESP.
//
//   | type, 1 byte | value | version, 2 bytes | CRC-64 of all that precedes it, 8 bytes |
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/rdb/format.h"

namespace dewar::storage {
class Stream;
}

namespace dewar::server::rdb {

enum class Kind : std::uint8_t { String, List, Set, SortedSet, Hash, Stream };

// Redis and Valkey serialise a hash whose fields have deadlines differently, and neither reads the
// other's form.
enum class Dialect : std::uint8_t { Redis, Valkey };

// Writes the plain encodings, which every Redis since 5.0 and every Valkey reads, wherever there is
// one.
class Encoder {
 public:
  // `count` is the number of elements, members or fields. A string has none. For a stream,
  // see stream.h.
  explicit Encoder(Kind kind, std::uint64_t count = 0);

  // A string, an element or a member; or a field, then its value.
  void text(std::string_view bytes);
  // Follows each member of a sorted set.
  void score(double value);
  [[nodiscard]] std::string finish() &&;

  // For Redis 7.4 and later, or Valkey 9 and later. `earliest` is the least of the deadlines.
  [[nodiscard]] static Encoder hash_with_deadlines(Dialect dialect, std::uint64_t count,
                                                   std::int64_t earliest);
  // Each field of such a hash. A deadline is in Unix milliseconds, or zero for none.
  void field(std::string_view name, std::string_view value, std::int64_t deadline);

  // The whole payload of FUNCTION DUMP.
  [[nodiscard]] static std::string libraries(std::span<const std::string_view> sources);

 private:
  Encoder() = default;
  void length(std::uint64_t value);

  std::string out_;
  std::uint16_t version_ = kWrittenVersion;
  std::int64_t earliest_ = 0;
};

// Appends the version and the checksum to a type byte and a value.
void seal(std::string& body, std::uint16_t version);

// Receives a value as it is decoded. The views are valid only during each call.
class Sink {
 public:
  struct Entry {
    std::string_view text{};    // the string, element, member or field
    std::string_view value{};   // of a hash field
    double score = 0;           // of a sorted-set member; never NaN
    std::int64_t deadline = 0;  // of a hash field, in Unix milliseconds; zero for none
  };

  virtual ~Sink() = default;
  // Called once, before any entry.
  virtual void begin(Kind kind) = 0;
  // Returning false refuses the entry as a duplicate.
  virtual bool add(const Entry& entry) = 0;
  // After begin(Kind::Stream), the stream to fill, which is asked for before each change. If there
  // is none, the payload is only checked, and add() gets each field with its value.
  virtual storage::Stream* stream() { return nullptr; }
};

enum class Outcome : std::uint8_t {
  Ok,           // the sink got at least one entry, or a stream
  BadChecksum,  // or too short to have one
  Malformed,
  UnknownType,  // a module's value, or something newer
  TooLarge,
};

// Safe on any bytes. A small payload can unpack to a huge value, so decoding stops once the
// entries, each counted as its bytes plus kEntryCost, pass `max_bytes`. Unless the outcome is Ok,
// what the sink has received must be thrown away.
inline constexpr std::uint64_t kEntryCost = 2;
[[nodiscard]] Outcome decode(std::string_view payload, std::uint64_t max_bytes, Sink& sink);
// The same for a value alone, which in a file may be followed by more.
[[nodiscard]] Outcome decode_value(ByteReader& in, Encoding encoding, std::uint64_t version,
                                   std::uint64_t max_bytes, Sink& sink);
// The same for FUNCTION DUMP's payload: a list of the libraries' sources, which may be empty.
[[nodiscard]] Outcome decode_libraries(std::string_view payload, std::uint64_t max_bytes,
                                       Sink& sink);

}  // namespace dewar::server::rdb
