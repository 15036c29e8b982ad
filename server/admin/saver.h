// Syncs the whole pool, and writes dbfilename if that is set, for SAVE and BGSAVE. It has a thread
// of its own, since that can take seconds.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace dewar::server {

class LatencyMonitor;
class Server;
struct Waiter;

class Saver {
 public:
  // Syncs are numbered from 1.
  struct Status {
    std::uint64_t requested = 0;
    std::uint64_t finished = 0;
    bool last_ok = true;
    std::int64_t last_seconds = -1;   // how long the last one took
    std::int64_t last_save_time = 0;  // of the last that succeeded, or of the start
    std::uint64_t changes_saved = 0;  // ServerStats::changes when that sync began

    [[nodiscard]] bool busy() const { return requested > finished; }
  };

  Saver(Server& server, LatencyMonitor& latency);
  // Waits for a sync that has begun.
  ~Saver();

  // Asks for a sync that begins after this call. The waiter, if any, is answered when it ends.
  // Requests that arrive together share one sync.
  void request(std::shared_ptr<Waiter> waiter = nullptr);
  [[nodiscard]] Status status() const;

 private:
  void run();
  [[nodiscard]] Status sync(Status before, std::string& error);

  Server& server_;
  LatencyMonitor& latency_;
  mutable std::mutex mutex_;  // guards the four fields below
  Status status_;
  std::uint64_t begun_ = 0;
  std::vector<std::shared_ptr<Waiter>> waiters_;  // for the next sync
  bool stopping_ = false;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace dewar::server
