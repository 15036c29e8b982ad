#include "server/dispatch/errors.h"

#include <fmt/core.h>

namespace dewar::server {

std::string_view errors::describe(storage::Status status) {
  switch (status) {
    case storage::Status::Ok: return {};
    case storage::Status::NoRoom: return kOutOfMemory;
    case storage::Status::TooLarge: return "OOM the data is larger than the pool can hold";
    case storage::Status::KeyTooLong: return "ERR key exceeds maximum allowed size (60 KiB)";
    case storage::Status::StringTooLong:
      return "ERR string exceeds maximum allowed size (proto-max-bulk-len)";
    case storage::Status::Damaged:
      return "ERR the key was damaged in the pool and has been dropped";
    case storage::Status::SyncFailed: break;
  }
  return "MISCONF the pool could not be synced to its medium";
}

void write_exec_abort(proto::Writer& reply, std::string_view cause) {
  char text[kReservedReplyBytes];
  const auto written =
      fmt::format_to_n(text, sizeof text, "EXECABORT Transaction discarded because of: {}", cause);
  reply.error({text, written.out});
}

}  // namespace dewar::server
