// A disk that cannot read some pages of a pool.
#include <fcntl.h>
#include <poll.h>

#include <set>
#include <thread>

#include "storage/base/descriptor.h"
#include "storage/disk_reader.h"
#include "storage/pool/medium.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

namespace dewar::storage {
namespace {

// Memory whose bad pages are never resident, and whose reads all fail. The first pages of a
// process are not mapped, so reading them through this file gives EIO.
class FailingDisk final : public Medium {
 public:
  FailingDisk() {
    traits_.name = "file";
    traits_.on_disk = traits_.is_new = true;
  }

  [[nodiscard]] std::span<char> bytes() const override { return memory_->bytes(); }
  void stored(const Persister& /*writer*/, Offset /*at*/, std::size_t /*size*/) override {}
  bool barrier(const Persister& /*writer*/, Barrier /*why*/, Offset /*begin*/,
               Offset /*end*/) override {
    return true;
  }
  bool sync_all() override { return true; }
  void extend(std::uint64_t /*size*/) override {}
  [[nodiscard]] int descriptor() const override { return file_.get(); }
  void find_resident(Offset at, std::span<std::uint8_t> pages) const override {
    for (std::size_t i = 0; i < pages.size(); ++i)
      pages[i] = !bad_.contains(raw(at) / kPageBytes + i);
  }

  // Loses the page that holds this text.
  void lose(std::string_view text) {
    const std::size_t at = std::string_view(bytes().data(), bytes().size()).rfind(text);
    REQUIRE(at != std::string_view::npos);
    bad_.insert(at / kPageBytes);
    std::fill_n(&bytes()[at / kPageBytes * kPageBytes], kPageBytes, '!');
  }
  [[nodiscard]] bool lost_pages_are_untouched() const {
    return std::ranges::all_of(bad_, [this](std::uint64_t page) {
      return std::ranges::count(bytes().subspan(page * kPageBytes, kPageBytes), '!') == kPageBytes;
    });
  }

 private:
  std::unique_ptr<Medium> memory_ =
      volatile_medium(dram::Kind::Default, 2 * kMinPoolBytes, Growth::AtStartOnly);
  Descriptor file_{open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
  std::set<std::uint64_t> bad_;
};

}  // namespace

TEST_CASE("The expiry of fields asks for a page that is not in memory, and does not touch it") {
  auto medium = std::make_unique<FailingDisk>();
  FailingDisk& disk = *medium;
  Store store(Options(), std::move(medium));
  Session session(store);
  const Key key = session.key("hash");
  const Millis deadline = session.now() + 200;
  {
    Txn txn(session, Intent::Grow);
    txn.declare(0, key);
    txn.create<ExpiringHash>(0, key).set_with_deadline("field", "a lost value", deadline);
    REQUIRE(txn.commit() == Status::Ok);
  }
  disk.lose("a lost value");
  while (session.now() <= deadline) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  for (int i = 0; i < 5; ++i) session.maintain();
  CHECK(store.stats().disk_reads > 0);
  CHECK(store.stats().corrupt_records == 0);
  CHECK(disk.lost_pages_are_untouched());
}

TEST_CASE("A read error costs the key that is there, and its room is not used again") {
  auto medium = std::make_unique<FailingDisk>();
  FailingDisk& disk = *medium;
  Options options;
  options.limits.dram_bytes = 0;
  Store store(options, std::move(medium));
  test::Client client(store);
  DiskReader reader(store);
  // As the server does it.
  const auto patiently = [&](auto request) {
    for (;;) {
      client.session.avoid_disk_waits(true);
      auto result = request();
      const bool missed = client.session.missed_pages();
      client.session.avoid_disk_waits(false);
      std::size_t reads = 0;
      for (const PageRange& range : std::exchange(client.session.wanted_pages(), {})) {
        reader.read({range});
        ++reads;
      }
      while (reads != 0) {
        reader.submit();
        pollfd ready{reader.descriptor(), POLLIN, 0};
        poll(&ready, 1, 10);
        reader.collect([&](std::int64_t /*ticket*/) { --reads; });
      }
      if (!missed) return result;
    }
  };

  const auto value = [](int i) { return test::pattern(i == 0 ? 500'000 : 9000, i + 1); };
  for (int i = 0; i < 20; ++i) REQUIRE(client.put(std::to_string(i), value(i)) == Status::Ok);
  const Key list = client.session.key("list");
  {
    Txn txn(client.session, Intent::Grow);
    txn.declare(0, list);
    List& elements = txn.create<List>(0, list);
    for (int i = 0; i < 100; ++i) elements.push_back(test::pattern(1000, 100 + i));
    REQUIRE(txn.commit() == Status::Ok);
  }
  disk.lose(value(0).substr(100'000, 64));
  disk.lose(value(7).substr(4500, 64));
  disk.lose(test::pattern(1000, 150).substr(0, 64));

  for (int i = 0; i < 20; ++i) {
    const std::optional<std::string> found =
        patiently([&] { return client.get_quickly(std::to_string(i)); });
    CHECK((found == (i == 0 || i == 7 ? std::nullopt : std::optional(value(i)))));
  }
  CHECK(patiently([&] {
          Txn txn(client.session, Intent::Read);
          txn.declare(0, list);
          if (const Item item = txn.find(0, list)) static_cast<void>(txn.view<List>(item).at(50));
          return txn.commit();
        }) == Status::Damaged);
  CHECK(store.stats().databases[0].keys == 18);
  CHECK(store.stats().corrupt_records == 3);
  CHECK(store.stats().disk_read_errors >= 3);

  for (int i = 0; i < 2000; ++i) {
    const std::string name = "new" + std::to_string(i);
    REQUIRE(patiently([&] { return client.put_quickly(name, value(i % 100)); }) == Status::Ok);
  }
  CHECK(disk.lost_pages_are_untouched());
}

}  // namespace dewar::storage
