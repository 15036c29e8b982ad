#include "server/clients/stored_request.h"

#include <utility>

namespace dewar::server {

StoredRequest::StoredRequest(const Command& command, Args args) : command_(&command) {
  std::size_t total = 0;
  for (const std::string_view arg : args) total += arg.size();
  const char* const start = bytes_.room(total);
  args_.reserve(args.size());
  for (const std::string_view arg : args) {
    args_.emplace_back(start + bytes_.size(), arg.size());
    bytes_.append(arg);
  }
}

std::size_t StoredRequest::footprint(Args args) {
  std::size_t total = sizeof(StoredRequest);
  for (const std::string_view arg : args) total += sizeof(Args::value_type) + arg.size();
  return total;
}

void MultiQueue::add(const Command& command, std::uint32_t flags, Args args) {
  requests_.emplace_back(command, args);
  flags_ |= flags;
  size_ += 1;
  bytes_ += StoredRequest::footprint(args);
}

std::vector<StoredRequest> MultiQueue::take() noexcept {
  bytes_ = 0;
  return std::exchange(requests_, {});
}

void MultiQueue::clear() noexcept {
  take();
  flags_ = 0;
  aborted_ = false;
  size_ = 0;
}

}  // namespace dewar::server
