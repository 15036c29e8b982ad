// A snapshot has every key once, as it was at the start, whatever happens between its steps.
#include "storage/snapshot.h"

#include <random>

#include "storage/types/hash.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

using storage::Status;
using SnapshotImage = std::map<std::string, std::map<std::string, std::string>>;

struct ImageSink final : storage::SnapshotSink {
  void add(const storage::SnapshotKey& key) override {
    repeats += image.contains(std::string(key.name)) ? 1 : 0;
    auto& fields = image[std::string(key.name)];
    if (key.object == nullptr) {
      fields[""] = key.text;
      return;
    }
    static_cast<const storage::Hash&>(*key.object)
        .for_each([&](std::string_view field, std::string_view value) {
          fields[std::string(field)] = value;
        });
  }

  SnapshotImage image;
  int repeats = 0;
};

struct SnapshotFixture : StoreFixture {
  SnapshotFixture() : StoreFixture(8 << 20) {
    options.limits.policy = storage::Policy::NoEviction;
    open();
  }

  void change() {
    const std::string value(random() % 600, static_cast<char>('a' + random() % 26));
    const std::string name = "s" + std::to_string(random() % 30'000);
    const unsigned draw = random() % 100;
    if (draw < 65) {
      if (client->put_quickly(name, value) == Status::Ok) model[name] = {{"", value}};
    } else if (draw < 80) {
      if (client->erase(name)) model.erase(name);
    } else if (draw < 99) {
      set_field("h" + std::to_string(random() % 2 == 0 ? random() % 3 : random() % 300), value);
    } else {
      client->session.maintain();
    }
  }

  void set_field(const std::string& name, const std::string& value) {
    const std::string field = std::to_string(random() % 1000);
    const storage::Key key = client->session.key(name);
    storage::Txn txn(client->session, storage::Intent::Grow);
    txn.declare(0, key);
    const storage::Item item = txn.find(0, key);
    (item ? txn.edit<storage::Hash>(item) : txn.create<storage::Hash>(0, key)).set(field, value);
    if (txn.commit() == Status::Ok) model[name][field] = value;
  }

  std::mt19937 random{1};
  SnapshotImage model;
};

TEST_CASE_METHOD(SnapshotFixture, "a snapshot is of one moment, while the pool fills and churns") {
  for (int round = 0; round < 4; ++round) {
    for (int i = 0; i < 12'000; ++i) change();
    if (round == 2) open();
    const SnapshotImage expected = model;
    storage::Session session(*store);
    ImageSink sink;
    storage::Snapshot snapshot(session, sink, storage::OnFlush::Fail, [](storage::Txn&) {});
    for (bool more = true; more;) {
      for (int i = 0; i < 20; ++i) change();
      if (round == 1 && random() % 8 == 0 && client->erase("h0")) model.erase("h0");
      more = snapshot.step(sink);
    }
    do {
      for (int i = 0; i < 2000; ++i) change();
    } while (snapshot.read_large(sink));
    CHECK(sink.repeats == 0);
    CHECK((sink.image == expected));
  }
}

TEST_CASE_METHOD(SnapshotFixture,
                 "a flush fails a snapshot that needs the keys, and frees their room") {
  for (int i = 0; i < 15'000; ++i) change();
  storage::Session session(*store);
  ImageSink sink;
  {
    storage::Snapshot snapshot(session, sink, storage::OnFlush::Fail, [](storage::Txn&) {});
    REQUIRE(snapshot.step(sink));
    {
      storage::Txn txn(client->session, storage::Intent::Shrink);
      txn.declare_all();
      txn.flush_all();
      REQUIRE(txn.commit() == Status::Ok);
    }
    CHECK_THROWS_AS(snapshot.step(sink), storage::SnapshotError);
  }
  CHECK(client->put("large", std::string(6 << 20, 'x')) == Status::Ok);
}

}  // namespace
}  // namespace dewar::test
