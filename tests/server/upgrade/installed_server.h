#pragma once

#include <filesystem>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {

// A server that runs from a symbolic link of its own, so that a test can install another program.
class InstalledServer : public TestServer {
 public:
  InstalledServer(std::initializer_list<std::string> flags = {}) : TestServer(NotStarted{}, flags) {
    link_to(build_path("dewar-server"));
    set_program(program());
    start();
  }

  [[nodiscard]] std::string program() const { return bin_.file("dewar-server"); }

  void link_to(const std::string& target) const {
    std::filesystem::remove(program());
    std::filesystem::create_symlink(target, program());
  }

  // In the script, $REAL is the real program.
  void install_script(const std::string& body) const {
    std::filesystem::remove(program());
    write_file(program(), "#!/bin/sh\nREAL='" + build_path("dewar-server") + "'\n" + body + "\n");
    std::filesystem::permissions(program(), std::filesystem::perms::owner_all);
  }

  // Sends SIGUSR2, and returns the line of the log that tells how that ended.
  std::string upgrade() {
    const std::size_t from = log().size();
    ::kill(pid(), SIGUSR2);
    std::string line;
    const bool ended = eventually([&] {
      const std::string text = log();
      const std::size_t at =
          std::min(text.find("Upgraded in place", from), text.find("Not upgraded", from));
      if (at != std::string::npos) line = text.substr(at, text.find('\n', at) - at);
      return !line.empty() || !running();
    });
    return ended && !line.empty() ? line : log();
  }

 private:
  TempDir bin_;
};

inline auto Upgraded() { return StartsWith("Upgraded in place"); }

}  // namespace dewar::test
