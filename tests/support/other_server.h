// A real Redis or Valkey on a loopback port, to compare with.
#pragma once

#include <cstdlib>
#include <stdexcept>

#include "tests/support/server.h"

namespace dewar::test {

class OtherServer {
 public:
  explicit OtherServer(const std::string& program, const Words& flags = {})
      : process_(argv(program, flags)) {
    if (!eventually([&] { return port_.accepts_connections() || !process_.running(); }) ||
        !process_.running()) {
      throw std::runtime_error(program + " did not start: " + process_.output());
    }
  }
  [[nodiscard]] int port() const { return port_.number(); }

 private:
  [[nodiscard]] Words argv(const std::string& program, const Words& flags) const {
    Words words{program,  "--bind", "127.0.0.1", "--port",   port_.text(),
                "--save", "",       "--dir",     dir_.path()};
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }

  TempDir dir_;
  ReservedPort port_;
  Process process_;
};

// DEWAR_TEST_OTHER_SERVERS adds programs, such as other versions, with a space between each.
inline Words other_server_programs() {
  const char* more = std::getenv("DEWAR_TEST_OTHER_SERVERS");
  return split_words("redis-server" + (more == nullptr ? "" : " " + std::string(more)));
}

}  // namespace dewar::test
