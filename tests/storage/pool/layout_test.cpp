#include "storage/pool/layout.h"
#include "storage/base/hashing.h"
#include "tests/support/catch.h"

using namespace dewar::storage;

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
