#include <set>

#include "storage/hashing.h"
#include "storage/index.h"
#include "storage/run_tree.h"
#include "storage/slot_map.h"
#include "tests/support/catch.h"

using namespace dewar::storage;

TEST_CASE("the run tree finds the lowest run that a scan would find") {
  const ChunkId chunks = GENERATE(5U, 64U, 333U, 1024U);
  Random random(chunks);
  RunTree tree(chunks);
  std::vector<bool> free(chunks);
  for (int step = 0; step < 1500; ++step) {
    const auto first = static_cast<ChunkId>(random.below(chunks));
    const auto count = static_cast<ChunkId>(
        1 + random.below(std::min<ChunkId>(chunks - first, step % 5 == 0 ? 200 : 6)));
    const bool freed = random.below(3) != 0;
    tree.mark(first, count, freed);
    std::fill_n(free.begin() + first, count, freed);

    const auto wanted = static_cast<ChunkId>(1 + random.below(step % 2 == 0 ? 8 : 150));
    const auto found = std::search_n(free.begin(), free.end(), wanted, true);
    REQUIRE(tree.find(wanted).value_or(chunks) == found - free.begin());
  }
}

TEST_CASE("the index holds what a multiset holds, in order, as it grows and shrinks") {
  const std::uint64_t tags = GENERATE(std::uint64_t{3}, std::uint64_t{1} << kTagBits);
  Random random(tags);
  IndexArena arena;
  Index index;
  std::set<std::pair<Tag, std::uint64_t>> model;
  for (std::uint64_t step = 1; step <= 6000; ++step) {
    // The highest tags crowd the end of the table.
    const auto tag = static_cast<Tag>(low_bits(kTagBits) - random.below(tags));
    if (model.empty() || random.below(4) < (step <= 3000 ? 3U : 1U)) {
      index.insert(Entry(tag, SlotRef{step}), arena);
      model.emplace(tag, step);
    } else {
      auto victim = model.lower_bound({tag, 0});
      if (victim == model.end()) victim = model.begin();
      Entry* entry = index.seek(victim->first);
      while (entry->matches(victim->first) && entry->target() != victim->second) ++entry;
      REQUIRE(entry->matches(victim->first));
      index.erase(entry);
      index.shrink_if_sparse(arena);
      model.erase(victim);
    }
    if (step % 200 != 0) continue;
    std::vector<std::pair<Tag, std::uint64_t>> held;
    for (const Entry entry : index.cells()) {
      if (!entry.empty()) held.emplace_back(entry.tag(), entry.target());
    }
    REQUIRE(
        std::is_sorted(held.begin(), held.end(), [](auto a, auto b) { return a.first < b.first; }));
    REQUIRE(std::set(held.begin(), held.end()) == model);
    REQUIRE(index.size() == model.size());
  }
  index.clear(arena);
  CHECK(arena.bytes() == 0);
}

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

TEST_CASE("every deadline survives its word, and a flipped bit in a near one shows") {
  Random random(1);
  for (int i = 0; i < 5000; ++i) {
    const auto deadline = static_cast<Millis>(random.next() >> (1 + random.below(40)) | 1);
    const Word word = expiry_word(deadline);
    REQUIRE(expiry_of(word) == deadline);
    REQUIRE(is_sealed(word, 0) != CommitWord::is_far(deadline));
    if (!CommitWord::is_far(deadline))
      REQUIRE_FALSE(is_sealed(word ^ Word{1} << random.below(64), 0));
  }
  CHECK(expiry_word(kNoExpiry) == 0);
}
