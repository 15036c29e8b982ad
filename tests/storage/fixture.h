// A store on a real pool file, with a clock that the test moves.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "storage/session.h"
#include "storage/store.h"
#include "storage/txn.h"
#include "tests/support/files.h"
#include "tests/support/patterns.h"

namespace dewar::test {

class ManualClock final : public storage::Clock {
 public:
  [[nodiscard]] storage::Millis now() const override { return time; }
  std::atomic<storage::Millis> time{1'800'000'000'000};
};

// A session that runs one transaction for each call.
class Client : public storage::Listener {
 public:
  explicit Client(storage::Store& store) : session(store, this) {}

  storage::Status put(const std::string& name, std::string_view value,
                      storage::Millis expiry = storage::kNoExpiry, storage::Db db = 0) {
    storage::Txn txn(session, storage::Intent::Grow);
    txn.declare(db, session.key(name));
    txn.put(db, session.key(name), value, expiry);
    return txn.commit();
  }

  std::optional<std::string> get(const std::string& name, storage::Db db = 0,
                                 storage::Touch touch = storage::Touch::Read) {
    storage::Txn txn(session, storage::Intent::Read);
    txn.declare(db, session.key(name));
    std::optional<std::string> value;
    if (const storage::Item item = txn.find(db, session.key(name), touch)) value = txn.string(item);
    return txn.commit() == storage::Status::Ok ? value : std::nullopt;
  }

  // As the server does it: by the shortcut, or else by a transaction.
  storage::Status put_quickly(const std::string& name, std::string_view value,
                              storage::Millis expiry = storage::kNoExpiry) {
    session.begin_batch();
    const bool done = session.try_put(0, session.key(name), value, expiry, [](bool /*created*/) {});
    const storage::Status status = session.end_batch();
    shortcuts += done ? 1 : 0;
    return done ? status : put(name, value, expiry);
  }

  std::optional<std::string> get_quickly(const std::string& name) {
    std::optional<std::string> value;
    session.begin_batch();
    const bool done =
        session.try_get(0, session.key(name), [&](std::string_view bytes) { value = bytes; });
    if (session.end_batch() != storage::Status::Ok) return std::nullopt;
    shortcuts += done ? 1 : 0;
    return done ? value : get(name);
  }

  bool has(const std::string& name, storage::Db db = 0) {
    return get(name, db, storage::Touch::None).has_value();
  }

  bool erase(const std::string& name, storage::Db db = 0) {
    storage::Txn txn(session, storage::Intent::Shrink);
    txn.declare(db, session.key(name));
    const bool erased = txn.erase(db, session.key(name));
    return txn.commit() == storage::Status::Ok && erased;
  }

  void removed(storage::Db db, std::string_view key, storage::Removal why) noexcept override {
    if (on_removed) on_removed(db, key, why);
  }

  std::function<void(storage::Db, std::string_view, storage::Removal)> on_removed;
  storage::Session session;
  std::uint64_t shortcuts = 0;
};

struct StoreFixture {
  explicit StoreFixture(std::uint64_t pool_bytes) {
    options.path = dir.file("pool");
    options.size = pool_bytes;
    options.clock = &clock;
    options.shape.seed = 7;
    options.recovery_threads = 2;
  }

  // An open store is dropped as kill -9 would drop it.
  Client& open() {
    client.reset();
    store.reset();
    store.emplace(options);
    return client.emplace(*store);
  }

  void maintain(int slices) {
    for (int i = 0; i < slices; ++i) client->session.maintain();
  }

  [[nodiscard]] std::uint64_t keys() const { return store->stats().databases[0].keys; }

  TempDir dir;
  ManualClock clock;
  storage::Options options;
  std::optional<storage::Store> store;
  std::optional<Client> client;
};

}  // namespace dewar::test
