#include "server/dispatch/errors.h"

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
    case storage::Status::NotInMemory: return "TRYAGAIN the data is being read from the disk";
    case storage::Status::SyncFailed: break;
  }
  return "MISCONF the pool could not be synced to its medium";
}

void write_exec_abort(proto::Writer& reply, std::string_view cause) {
  constexpr std::string_view kPrefix = "EXECABORT Transaction discarded because of: ";
  char text[kReservedReplyBytes];
  std::size_t size = kPrefix.copy(text, sizeof text);
  size += cause.copy(text + size, sizeof text - size);
  reply.error({text, size});
}

}  // namespace dewar::server
