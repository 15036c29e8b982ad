// Random transactions against a model, with the store dropped and reopened along the way.
#include <set>

#include "storage/admin.h"
#include "storage/base/hashing.h"
#include "storage/types/hash.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

namespace {

struct ModelValue {
  Type type = Type::String;
  std::string text;
  std::map<std::string, std::string> fields;
  Millis expiry = kNoExpiry;
  bool operator==(const ModelValue&) const = default;
};

using ModelDb = std::map<std::string, std::shared_ptr<const ModelValue>>;
constexpr Db kModelDbs = 3;

class ModelRun {
 public:
  ModelRun(StoreFixture& fixture, std::uint64_t seed) : fixture_(fixture), random_(seed) {
    reopen();
  }

  void run(int steps) {
    for (int step = 1; step <= steps; ++step) {
      session().begin_batch();
      for (std::uint64_t i = random_.below(3); i < 3; ++i) transact();
      REQUIRE(session().end_batch() == Status::Ok);
      fixture_.clock.time += static_cast<Millis>(random_.below(4));
      if (step % 16 == 0) fixture_.maintain(1);
      if (step % 250 != 0) continue;
      compare();
      if (random_.below(2) == 0) REQUIRE(fixture_.store->close());
      reopen();
      compare();
    }
  }

  std::uint64_t evicted = 0;
  std::uint64_t relocated = 0;

 private:
  Session& session() { return fixture_.client->session; }

  void reopen() {
    if (fixture_.store) relocated += fixture_.store->stats().relocated;
    fixture_.client.reset();
    const bool had_store = fixture_.store.has_value();
    const std::uint64_t used = had_store ? fixture_.store->stats().pool_used : 0;
    fixture_.store.reset();
    if (had_store)
      REQUIRE(check_pool(fixture_.options.path, {}).findings == std::vector<std::string>());
    fixture_.open().on_removed = [this](Db db, std::string_view key, Removal why) {
      if (why != Removal::Evicted) return;
      // An eviction is permanent, even if the transaction that needed the room rolls back.
      const auto value = dbs_[db].at(std::string(key));
      dbs_[db].erase(std::string(key));
      for (ModelDb& before : before_)
        std::erase_if(before, [&](const auto& pair) { return pair.second == value; });
      ++evicted;
    };
    REQUIRE(fixture_.store->stats().pool_used == used);
    REQUIRE(fixture_.store->stats().verified_records == 0);
  }

  std::size_t any_size() {
    const std::uint64_t kind = random_.below(100);
    return random_.below(kind < 60 ? 60 : kind < 85 ? 700 : kind < 97 ? 5000 : 30'000);
  }

  Millis any_expiry() {
    const std::uint64_t kind = random_.below(8);
    if (kind == 0) return static_cast<Millis>(random_.next() >> 1 | kFarAway);
    return kind < 3 ? fixture_.clock.now() + 1 + static_cast<Millis>(random_.below(400))
                    : kNoExpiry;
  }

  const ModelValue* expected(Db db, const std::string& name) {
    const auto found = dbs_[db].find(name);
    if (found == dbs_[db].end()) return nullptr;
    const Millis expiry = found->second->expiry;
    return expiry != kNoExpiry && expiry < fixture_.clock.now() ? nullptr : found->second.get();
  }

  static ModelValue read(Txn& txn, const Item& item) {
    ModelValue value{item.type, {}, {}, item.expiry};
    if (item.type == Type::String) {
      value.text = txn.string(item);
    } else {
      txn.view<Hash>(item).for_each([&](std::string_view field, std::string_view text) {
        value.fields.emplace(field, text);
      });
    }
    return value;
  }

  void transact() {
    before_ = dbs_;
    Txn txn(session(), Intent::Grow);
    const std::uint64_t commands = random_.below(10) < 7 ? 1 : 1 + random_.below(12);
    txn.declare_all();
    for (std::uint64_t i = 0; i < commands && txn.status() == Status::Ok; ++i) {
      command(txn);
      txn.end_command();
    }
    if (random_.below(12) == 0 || txn.commit() != Status::Ok) dbs_ = before_;
  }

  void command(Txn& txn) {
    const auto db = static_cast<Db>(random_.below(kModelDbs));
    const std::string name = "key" + std::to_string(random_.below(120));
    const Key key = session().key(name);
    const Item item = txn.find(db, key);
    const ModelValue* before = expected(db, name);
    REQUIRE(static_cast<bool>(item) == (before != nullptr));
    if (item) REQUIRE((read(txn, item) == *before));
    ModelValue next = before != nullptr ? *before : ModelValue();

    const std::uint64_t kind = random_.below(1000);
    if (kind < 300) {
      next = {Type::String, pattern(any_size(), random_.next()), {}, any_expiry()};
      txn.put(db, key, next.text, next.expiry);
    } else if (kind < 450 && next.type == Type::String) {
      const std::size_t offset = random_.below(next.text.size() + 50);
      const std::string bytes = pattern(any_size() / 8, random_.next());
      next.text.resize(std::max(next.text.size(), offset + bytes.size()));
      next.text.replace(offset, bytes.size(), bytes);
      txn.write_at(db, key, offset, bytes);
    } else if (kind < 720) {
      if (next.type != Type::Hash) next = {Type::Hash, {}, {}, kNoExpiry};
      edit_hash(item.type == Type::Hash ? txn.edit<Hash>(item) : txn.create<Hash>(db, key), next);
    } else if (kind < 800) {
      next.expiry = any_expiry();
      if (!txn.set_expiry(db, key, next.expiry)) return;
    } else if (kind < 860) {
      const auto to_db = static_cast<Db>(random_.below(kModelDbs));
      const std::string to = "key" + std::to_string(random_.below(120));
      if (to != name && txn.copy(db, key, to_db, session().key(to)))
        dbs_[to_db][to] = std::make_shared<ModelValue>(next);
      return;
    } else if (kind < 992) {
      REQUIRE(txn.erase(db, key) == (before != nullptr));
      dbs_[db].erase(name);
      return;
    } else if (kind < 994) {
      txn.flush(db);
      return dbs_[db].clear();
    } else {
      txn.swap(db, (db + 1) % kModelDbs);
      return dbs_[db].swap(dbs_[(db + 1) % kModelDbs]);
    }
    dbs_[db][name] = std::make_shared<ModelValue>(next);
    if (next.type == Type::Hash && next.fields.empty()) dbs_[db].erase(name);
  }

  void edit_hash(Hash& hash, ModelValue& model) {
    for (std::uint64_t i = random_.below(6); i < 6; ++i) {
      const std::string field = std::to_string(random_.below(40));
      if (random_.below(4) == 0) {
        hash.erase(field);
        model.fields.erase(field);
      } else {
        model.fields[field] = pattern(any_size() / 4, random_.next());
        hash.set(field, model.fields[field]);
      }
    }
  }

  void compare() {
    std::array<std::uint64_t, kModelDbs> expiring{};
    Txn txn(session(), Intent::Read);
    txn.declare_all();
    for (Db db = 0; db < kModelDbs; ++db) {
      std::multiset<std::string> scanned;
      std::uint64_t cursor = 0;
      do {
        cursor = txn.scan(db, cursor, 7,
                          [&](std::string_view key, Type /*type*/) { scanned.emplace(key); });
      } while (cursor != 0);
      std::multiset<std::string> names;
      for (const auto& [name, value] : dbs_[db]) {
        if (expected(db, name) == nullptr) continue;
        names.insert(name);
        expiring[db] += value->expiry != kNoExpiry ? 1 : 0;
        const Item item = txn.find(db, session().key(name), Touch::None);
        REQUIRE((item && read(txn, item) == *value));
      }
      REQUIRE(scanned == names);
      REQUIRE(txn.size(db) == names.size());
      const std::optional<std::string> any = txn.random_key(db);
      REQUIRE((any ? names.contains(*any) : names.empty()));
    }
    REQUIRE(txn.commit() == Status::Ok);
    const Stats stats = fixture_.store->stats();
    for (Db db = 0; db < kModelDbs; ++db)
      REQUIRE(Txn(session(), Intent::Read).size(db) == stats.databases[db].keys);
    for (Db db = 0; db < kModelDbs; ++db) REQUIRE(stats.databases[db].expiring == expiring[db]);
    REQUIRE(stats.corrupt_records == 0);
  }

  static constexpr std::uint64_t kFarAway = std::uint64_t{1} << 62;

  StoreFixture& fixture_;
  Random random_;
  std::array<ModelDb, kModelDbs> dbs_;
  std::array<ModelDb, kModelDbs> before_;
};

}  // namespace

TEST_CASE("random transactions match a model across reopening") {
  StoreFixture fixture(std::uint64_t{16} << 20);
  fixture.options.shape.chunk_bytes = GENERATE(4096U, 65536U);
  fixture.options.shape.hash_bits = GENERATE(64U, 8U);
  fixture.options.limits.policy = Policy::NoEviction;
  fixture.options.limits.dram_bytes = 64 << 10;
  ModelRun run(fixture, fixture.options.shape.chunk_bytes + fixture.options.shape.hash_bits);
  run.run(750);
  CHECK(run.evicted == 0);
}

TEST_CASE("random transactions match a model in a pool that is always full") {
  StoreFixture fixture(std::uint64_t{320} << 10);
  fixture.options.shape = {.chunk_bytes = 2048,
                           .lane_bytes = 128,
                           .lanes = 2,
                           .hash_bits = GENERATE(64U, 8U),
                           .shard_bits = 3,
                           .seed = 5};
  const Policy policy = GENERATE(Policy::AllKeys, Policy::VolatileTtl, Policy::NoEviction);
  fixture.options.limits.policy = policy;
  fixture.options.limits.dram_bytes = 32 << 10;
  ModelRun run(fixture, static_cast<std::uint64_t>(policy));
  run.run(1000);
  CHECK((run.evicted > 0) == (policy != Policy::NoEviction));
  CHECK(run.relocated > 0);
}

TEST_CASE("random transactions match a model when a batch shares one commit") {
  StoreFixture fixture(std::uint64_t{320} << 10);
  fixture.options.shape = {.chunk_bytes = 2048,
                           .lane_bytes = 128,
                           .lanes = 2,
                           .hash_bits = 64,
                           .shard_bits = 3,
                           .seed = 5};
  fixture.options.sync_always = true;
  ModelRun run(fixture, 11);
  run.run(250);
  CHECK(run.evicted > 0);
}
