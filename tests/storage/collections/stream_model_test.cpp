// Random transactions on streams, against a model. With tiny parts, a few rows are enough to split,
// merge, spill and compact them.
#include "tests/support/stream_model.h"

#include "storage/admin.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

namespace dewar::storage {
namespace {

class StreamHistoryTester {
 public:
  StreamHistoryTester(test::StoreFixture& fixture, std::uint64_t seed, std::size_t long_text)
      : fixture_(fixture), random_(seed), long_text_(long_text) {
    fixture_.options.limits.policy = Policy::NoEviction;
    fixture_.open();
  }

  void run(int steps) {
    for (int step = 1; step <= steps; ++step) {
      growing_ = step / 200 % 3 != 2;
      session().begin_batch();
      for (std::uint64_t i = random_.below(3); i < 3; ++i) transact();
      REQUIRE(session().end_batch() == Status::Ok);
      if (step % 8 == 0) fixture_.maintain(1);
      if (step % 50 == 0) compare();
      if (step % 100 == 0) reopen();
    }
    compare();
  }

  std::uint64_t refused = 0;
  std::uint64_t splits = 0;

 private:
  static constexpr std::array<std::string_view, 3> kStreamNames{"a", "b", "c"};
  using Models = std::array<std::shared_ptr<const test::StreamModel>, kStreamNames.size()>;

  Session& session() { return fixture_.client->session; }
  Key key(std::size_t number) { return session().key(kStreamNames[number]); }
  bool one_in(std::uint64_t n) { return random_.below(n) == 0; }

  void reopen() {
    fixture_.client.reset();
    REQUIRE(fixture_.store->stats().corrupt_records == 0);
    splits += fixture_.store->stats().part_events[static_cast<std::size_t>(PartEvent::Split)];
    fixture_.store.reset();
    REQUIRE(check_pool(fixture_.options.path, {}).findings == std::vector<std::string>());
    fixture_.open();
  }

  void transact() {
    const Models before = models_;
    Txn txn(session(), Intent::Grow);
    txn.declare_all();
    for (std::uint64_t left = one_in(4) ? 3 : 1; left > 0 && txn.status() == Status::Ok; --left) {
      command(txn, random_.below(models_.size()));
      txn.end_command();
    }
    const bool abandoned = one_in(10);
    const Status status = abandoned ? Status::NoRoom : txn.commit();
    REQUIRE((status == Status::Ok || status == Status::NoRoom || status == Status::TooLarge));
    refused += !abandoned && status != Status::Ok ? 1 : 0;
    if (status != Status::Ok) models_ = before;
  }

  void command(Txn& txn, std::size_t number) {
    const Item item = txn.find(0, key(number));
    REQUIRE(item.type == (models_[number] ? Type::Stream : Type::None));
    if (item && one_in(150)) {
      const std::size_t other = (number + 1) % models_.size();
      const bool moves = one_in(2);
      moves ? txn.move(0, key(number), 0, key(other)) : txn.copy(0, key(number), 0, key(other));
      models_[other] = models_[number];
      if (moves) models_[number] = nullptr;
      return;
    }
    Stream& stream = item ? txn.edit<Stream>(item) : txn.create<Stream>(0, key(number));
    auto model = std::make_shared<test::StreamModel>(item ? *models_[number] : test::StreamModel());
    test::StreamChanger changer(stream, *model, random_, long_text_);
    for (std::uint64_t left = random_.below(one_in(5) ? 40 : 4); left > 0; --left)
      changer.change(growing_);
    if (txn.status() == Status::Ok)
      search(stream, *model, {changer.any_id(model->entries), changer.any_id(model->entries)});
    models_[number] = model;
  }

  static void search(const Stream& stream, const test::StreamModel& model, StreamRange range) {
    const auto& entries = model.entries;
    const auto first = entries.lower_bound(range.from);
    const auto below = static_cast<std::uint64_t>(std::distance(entries.begin(), first));
    REQUIRE(stream.count_below(range.from) == below);
    REQUIRE(stream.contains(range.from) == entries.contains(range.from));
    if (first != entries.end()) REQUIRE((stream.id_at(below) == first->first));
    std::vector<StreamId> wanted;
    for (auto at = first; at != entries.end() && at->first <= range.to; ++at)
      wanted.push_back(at->first);
    for (const Order order : {Order::Forward, Order::Backward}) {
      std::vector<StreamId> found;
      stream.walk(range, order, [&](StreamId id, StreamFields /*fields*/) {
        found.push_back(id);
        return true;
      });
      REQUIRE((found == wanted));
      std::reverse(wanted.begin(), wanted.end());
    }
  }

  void compare() {
    for (std::size_t number = 0; number < models_.size(); ++number) {
      Txn txn(session(), Intent::Read);
      txn.declare(0, key(number));
      const Item item = txn.find(0, key(number));
      REQUIRE(item.type == (models_[number] ? Type::Stream : Type::None));
      if (item)
        REQUIRE((test::describe(txn.view<Stream>(item)) == test::describe(*models_[number])));
      REQUIRE(txn.commit() == Status::Ok);
    }
  }

  test::StoreFixture& fixture_;
  Random random_;
  std::size_t long_text_;
  bool growing_ = true;
  Models models_;
};

constexpr Options::Shape kTinyParts{
    .chunk_bytes = 1024, .lane_bytes = 128, .lanes = 2, .shard_bits = 2, .seed = 3};

}  // namespace

TEST_CASE("streams in tiny parts match a model") {
  test::StoreFixture fixture(std::uint64_t{2} << 20);
  fixture.options.shape = kTinyParts;
  fixture.options.sync_always = GENERATE(false, true);
  StreamHistoryTester tester(fixture, 1, 700);
  tester.run(fixture.options.sync_always ? 300 : 1200);
  CHECK(tester.refused == 0);
  CHECK(tester.splits > 0);
}

TEST_CASE("streams in parts of the usual size match a model") {
  test::StoreFixture fixture(std::uint64_t{32} << 20);
  StreamHistoryTester tester(fixture, 2, 9000);
  tester.run(600);
  CHECK(tester.refused == 0);
  CHECK(tester.splits > 0);
}

TEST_CASE("streams match a model in a pool that is too small for them") {
  test::StoreFixture fixture(std::uint64_t{70} << 10);
  fixture.options.shape = kTinyParts;
  StreamHistoryTester tester(fixture, 3, 700);
  tester.run(1200);
  CHECK(tester.refused > 0);
}

}  // namespace dewar::storage
