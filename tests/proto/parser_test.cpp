#include "proto/parser.h"

#include <random>

#include "tests/support/catch.h"

namespace dewar::proto {
namespace {

using namespace std::string_literals;

// Feeds the stream in pieces, each time from a new address, and shows the requests as "[a|b]".
std::string parse_in_pieces(std::string_view stream, std::size_t piece, const ParseLimits& limits) {
  Parser parser;
  Progress progress;
  std::string pending;
  std::string shown;
  for (std::size_t at = 0; at < stream.size(); at += piece) {
    pending = std::string(pending).append(stream.substr(at, piece));
    for (;;) {
      std::vector<std::string_view> args;
      const Parse result = parser.parse(pending, limits, progress, args);
      if (result == Parse::Error) return shown.append(parser.error());
      if (result == Parse::Incomplete) break;
      for (std::size_t i = 0; i < args.size(); ++i)
        shown.append(i == 0 ? "[" : "|").append(args[i]);
      if (!args.empty()) shown += ']';
      pending.erase(0, parser.consumed());
    }
  }
  return pending.empty() ? shown : shown + "...";
}

struct ParserCase {
  std::string stream;
  std::string parsed;
};

void check_every_split(std::initializer_list<ParserCase> cases, const ParseLimits& limits = {}) {
  for (const ParserCase& test : cases) {
    for (const std::size_t piece : {1, 2, 3, 7, 1000, 1 << 20}) {
      if (test.stream.size() / piece > 2000) continue;
      CAPTURE(test.stream.substr(0, 60), piece);
      CHECK(parse_in_pieces(test.stream, piece, limits) == test.parsed);
    }
  }
}

std::string protocol_error(const char* why) { return "ERR Protocol error: "s + why; }

TEST_CASE("arrays of bulk strings parse the same wherever they are split") {
  check_every_split({
      {"*1\r\n$4\r\nPING\r\n", "[PING]"},
      {"*3\r\n$3\r\nSET\r\n$0\r\n\r\n$5\r\n\r\n\0*$\r\n"s, "[SET||\r\n\0*$]"s},
      {"*1\r\n$1\r\na\r\n*2\r\n$1\r\nb\r\n$1\r\nc\r\n", "[a][b|c]"},
      {"*0\r\n*-1\r\n*-10\r\n*1\r\n$1\r\na\r\n", "[a]"},
      {"*2\r\n$1\r\na\r\n", "..."},
      {"*1\r\n$1\r\na\r", "..."},
      {"*16777216\r\n$536870912\r\nab", "..."},
  });
}

TEST_CASE("inline commands are split at spaces and unquoted") {
  check_every_split({
      {"PING\r\nPING\n", "[PING][PING]"},
      {"\r\n\n  \t \r\n", ""},
      {"  set \t a   b \r\n", "[set|a|b]"},
      {"set \"a b\" 'c d' \"\"\n", "[set|a b|c d|]"},
      {"e \"\\x41\\n\\t\\\"\\\\\\q\\xZ1\"\n", "[e|A\n\t\"\\qxZ1]"},
      {"e 'it\\'s \\n'\n", "[e|it's \\n]"},
      {"e a\"b c\" d\n*1\r\n$1\r\nz\r\n", "[e|ab c|d][z]"},
      {"e \"open\n", protocol_error("unbalanced quotes in request")},
      {"e \"a\"b\n", protocol_error("unbalanced quotes in request")},
      {"e 'a\\\n", protocol_error("unbalanced quotes in request")},
  });
}

TEST_CASE("a malformed request gets Redis's error, after the requests before it") {
  const std::string endless(70000, '1');
  check_every_split({
      {"PING\n*x\r\n", "[PING]" + protocol_error("invalid multibulk length")},
      {"*\r\n", protocol_error("invalid multibulk length")},
      {"*01\r\n", protocol_error("invalid multibulk length")},
      {"*3000000000\r\n", protocol_error("invalid multibulk length")},
      {"*1\r\nfoo\r\n", protocol_error("expected '$', got 'f'")},
      {"*1\r\n:1\r\n", protocol_error("expected '$', got ':'")},
      {"*1\r\n$-1\r\n", protocol_error("invalid bulk length")},
      {"*1\r\n$+1\r\n", protocol_error("invalid bulk length")},
      {"*1\r\n$536870913\r\n", protocol_error("invalid bulk length")},
      {"*1\r\n$99999999999999999999\r\n", protocol_error("invalid bulk length")},
      {endless, protocol_error("too big inline request")},
      {"*" + endless, protocol_error("too big mbulk count string")},
      {"*1\r\n$" + endless, protocol_error("too big bulk count string")},
  });
}

TEST_CASE("each parser limit admits its own value and refuses the next") {
  check_every_split({{"*2\r\n$3\r\nabc\r\n$0\r\n\r\n", "[abc|]"},
                     {"*3\r\n", protocol_error("invalid multibulk length")},
                     {"*1\r\n$4\r\n", protocol_error("invalid bulk length")},
                     {"12345678\n", "[12345678]"},
                     {"123456789\n", protocol_error("too big inline request")},
                     {"a b c\n", protocol_error("too many arguments in inline request")}},
                    {.arguments = 2, .bulk_bytes = 3, .line_bytes = 8});
  check_every_split({{"*10\r\n$16384\r\n", "..."},
                     {"*11\r\n", protocol_error("unauthenticated multibulk length")},
                     {"*1\r\n$16385\r\n", protocol_error("unauthenticated bulk length")}},
                    {.authenticated = false});
}

TEST_CASE("an unfinished request holds no arguments and is not checked twice") {
  Parser parser;
  Progress progress;
  std::vector<std::string_view> args;
  std::string input = "*1000000\r\n$1\r\na\r\n$500000000\r\nab";
  REQUIRE(parser.parse(input, {}, progress, args) == Parse::Incomplete);
  CHECK(args.empty());
  CHECK(args.capacity() < 4);
  // This byte has been checked already, and would be an error if the parser read it again.
  input[10] = '!';
  CHECK(parser.parse(input + "c", {}, progress, args) == Parse::Incomplete);
}

TEST_CASE("random binary pipelines come out as they went in") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string stream;
    std::string expected;
    for (unsigned requests = 1 + random() % 5; requests > 0; --requests) {
      const unsigned count = 1 + random() % 12;
      stream += "*" + std::to_string(count) + "\r\n";
      for (unsigned i = 0; i < count; ++i) {
        std::string arg(random() % 130, '\0');
        for (char& c : arg) c = "\r\n$*0\0a\xff"[random() % 8];
        stream += "$" + std::to_string(arg.size()) + "\r\n" + arg + "\r\n";
        expected.append(i == 0 ? "[" : "|").append(arg);
      }
      expected += ']';
    }
    REQUIRE(parse_in_pieces(stream, 1 + random() % 200, {}) == expected);
  }
}

}  // namespace
}  // namespace dewar::proto
