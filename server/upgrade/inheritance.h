// The new program's side of an upgrade in place: what the previous one has left it.
//
// Until accept(), all that was inherited stays as it was. So if start-up fails, the previous
// program can be executed again, and takes over from itself.
#pragma once

#include <optional>

#include "server/upgrade/handover.h"

namespace dewar::server {

class Server;

class Inheritance {
 public:
  // The descriptors that the environment names for the next program.
  struct Files {
    int state = -1;
    int previous_program = -1;
  };

  // Prepares the environment for execve().
  [[nodiscard]] static Files leave(int state);
  // Executes the previous program, and tells it why. It returns only if that fails.
  static void go_back(Files files, char** argv, const std::string& why);

  // Returns nothing after an ordinary start. Call it before there is a second thread. If the state
  // cannot be read, it goes back or throws.
  [[nodiscard]] static std::optional<Inheritance> find(char** argv);

  [[nodiscard]] const Handover& handover() const { return handover_; }
  // Returns duplicates. Throws std::system_error.
  [[nodiscard]] std::vector<ListeningSocket> listeners(bool for_metrics) const;

  // For a start-up that has failed. It returns if there is no way back.
  void give_up(const std::string& why) const;
  // Gives the server its scripts, reports the upgrade, and returns the clients for serve().
  [[nodiscard]] CarriedClients accept(Server& server);

 private:
  Inheritance(char** argv, Files files) : argv_(argv), files_(files) {}

  char** argv_;
  Files files_;
  std::optional<std::string> failure_;  // of the new program, if this is the previous one again
  Handover handover_;
  bool accepted_ = false;
};

}  // namespace dewar::server
