#include <sys/mman.h>

#include "storage/pool/header.h"
#include "storage/space/table_scan.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

TEST_CASE("recovery works with every page of values made unreadable") {
  StoreFixture fixture(std::uint64_t{32} << 20);
  const auto size_of = [](int i) -> std::size_t {
    return i % 1000 == 0 ? 500'000 : i % 50 == 0 ? 9000 : i % 300;
  };
  Client& writer = fixture.open();
  for (int i = 0; i < 10'000; ++i)
    writer.put(std::to_string(i), pattern(size_of(i), i),
               i % 3 == 0 ? fixture.clock.now() + i : kNoExpiry);
  fixture.client.reset();
  fixture.store.reset();

  std::unique_ptr<Medium> medium = open_medium(fixture.options.path, Access::Serve, 0);
  const std::span<char> bytes = medium->bytes();
  const Header header(*medium);
  const Geometry geometry(header.super, header.size);
  SlotMap map(geometry);
  const TableScan tables(bytes.data(), std::vector<bool>(geometry.chunks()), map);
  for (ChunkId id = 1; id < geometry.chunks(); ++id) {
    const std::uint64_t words =
        map.class_of(id) < kRunClass
            ? round_up(map.size_class(map.class_of(id)).first_slot, kPageBytes)
            : 0;
    REQUIRE(mprotect(bytes.data() + raw(geometry.chunk(id)) + words, geometry.chunk_bytes() - words,
                     PROT_NONE) == 0);
  }
  Store store(fixture.options, std::move(medium));
  CHECK(store.report().start == Start::Recovered);
  CHECK(store.report().recovered_keys == 10'000);

  REQUIRE(mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE) == 0);
  Client reader(store);
  int wrong = 0;
  for (int i = 0; i < 10'000; ++i)
    wrong += reader.get(std::to_string(i)) != pattern(size_of(i), i) ? 1 : 0;
  CHECK(wrong == 0);
}
