// Each operation runs once for each allocation that it makes, with that allocation failing. The
// store must then hold what it held before or what a run without faults leaves, must take further
// writes, and must be the same after reopening.
#include "storage/base/no_fail.h"
#include "tests/storage/sample_pool.h"
#include "tests/support/allocation_faults.h"
#include "tests/support/catch.h"

namespace dewar::storage::sample {
namespace {

using test::AllocationFaults;

// Remembers the keys that were evicted or dropped, without allocating.
class Removals final : public Listener {
 public:
  Removals() { names_.reserve(1 << 16); }
  void removed(Db /*db*/, std::string_view key, Removal /*why*/) noexcept override {
    names_.append(key).push_back('\n');
  }
  void removed_in_txn(Db /*db*/, std::string_view /*key*/, Removal /*why*/) noexcept override {}
  [[nodiscard]] bool contains(const std::string& key) const {
    return names_.find('\n' + key + '\n') != std::string::npos;
  }

 private:
  std::string names_ = "\n";
};

struct Setting {
  const char* name;
  bool loaded = false;  // every value is read before the operation
  bool sync_always = false;
  bool full = false;
  bool logged = false;  // the collections are in the first release's form
};

// A store on a copy of the pool.
struct Trial {
  Trial(std::string image, const Setting& setting) : pool(std::move(image)) {
    options.clock = &clock;
    options.sync_always = setting.sync_always;
    options.log_bytes = 0;
    options.limits.dram_bytes = 64 << 10;
    options.limits.policy = setting.full ? Policy::AllKeys : Policy::NoEviction;
    open();
  }
  void open() {
    session.reset();
    store.reset();
    store.emplace(options, std::make_unique<StringMedium>(pool));
    session.emplace(*store, &removals);
  }
  Key key(std::string_view name) const { return session->key(name); }

  // Locks only these keys, as a plain command does.
  template <class Work>
  Status run(std::initializer_list<std::string_view> names, Work work) {
    Txn txn(*session, Intent::Grow);
    for (const std::string_view name : names) txn.declare(0, key(name));
    work(txn);
    return txn.commit();
  }

  std::string pool;
  SetClock clock;
  Options options = small_pool_options();
  Removals removals;
  std::optional<Store> store;
  std::optional<Session> session;
};

const std::vector<std::string>& members() {
  static const std::vector<std::string> all = [] {
    std::vector<std::string> names;
    for (unsigned i = 0; i < 200; ++i) names.push_back(fmt::format("m{}", i));
    return names;
  }();
  return all;
}

const std::string& long_text() {
  static const std::string text = text_of(7000, 3);
  return text;
}

// The sample pool, with collections that one more element can move to their large form.
std::string make_image(const Setting& setting) {
  Trial trial(std::string(kSmallPoolBytes, '\0'), setting);
  trial.options.logged_collections = setting.logged;
  trial.open();
  REQUIRE(populate(*trial.store));
  REQUIRE(Status::Ok == transact(*trial.session, [&](Txn& txn) {
            auto& hash = txn.create<Hash>(0, trial.key("wide hash"));
            for (unsigned i = 0; i < 30; ++i) hash.set(members()[i], "v");
            auto& ranking = txn.create<SortedSet>(0, trial.key("wide ranking"));
            for (unsigned i = 0; i < 128; ++i) ranking.set(members()[i], i);
            auto& list = txn.create<List>(0, trial.key("long list"));
            for (unsigned i = 0; i < 190; ++i) list.push_back(members()[i]);
            txn.put(0, trial.key("expired"), "v", trial.clock.time - 1);
          }));
  // Holes in the chunks of one size give relocation something to do.
  for (unsigned i = 0; setting.full && trial.store->stats().evicted == 0; ++i) {
    const std::string name = fmt::format("filler:{}", i);
    transact(*trial.session, [&](Txn& txn) { txn.put(0, trial.key(name), text_of(400, i)); });
    for (const char* kept : {"large", "appended", "hash", "list", "set", "ranking", "wide hash",
                             "wide ranking", "long list", "small:0", "small:1", "small:2"})
      transact(*trial.session, [&](Txn& txn) { txn.find(0, trial.key(kept)); });
  }
  for (unsigned i = 100; setting.full && i < 112; i += 2) {
    const std::string name = fmt::format("filler:{}", i);
    transact(*trial.session, [&](Txn& txn) { txn.erase(0, trial.key(name)); });
  }
  trial.session.reset();
  return trial.pool;
}

// The order of a large hash depends on its history, so the bytes of each value are sorted.
Contents read_all(Store& store) {
  Contents contents = contents_of(store);
  for (auto& [name, text] : contents) {
    if (name == "wide hash" || name == "hash") std::sort(text.begin() + 2, text.end());
  }
  return contents;
}

std::uint64_t committed_keys(Store& store) {
  Session session(store);
  Txn txn(session, Intent::Read);
  std::uint64_t keys = 0;
  for (Db db = 0; db < kDatabases; ++db) keys += txn.size(db);
  return keys;
}

using Operation = Status (*)(Trial&);

// Nothing if the operation threw.
std::optional<Status> attempt(Trial& trial, Operation operation) {
  std::optional<Status> status;
  trial.session->begin_batch();
  best_effort([&] { status = operation(trial); });
  return trial.session->end_batch() == Status::Ok ? status : Status::SyncFailed;
}

void check_aftermath(Trial& trial, Contents expected, const Contents& unchanged) {
  // Whatever the failed operation left behind would end up in this key.
  const Status added =
      trial.run({"fresh"}, [&](Txn& txn) { txn.create<Set>(0, trial.key("fresh")).add("one"); });
  REQUIRE(added == Status::Ok);
  expected["fresh"] = "0 3 0 one,";
  Contents found = read_all(*trial.store);  // by another session, which a held lock would stop
  // Which keys are evicted differs from run to run.
  for (const auto& [name, text] : unchanged) {
    if (!trial.removals.contains(name)) expected.emplace(name, text);
  }
  std::erase_if(expected, [&](const auto& entry) {
    return trial.removals.contains(entry.first) && !found.contains(entry.first);
  });
  REQUIRE((found == expected));
  REQUIRE(committed_keys(*trial.store) == expected.size());
  const Stats before = trial.store->stats();
  trial.open();
  REQUIRE((read_all(*trial.store) == expected));
  const Stats after = trial.store->stats();
  REQUIRE(after.corrupt_records + before.corrupt_records == 0);
  REQUIRE(after.pool_used == before.pool_used);
  REQUIRE(after.databases[0].expiring == before.databases[0].expiring);
}

void check_every_allocation(Operation operation) {
  static const std::array settings{
      Setting{"cold"}, Setting{"loaded", true}, Setting{"group commit", false, true},
      Setting{"full", false, false, true}, Setting{.name = "logged", .logged = true}};
  static std::map<const Setting*, std::string> images;
  std::uint64_t faults = 0;
  for (const Setting& setting : settings) {
    if (!images.contains(&setting)) images[&setting] = make_image(setting);
    const std::string& image = images[&setting];
    Trial untouched(image, setting);
    const Contents before = read_all(*untouched.store);
    Trial model(image, setting);
    REQUIRE(attempt(model, operation) == Status::Ok);
    const Contents after = read_all(*model.store);
    Contents evicted_by_model;
    for (const auto& entry : before) {
      if (model.removals.contains(entry.first) && !after.contains(entry.first))
        evicted_by_model.insert(entry);
    }

    for (const auto mode : {AllocationFaults::Mode::Once, AllocationFaults::Mode::FromThenOn}) {
      for (std::uint64_t successes = 0;; ++successes, ++faults) {
        INFO(setting.name << ", mode " << static_cast<int>(mode) << ", allocation " << successes);
        Trial trial(image, setting);
        if (setting.loaded) read_all(*trial.store);
        const AllocationFaults fault(successes, mode);
        const std::optional<Status> status = attempt(trial, operation);
        if (!AllocationFaults::stop()) break;
        status == Status::Ok ? check_aftermath(trial, after, evicted_by_model)
                             : check_aftermath(trial, before, {});
      }
    }
  }
  CHECK(faults > 0);
}

}  // namespace

TEST_CASE("a failed allocation leaves a write of strings whole or undone") {
  check_every_allocation([](Trial& t) {
    return t.run({"new", "small:0", "large", "small:1", "expired", "appended"}, [&](Txn& txn) {
      txn.put(0, t.key("new"), long_text(), kDeadline);
      txn.put(0, t.key("small:0"), "other");
      txn.erase(0, t.key("large"));
      txn.set_expiry(0, t.key("small:1"), kDeadline);
      txn.put(0, t.key("expired"), "again");
      txn.write_at(0, t.key("appended"), 15'000, long_text());
    });
  });
}

TEST_CASE("a failed allocation leaves a shortcut whole or undone") {
  check_every_allocation([](Trial& t) {
    const Key key = t.key("a new key");
    if (t.session->try_put(0, key, "value", kDeadline, [](bool /*created*/) {})) return Status::Ok;
    return t.run({key.name}, [&](Txn& txn) { txn.put(0, key, "value", kDeadline); });
  });
}

TEST_CASE("a failed allocation leaves edits of small collections whole or undone") {
  check_every_allocation([](Trial& t) {
    return t.run({"hash", "list", "set", "ranking", "new"}, [&](Txn& txn) {
      add_to<Hash>(txn, t.key("hash"), [](Hash& hash) { hash.set("field", long_text()); });
      add_to<List>(txn, t.key("list"), [](List& list) { list.erase(0, list.size()); });
      txn.end_command();
      add_to<Set>(txn, t.key("set"), [](Set& set) { set.add(long_text()); });
      add_to<SortedSet>(txn, t.key("ranking"), [](SortedSet& set) { set.set("last", 9); });
      add_to<List>(txn, t.key("new"), [](List& list) { list.push_back(long_text()); });
    });
  });
}

TEST_CASE("a failed allocation leaves a growing hash whole or undone") {
  check_every_allocation([](Trial& t) {
    return t.run({"wide hash"}, [&](Txn& txn) {
      add_to<Hash>(txn, t.key("wide hash"), [](Hash& hash) { hash.set(long_text(), "v"); });
    });
  });
}

TEST_CASE("a failed allocation leaves a growing sorted set and list whole or undone") {
  check_every_allocation([](Trial& t) {
    return t.run({"wide ranking", "long list"}, [&](Txn& txn) {
      add_to<SortedSet>(txn, t.key("wide ranking"), [](SortedSet& set) {
        set.set(members()[199], 0.5);
        set.erase_ranks(10, 110);
      });
      add_to<List>(txn, t.key("long list"), [](List& list) {
        for (unsigned i = 0; i < 40; ++i) list.insert(70, members()[i]);
        list.erase(5, 200);
      });
    });
  });
}

TEST_CASE("a failed allocation leaves copies, flushes and swaps whole or undone") {
  check_every_allocation([](Trial& t) {
    return transact(*t.session, [&](Txn& txn) {
      txn.copy(0, t.key("list"), 2, t.key("moved list"));
      txn.copy(0, t.key("large"), 2, t.key("moved string"));
      txn.flush(1);
      txn.put(1, t.key("after the flush"), "v");
      txn.swap(1, 2);
    });
  });
}

TEST_CASE("a rollback puts back many erased keys without memory") {
  check_every_allocation([](Trial& t) {
    return transact(*t.session, [&](Txn& txn) {
      for (unsigned i = 0; i < 30; ++i) txn.erase(0, t.key("small:" + std::to_string(i)));
      for (unsigned i = 0; i < 60; ++i) txn.put(0, t.key(members()[i]), "v");
      for (unsigned i = 0; i < 60; ++i) txn.erase(0, t.key(members()[i]));
      txn.put(0, t.key("last"), long_text());
    });
  });
}

TEST_CASE("a failed allocation in a scan or a read changes nothing") {
  check_every_allocation([](Trial& t) {
    t.run({}, [](Txn& txn) {
      txn.scan(0, 0, 1000, [](std::string_view /*key*/, Type /*type*/) {});
      static_cast<void>(txn.random_key(0));
    });
    return t.run({"small:2", "large", "set"}, [&](Txn& txn) {
      for (const char* name : {"small:2", "small:2", "small:2", "large", "set"})
        render(txn, 0, txn.find(0, t.key(name)));
    });
  });
}

TEST_CASE("background work survives a failed allocation") {
  check_every_allocation([](Trial& t) {
    Limits limits = t.options.limits;
    limits.max_bytes = t.store->stats().pool_used;
    t.store->set_limits(limits);
    for (int slice = 0; slice < 14; ++slice) t.session->maintain();
    t.store->set_limits(t.options.limits);
    return Status::Ok;
  });
}

}  // namespace dewar::storage::sample
