#include "storage/space/run_tree.h"
#include "storage/base/hashing.h"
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
