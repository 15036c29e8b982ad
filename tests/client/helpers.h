#pragma once

#include <functional>
#include <string>

#include "dewar/client.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::client {

using test::eventually;
using test::Has;
using test::TempDir;
using test::TestServer;
using test::Words;

inline Options options_for(int port) {
  return {.port = static_cast<std::uint16_t>(port), .timeout = test::kPatience};
}

// A built example's command line, aimed at the server.
Words example_argv(const std::string& name, const TestServer& server, const Words& arguments);

std::string seeded_bytes(std::size_t size, unsigned seed);

// Runs `work` in a child process, and lets its first thread make `calls` system calls that change a
// file, send or exit. The child gets SIGKILL just before the next such call. Returns true if it
// finished first. Counting `calls` up from zero visits every point at which a crash can make a
// difference.
bool finishes_within(int calls, const std::function<void()>& work);

// Runs `work` in a child process that may not write past `bytes` in any file, and returns what
// `work` returned.
bool with_file_size_limit(std::size_t bytes, const std::function<bool()>& work);

// Returns once every thread of the process has stopped. SIGCONT resumes it.
void freeze(pid_t pid);

}  // namespace dewar::client
