// Values that are sent straight from the pool, and that arrive in reused buffers.
#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {

TEST_CASE("large values keep their bytes and their place among other replies") {
  const TempDir memory("/dev/shm");
  TestServer server({"--pool-size", "128mb", "--pool-path", memory.file("pool")});
  Connection writer(server.port());
  RawConnection reader(server.port());
  const std::array<std::size_t, 5> sizes{70'000, 300'001, 1 << 20, 20'000'000, 999'999};
  for (const std::size_t size : sizes) {
    REQUIRE(writer({"SET", "k", pattern(size, size)}) == "OK");
    const long long sent = writer.info_number("total_net_output_bytes");
    reader.send_bytes("ECHO before\r\nGET k\r\nGET k\r\nGET none\r\nECHO after\r\n");
    CHECK(reader.read() == "before");
    CHECK((reader.read() == pattern(size, size)));
    CHECK((reader.read() == pattern(size, size)));
    CHECK(reader.read() == "nil");
    CHECK(reader.read() == "after");
    CHECK(eventually([&] {
      return writer.info_number("total_net_output_bytes") - sent >=
             2 * static_cast<long long>(size);
    }));
  }

  // What the socket has not taken is a copy, so a later write cannot change it.
  REQUIRE(writer({"SET", "k", pattern(30'000'000, 1)}) == "OK");
  reader.send("GET k");
  CHECK(reader.read_bytes(11) == "$30000000\r\n");
  for (int i = 2; i < 5; ++i) REQUIRE(writer({"SET", "k", pattern(30'000'000, i)}) == "OK");
  CHECK((reader.read_bytes(30'000'000) == pattern(30'000'000, 1)));
}

}  // namespace dewar::test
