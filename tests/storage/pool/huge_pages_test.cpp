#include "storage/pool/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "storage/base/descriptor.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"
#include "tests/support/patterns.h"

namespace dewar::storage {

TEST_CASE("A file on tmpfs is lengthened with zeros, and keeps what it had") {
  const std::size_t from = GENERATE(std::size_t{0}, kHugePageBytes, kHugePageBytes + 1);
  const std::size_t to = GENERATE(kHugePageBytes + 2, 3 * kHugePageBytes + 12'345);
  const Descriptor file(memfd_create("pool", MFD_CLOEXEC));
  std::string bytes = test::pattern(from, 1);
  REQUIRE(write(file.get(), bytes.data(), from) == static_cast<ssize_t>(from));

  extend_with_huge_pages(file.get(), from, to);
  bytes.resize(to);
  CHECK((test::read_file("/proc/self/fd/" + std::to_string(file.get())) == bytes));
}

}  // namespace dewar::storage
