#include "server/base/text.h"

#include "tests/support/catch.h"

namespace dewar::test {
namespace {

using server::glob_match;

TEST_CASE("glob patterns match as in Redis") {
  const struct {
    const char* pattern;
    const char* text;
    bool matches;
  } cases[] = {
      {"h?llo", "hello", true}, {"h?llo", "hllo", false}, {"h*o", "ho", true},
      {"*a*b", "xaxbxb", true}, {"*a*b", "xaxbx", false}, {"a**", "a", true},
      {"[ae]x", "ex", true},    {"[^e]x", "ex", false},   {"[c-a]", "b", true},
      {"[\\]]", "]", true},     {"[]", "]", false},       {"[ab", "b", true},
      {"\\*", "*", true},       {"\\*", "a", false},      {"a\\", "a\\", true},
      {"", "a", false},         {"A", "a", false},
  };
  for (const auto& test : cases) {
    CAPTURE(test.pattern, test.text);
    CHECK(glob_match(test.pattern, test.text) == test.matches);
  }
  CHECK(glob_match("[A-C]x", "bX", true));
}

TEST_CASE("a glob pattern with many stars does not take exponential time") {
  std::string pattern;
  for (int i = 0; i < 500; ++i) pattern += "a*";
  CHECK_FALSE(glob_match(pattern + "b", std::string(2000, 'a')));
}

}  // namespace
}  // namespace dewar::test
