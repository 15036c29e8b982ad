#include "proto/writer.h"

#include <bit>
#include <cmath>
#include <random>

#include "proto/numbers.h"
#include "tests/support/catch.h"

namespace dewar::proto {
namespace {

std::string written(Version version, void (*write)(Writer&)) {
  Buffer buffer;
  Writer out(buffer, version);
  write(out);
  return std::string(buffer.view());
}

TEST_CASE("every reply type has its RESP2 and its RESP3 form") {
  const struct {
    void (*write)(Writer&);
    const char* resp2;
    const char* resp3;
  } cases[] = {
      {[](Writer& w) { w.integer(INT64_MIN); }, ":-9223372036854775808\r\n",
       ":-9223372036854775808\r\n"},
      {[](Writer& w) { w.bulk({}); }, "$0\r\n\r\n", "$0\r\n\r\n"},
      {[](Writer& w) { w.null(); }, "$-1\r\n", "_\r\n"},
      {[](Writer& w) { w.null_array(); }, "*-1\r\n", "_\r\n"},
      {[](Writer& w) { w.boolean(true); }, ":1\r\n", "#t\r\n"},
      {[](Writer& w) { w.real(1.5); }, "$3\r\n1.5\r\n", ",1.5\r\n"},
      {[](Writer& w) { w.big_number("12"); }, "$2\r\n12\r\n", "(12\r\n"},
      {[](Writer& w) { w.verbatim("hi"); }, "$2\r\nhi\r\n", "=6\r\ntxt:hi\r\n"},
      {[](Writer& w) { w.map(2); }, "*4\r\n", "%2\r\n"},
      {[](Writer& w) { w.set(2); }, "*2\r\n", "~2\r\n"},
      {[](Writer& w) { w.push(2); }, "*2\r\n", ">2\r\n"},
  };
  for (const auto& test : cases) {
    CHECK(written(Version::Resp2, test.write) == test.resp2);
    CHECK(written(Version::Resp3, test.write) == test.resp3);
  }
}

TEST_CASE("text in an error or a status cannot start another reply") {
  CHECK(written(Version::Resp2, [](Writer& w) {
          w.error("ERR a\r\n+OK");
          w.simple("b\nc");
        }) == "-ERR a  +OK\r\n+b c\r\n");
}

TEST_CASE("a length can be written after its elements, and a reply can be taken back") {
  CHECK(written(Version::Resp3, [](Writer& w) {
          w.ok();
          const auto outer = w.mark();
          w.integer(1);
          const auto inner = w.mark();
          w.bulk_space(1)[0] = 'x';
          w.set_at(inner, 1);
          w.map_at(outer, 1);
          const auto end = w.mark();
          w.bulk("unwanted");
          w.truncate(end);
        }) == "+OK\r\n%1\r\n:1\r\n~1\r\n$1\r\nx\r\n");
}

TEST_CASE("a buffer refuses to grow past its limit and keeps its contents") {
  Buffer buffer;
  buffer.set_limit(100);
  buffer.append(std::string(100, 'a'));
  CHECK_THROWS_AS(buffer.append("b"), BufferFull);
  CHECK_THROWS_AS(buffer.room(SIZE_MAX), BufferFull);
  CHECK(buffer.view() == std::string(100, 'a'));
}

TEST_CASE("only an integer's canonical spelling parses") {
  for (const std::int64_t value : {INT64_MIN, std::int64_t{-1}, std::int64_t{0}, INT64_MAX}) {
    CHECK(parse_integer(std::to_string(value)).value_or(7) == value);
  }
  for (const char* text : {"", "-", "-0", "+1", "01", "-01", " 1", "1 ", "1.0", "0x1",
                           "9223372036854775808", "-9223372036854775809"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_integer(text).has_value());
  }
}

TEST_CASE("floats parse as in Redis") {
  const std::pair<const char*, double> accepted[] = {
      {"1.5", 1.5}, {"+2", 2},          {".5", 0.5},         {"0x10", 16},
      {"0", 0},     {"5e-324", 5e-324}, {"-inf", -INFINITY}, {"Infinity", INFINITY}};
  for (const auto& test : accepted) CHECK(parse_double(test.first).value_or(7) == test.second);
  for (const char* text : {"", " 1", "1 ", "nan", "1e", "a", "1e99999", "1e-99999"}) {
    CAPTURE(text);
    CHECK_FALSE((parse_double(text) || parse_long_double(text)));
  }
}

TEST_CASE("floats are spelled as in Redis 7.2") {
  const std::pair<double, const char*> cases[] = {
      {0.0, "0"},
      {-0.0, "-0"},
      {-INFINITY, "-inf"},
      {0.1, "0.1"},
      {1e7, "10000000"},
      {1e-5, "0.00001"},
      {1.5e-7, "1.5e-7"},
      {0.0001234, "1.234e-4"},
      {1234.56789012, "1234.56789012"},
      {12345.6789012, "1.23456789012e+4"},
      {123456789.123, "123456789.123"},
      {5e18, "5e+18"},
      {1.2345678901234568e22, "12345678901234568000000"},
      {-1.23456e25, "-1.23456e+25"},
  };
  for (const auto& test : cases) CHECK(std::string(format_double(test.first)) == test.second);
  CHECK(format_long_double(10.5L + 0.1L) == "10.6");
  CHECK(format_long_double(5e3L) == "5000");
  CHECK(format_long_double(-1e-30L) == "0");
}

TEST_CASE("any double reads back from its text") {
  std::mt19937_64 random(1);
  int wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const auto any = std::bit_cast<double>(random());
    const double modest = std::ldexp(static_cast<double>(random()), i % 120 - 100);
    for (const double value : {any, modest}) {
      if (!std::isnan(value) && parse_double(format_double(value)) != value) ++wrong;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace dewar::proto
