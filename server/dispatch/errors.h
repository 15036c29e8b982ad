// The error replies that several commands share, and what keeps room for an error.
#pragma once

#include <new>
#include <string_view>

#include "proto/writer.h"
#include "storage/base/basics.h"

namespace dewar::server {

namespace errors {
inline constexpr std::string_view kSyntax = "ERR syntax error";
inline constexpr std::string_view kWrongType =
    "WRONGTYPE Operation against a key holding the wrong kind of value";
inline constexpr std::string_view kNotInteger = "ERR value is not an integer or out of range";
inline constexpr std::string_view kNotPositive = "ERR value is out of range, must be positive";
inline constexpr std::string_view kNotFloat = "ERR value is not a valid float";
inline constexpr std::string_view kNoSuchKey = "ERR no such key";
inline constexpr std::string_view kBadDb = "ERR DB index is out of range";
inline constexpr std::string_view kOutOfMemory =
    "OOM command not allowed when used memory > 'maxmemory'.";
inline constexpr std::string_view kReadOnlyReplica =
    "READONLY You can't write against a read only replica.";
inline constexpr std::string_view kStale =
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.";
inline constexpr std::string_view kTooFewReplicas = "NOREPLICAS Not enough good replicas to write.";
inline constexpr std::string_view kAllocationFailed =
    "OOM the server could not allocate memory for this command";
inline constexpr std::string_view kReplyTooLarge =
    "ERR the reply is larger than client-output-buffer-limit";

// The reply for a transaction that failed, or nothing for Status::Ok.
[[nodiscard]] std::string_view describe(storage::Status status);
}  // namespace errors

// Runs `work`. Returns the error reply if it ran out of memory or of room for its reply.
template <class Work>
[[nodiscard]] std::string_view error_from(Work&& work) {
  try {
    work();
    return {};
  } catch (const proto::BufferFull&) {
    return errors::kReplyTooLarge;
  } catch (const std::bad_alloc&) {
    return errors::kAllocationFailed;
  }
}

// This much room is made before a command runs. So a short reply cannot fail after the command has
// changed something, and there is always room for the error that replaces a reply.
inline constexpr std::size_t kReservedReplyBytes = 512;

inline void reserve_reply(proto::Writer& reply) {
  const proto::Writer::Mark start = reply.mark();
  static_cast<void>(reply.bulk_space(kReservedReplyBytes));
  reply.truncate(start);
}

// Writes EXEC's reply for a transaction that is dropped. It fits in the reserved room.
void write_exec_abort(proto::Writer& reply, std::string_view cause);

}  // namespace dewar::server
