#include "example.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace dewar::client::example {
namespace {

void print_usage(const Program& program) {
  std::printf(
      "Usage: %s [OPTIONS] [--] %s\n%s\n\n"
      "  --host HOST        the server's name or address (127.0.0.1)\n"
      "  --port PORT        its port (6379)\n"
      "  --unixsocket PATH  its Unix socket, instead\n"
      "  %-18s %s\n\n"
      "A password is taken from DEWAR_PASSWORD.\n",
      program.name, program.operands, program.summary, program.flag, program.flag_summary);
}

std::uint16_t parse_port(std::string_view text) {
  std::uint16_t port = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, port).ptr != end || port == 0) {
    throw std::invalid_argument("--port must be a number from 1 to 65535");
  }
  return port;
}

// Returns nothing if --help was given.
std::optional<Arguments> parse(const Program& program, std::span<char*> words) {
  Arguments arguments;
  if (const char* password = std::getenv("DEWAR_PASSWORD")) arguments.server.password = password;
  bool options_ended = false;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string word = words[i];
    const std::string name = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (name != word) return word.substr(name.size() + 1);
      if (++i == words.size()) throw std::invalid_argument(name + " needs a value");
      return words[i];
    };
    if (options_ended || !word.starts_with("--")) {
      arguments.operands.push_back(word);
    } else if (word == "--") {
      options_ended = true;
    } else if (word == "--help") {
      return std::nullopt;
    } else if (word == program.flag) {
      arguments.flag = true;
    } else if (name == "--host") {
      arguments.server.host = value();
    } else if (name == "--port") {
      arguments.server.port = parse_port(value());
    } else if (name == "--unixsocket") {
      arguments.server.unix_socket = value();
    } else {
      throw std::invalid_argument("unknown option " + name);
    }
  }
  const std::string names = program.operands;
  if (std::ssize(arguments.operands) != std::count(names.begin(), names.end(), ' ') + 1) {
    throw std::invalid_argument("expected " + names);
  }
  return arguments;
}

}  // namespace

int main(const Program& program, int argc, char** argv) {
  std::optional<Arguments> arguments;
  try {
    arguments = parse(program, {argv, static_cast<std::size_t>(argc)});
    if (arguments) return program.run(*arguments);
    print_usage(program);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s%s\n", program.name, error.what(), arguments ? "" : "; see --help");
    return arguments ? 1 : 2;
  }
}

void print(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "cannot write the output");
    }
  }
}

}  // namespace dewar::client::example
