// A pool has one owner at a time.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {

using test::Has;

TEST_CASE("A pool in use is refused, but can be inspected") {
  PoolFile pool;
  const std::string& path = pool.options.path;
  CHECK(!inspect_pool(path).in_use);
  Store owner(pool.options);
  const std::string before = pool.bytes();
  for (const std::string& refusal :
       {refusal_to_open(pool.options), refusal_of([&] { format_pool(path, 0); }),
        refusal_of([&] { grow_pool(path, kMinPoolBytes); }),
        refusal_of([&] { check_pool(path, {}); })}) {
    CHECK_THAT(refusal, Has("it is in use by another process"));
  }
  CHECK(inspect_pool(path).in_use);
  CHECK((pool.bytes() == before));
}

TEST_CASE("A start waits for the lock of a process that is being killed") {
  PoolFile pool;
  int ready[2];
  REQUIRE(pipe(ready) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const Store owner(pool.options);
    close(ready[1]);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    raise(SIGKILL);
  }
  close(ready[1]);
  char nothing = 0;
  CHECK(read(ready[0], &nothing, 1) == 0);
  close(ready[0]);
  expect_start(pool, Start::Recovered);
  CHECK(waitpid(child, nullptr, 0) == child);
}

TEST_CASE("The heartbeat keeps a second store off a device until the first is gone") {
  std::string device(kSmallPoolBytes, '\0');
  const auto open_device = [&] {
    return std::make_unique<Store>(small_pool_options(),
                                   std::make_unique<StringMedium>(device, true));
  };
  std::unique_ptr<Store> first = open_device();
  REQUIRE(populate(*first));
  const Contents written = contents_of(*first);
  CHECK_THAT(refusal_of(open_device), Has("perhaps in another container"));
  if (GENERATE(false, true)) CHECK(first->close());
  first.reset();
  CHECK((contents_of(*open_device()) == written));
}

TEST_CASE("A paused owner keeps its device, and a killed one does not", "[native]") {
  struct Shared final : StringMedium {
    Shared(std::string& unused, std::span<char> memory)
        : StringMedium(unused, true), device(memory) {}
    [[nodiscard]] std::span<char> bytes() const override { return device; }
    std::span<char> device;
  };
  void* const memory =
      mmap(nullptr, kSmallPoolBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  std::string unused;
  const auto open_device = [&] {
    return Store(
        small_pool_options(),
        std::make_unique<Shared>(unused, std::span(static_cast<char*>(memory), kSmallPoolBytes)));
  };
  const pid_t child = fork();
  if (child == 0) {
    Store owner = open_device();
    if (populate(owner)) raise(SIGSTOP);
    _exit(1);
  }
  int status = 0;
  REQUIRE((waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)));
  CHECK_THAT(refusal_of(open_device), Has("in use by another process"));
  kill(child, SIGKILL);
  CHECK(waitpid(child, nullptr, 0) == child);
  CHECK(open_device().report().recovered_keys == 47);
  munmap(memory, kSmallPoolBytes);
}

TEST_CASE("Of two stores that find a device blank, the slower leaves the other's pool alone") {
  struct Overtaken final : StringMedium {
    using StringMedium::StringMedium;
    void extend(std::uint64_t /*size*/) override { meanwhile(); }
    std::function<void()> meanwhile;
  };
  std::string device(kSmallPoolBytes, '\0');
  std::optional<Store> quicker;
  const bool still_running = GENERATE(false, true);
  auto medium = std::make_unique<Overtaken>(device, true);
  medium->meanwhile = [&] {
    quicker.emplace(small_pool_options(), std::make_unique<StringMedium>(device, true));
    REQUIRE(populate(*quicker));
    if (!still_running) quicker.reset();
  };
  CHECK_THAT(refusal_of([&] { const Store slower(small_pool_options(), std::move(medium)); }),
             Has("another process"));
  quicker.reset();
  const Store next(small_pool_options(), std::make_unique<StringMedium>(device, true));
  CHECK(next.report().recovered_keys == 47);
}

}  // namespace dewar::storage::sample
