#include "storage/space/slot_map.h"
#include "storage/base/hashing.h"
#include "tests/support/catch.h"

using namespace dewar::storage;

TEST_CASE("size classes fit their chunks, and small records waste little") {
  Superblock super{};
  super.chunk_shift = GENERATE(10U, 16U, 18U, 20U);
  super.lanes = 1;
  super.lane_bytes = 64;
  const SlotMap map(Geometry(super, std::uint64_t{8} << 20));
  REQUIRE(map.class_count() < kRunClass);
  for (std::size_t id = 0; id < map.class_count(); ++id) {
    const SizeClass& shape = map.size_class(static_cast<ClassId>(id));
    REQUIRE(shape.first_slot >= shape.slots * sizeof(Word));
    REQUIRE(shape.first_slot + shape.slots * shape.slot_bytes <= map.geometry().chunk_bytes());
    REQUIRE(shape.slots == slots_in_chunk(map.geometry().chunk_bytes(), shape.slot_bytes));
    REQUIRE(map.class_for(shape.slot_bytes) == id);
  }
  for (std::uint32_t bytes = 128; super.chunk_shift >= 16 && bytes <= map.piece_bytes();
       bytes += 37) {
    const std::uint32_t slot = map.size_class(map.class_for(bytes)).slot_bytes;
    REQUIRE((slot >= bytes && slot <= bytes + bytes / 10));
  }
}

// Recovery erases a chunk whose slot size it does not know, and the golden pool has only some.
TEST_CASE("the slot sizes of format 1 never change") {
  std::vector<std::uint64_t> digests;
  for (std::uint32_t shift = 16; shift <= 20; ++shift) {
    Superblock super{};
    super.chunk_shift = shift;
    const SlotMap map(Geometry(super, std::uint64_t{8} << 20));
    std::uint64_t digest = 0;
    for (std::size_t id = 0; id < map.class_count(); ++id) {
      const SizeClass& shape = map.size_class(static_cast<ClassId>(id));
      for (const std::uint32_t field : {shape.slot_bytes, shape.slots, shape.first_slot})
        digest = mix(digest + field);
    }
    digests.push_back(digest % 1'000'000'000);
  }
  CHECK(digests ==
        std::vector<std::uint64_t>{223955791, 288886712, 716305333, 33205059, 594555647});
}
