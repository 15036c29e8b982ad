// The old program's side of an upgrade in place. In order:
//
//   1. While serving, it runs the new program once, to ask whether that could take over.
//   2. It syncs the pool, so that closing it will have little left to write.
//   3. It holds the workers between two turns. Up to here, any failure leaves it serving.
//   4. It stops, closes the pool cleanly, and executes the new program. That inherits the sockets,
//      and a file in memory with the rest (handover.h).
#pragma once

#include "server/admin/http.h"
#include "server/upgrade/handover.h"

namespace dewar::server {

// With this argument, the program reads a handover from its standard input, and prints a line that
// ends in kCanTakeOver or says why not.
inline constexpr const char* kCheckUpgradeFlag = "--check-upgrade";
inline constexpr std::string_view kCanTakeOver = " can take over.";

class Upgrader {
 public:
  // `argv` is passed on, so that `ps` shows the same. The next program does not read it.
  Upgrader(std::string program, char** argv) : program_(std::move(program)), argv_(argv) {}

  // Steps 1 to 3. It calls Server::stop_for_upgrade(), or logs why not.
  void begin(Server& server, const std::function<bool()>& cancelled) noexcept;

  // These two are step 4. Call the first once serve() has returned, and the second once the pool is
  // closed. If the new program cannot be executed, this one is.
  void gather(Server& server, const Listeners& listeners, const MetricsEndpoint& endpoint,
              CarriedClients clients);
  [[noreturn]] void execute();
  [[nodiscard]] bool gathered() const { return static_cast<bool>(state_); }

 private:
  [[nodiscard]] Handover describe(Server& server) const;
  void check_program(Server& server, const std::function<bool()>& cancelled);
  void stop_workers(Server& server, const std::function<bool()>& cancelled);

  const std::string program_;
  char** const argv_;
  std::string checked_identity_;
  std::int64_t paused_at_ = 0;
  Descriptor state_;
  std::vector<int> sockets_;
};

// Logs that the old program goes on serving, and tells the service manager.
void report_refused_upgrade(Server& server, std::string_view program, std::string_view why);

}  // namespace dewar::server
