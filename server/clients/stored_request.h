// Requests that outlive the buffer that they came in: those of MULTI, and of blocked clients.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/buffer.h"
#include "server/base/args.h"
#include "storage/base/relaxed.h"

namespace dewar::server {

// A row of the command table. This layer only carries pointers to it.
struct Command;

class StoredRequest {
 public:
  StoredRequest(const Command& command, Args args);

  [[nodiscard]] const Command& command() const { return *command_; }
  [[nodiscard]] Args args() const { return args_; }
  // The bytes that storing this request would take.
  [[nodiscard]] static std::size_t footprint(Args args);

 private:
  const Command* command_;
  proto::Buffer bytes_;
  std::vector<std::string_view> args_;
};

// The requests that a client has queued since MULTI. Other threads may call size() and bytes().
class MultiQueue {
 public:
  // `flags` are the command's. If this throws, the queue is unchanged.
  void add(const Command& command, std::uint32_t flags, Args args);
  // Records that a request was refused, so that EXEC runs nothing.
  void abort() noexcept { aborted_ = true; }
  // Removes the requests and returns them. flags() and aborted() stay as they are.
  std::vector<StoredRequest> take() noexcept;
  void clear() noexcept;

  [[nodiscard]] std::span<const StoredRequest> requests() const { return requests_; }
  // The union of the queued commands' flags.
  [[nodiscard]] std::uint32_t flags() const { return flags_; }
  [[nodiscard]] bool aborted() const { return aborted_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::vector<StoredRequest> requests_;
  std::uint32_t flags_ = 0;
  bool aborted_ = false;
  Relaxed<std::size_t> size_;
  Relaxed<std::size_t> bytes_;
};

}  // namespace dewar::server
