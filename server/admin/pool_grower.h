// Grows the pool for CONFIG SET on a thread of its own, since reserving its room can take seconds.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

namespace dewar::server {

class Server;
struct Waiter;

class PoolGrower {
 public:
  explicit PoolGrower(Server& server) : server_(server) {}

  // Once the pool has grown, `finish` does the rest of the command. It returns an error, or
  // nothing. The waiter is answered in every case, unless this throws.
  void request(std::uint64_t size, const std::shared_ptr<Waiter>& waiter,
               std::function<std::string()> finish);

 private:
  // Returns why it failed, or nothing.
  std::string grow(std::uint64_t size);
  void answer(Waiter& waiter, std::string_view error) noexcept;

  Server& server_;
  std::atomic<bool> busy_{false};
  std::mutex mutex_;  // guards the thread
  std::jthread thread_;
};

}  // namespace dewar::server
