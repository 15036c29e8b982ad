// Damage to a pool file costs the keys that it touches and no others. They are counted and logged,
// never served, and the next start finds a sound pool.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "storage/space/lanes.h"
#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {
namespace {

using test::Has;

struct Aftermath {
  Names lost;
  std::uint64_t counted = 0;
  std::uint64_t found_by_check = 0;
};

// Checks the pool, opens it, reads every key and drops the store as kill -9 would. A second such
// round must find no new damage.
Aftermath start_on_damage(PoolFile& pool) {
  Aftermath first;
  first.found_by_check = pool.check().damaged;
  {
    Store store(pool.options);
    first.lost = pool.lost_from(store);
    first.counted = store.stats().corrupt_records;
  }
  REQUIRE(pool.check().damaged == 0);
  Store again(pool.options);
  REQUIRE(pool.lost_from(again) == first.lost);
  REQUIRE(again.stats().corrupt_records == 0);
  return first;
}

void expect_damage(PoolFile& pool, const Names& lost, const std::string& logged) {
  const Aftermath aftermath = start_on_damage(pool);
  CHECK(aftermath.lost == lost);
  CHECK(aftermath.counted >= 1);
  CHECK(aftermath.found_by_check >= 1);
  CHECK_THAT(pool.log, Has("pool damage") && Has(logged));
}

struct DamagedPool : PoolFile {
  explicit DamagedPool(Options chosen = small_pool_options())
      : PoolFile(Stop::Clean, std::move(chosen), Sample::WithLargeCollections) {}

  void expect_loss_of(const std::string& key, const std::string& logged = "its key is dropped") {
    expect_damage(*this, {key}, logged);
  }
  [[nodiscard]] Offset record(const std::string& key) const { return atlas.head(key).begin; }
  [[nodiscard]] Atlas::Slot run_of_large() const {
    const std::vector<Atlas::Slot>& slots = atlas.slots.at("large");
    const auto run = std::find_if(slots.begin(), slots.end(), [](auto s) { return s.is_run; });
    REQUIRE(run != slots.end());
    return *run;
  }

  // Leaves a lane as a crash would, just after the commit of a transaction that deletes these keys.
  void commit_lane_deleting(const Names& keys) {
    edit([&](std::string& image) {
      StringMedium medium(image);
      std::atomic<bool> failed{false};
      Persister out(medium, Durability::Ordered, failed);
      std::vector<WordChange> changes;
      for (const std::string& key : keys) changes.push_back({atlas.head(key).word, 0});
      std::vector<Word> scratch;
      out.store(atlas.geometry.lane(1), Lanes(atlas.geometry).write(out, 1, changes, {}, scratch));
    });
  }

  Atlas atlas{bytes()};
};

struct DamagedLoggedPool : DamagedPool {
  DamagedLoggedPool() : DamagedPool(logged_pool_options()) {}
};

// Runs `act` on an open store in a child, and returns what the child wrote before SIGBUS ended it.
template <class Act>
std::string output_before_sigbus(PoolFile& pool, Act act) {
  const std::string output = pool.dir.write("output", "");
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(open(output.c_str(), O_WRONLY), STDERR_FILENO);
    Store::quarantine_on_sigbus();
    std::unique_ptr<Medium> medium = open_medium(pool.options.path, Access::Serve, 0);
    char* base = medium->bytes().data();
    Store store(pool.options, std::move(medium));
    act(base);
    contents_of(store);
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS));
  return test::read_file(output);
}

// A page of an empty file raises SIGBUS when it is touched, as one that the medium has lost does.
void make_unreadable(char* page) {
  const int empty = memfd_create("empty", 0);
  if (mmap(page, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty, 0) != page)
    _exit(1);
}

}  // namespace

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a value costs that key") {
  flip(record("small:4") + kPlainKeyOffset + 30);
  expect_loss_of("small:4");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a key's name serves it under no name") {
  flip(record("small:4") + kPlainKeyOffset + 6);
  expect_loss_of("small:4");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a record's header costs that key") {
  const unsigned byte = GENERATE(0U, 4U, 5U, 6U, 7U, 8U, 11U);
  const std::string key = GENERATE("small:4", "large", "hash");
  CAPTURE(byte, key);
  flip(record(key) + kRecordHeaderOffset + byte, byte % 2 == 0 ? 0 : 7);
  expect_loss_of(key);
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a deadline neither moves nor makes one") {
  const std::string key = GENERATE("expiring:33", "small:4");
  flip(record(key), GENERATE(0U, 43U, 63U));
  expect_loss_of(key);
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in an extent costs the whole value") {
  flip(run_of_large().begin + 3000);
  expect_loss_of("large");
}

TEST_CASE("A flipped bit in the last change does not bring back an older value") {
  DamagedPool pool(GENERATE(small_pool_options(), logged_pool_options()));
  const std::string key = GENERATE("hash", "list", "set", "ranking");
  pool.flip(Offset{pool.bytes().find(text_of(8, 3), raw(pool.record(key)))});
  pool.expect_loss_of(key);
}

TEST_CASE_METHOD(DamagedLoggedPool, "A flipped bit in a committed length costs that key") {
  const std::string key = GENERATE("list", "appended");
  flip(record(key) + kLengthOffset, GENERATE(2U, 40U, 55U));
  expect_loss_of(key);
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a small collection's state costs that key") {
  flip(record("list") + kLengthOffset, GENERATE(0U, 8U, 16U, 55U));
  expect_loss_of("list");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in any one part costs the whole collection") {
  const std::string key = GENERATE(from_range(kLargeCollections));
  const std::vector<Atlas::Slot>& slots = atlas.slots.at(key);
  REQUIRE(slots.size() > 2);
  flip(slots[GENERATE(false, true) ? 1 : slots.size() - 1].begin + GENERATE(0U, 4U));
  expect_loss_of(key);
}

TEST_CASE_METHOD(DamagedPool, "A broken link costs the whole collection, and not its end") {
  const std::string key = GENERATE(from_range(kLargeCollections));
  const Offset word =
      GENERATE(false, true) ? chain_word(atlas.head(key).word, 0) : atlas.slots.at(key)[1].word;
  if (GENERATE(false, true)) {
    flip(word, 25);
  } else {
    edit([&](std::string& image) { put_word(image, word, 0); });
  }
  expect_loss_of(key, "");
}

TEST_CASE_METHOD(DamagedPool, "A chain that runs in a circle costs that collection") {
  const std::vector<Atlas::Slot>& slots = atlas.slots.at("large list");
  edit([&](std::string& image) {
    const auto link_at = [&](Offset at) {
      return Link::decode(load_word(&image[raw(at)]), at).value_or(Link{});
    };
    const Link to_first{link_at(chain_word(slots[0].word, 0)).next,
                        link_at(slots.back().word).state};
    put_word(image, slots.back().word, to_first.encode(slots.back().word));
  });
  expect_loss_of("large list", "");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a commit word costs that key") {
  const std::string key = GENERATE("small:4", "large");
  flip(atlas.head(key).word, GENERATE(0U, 52U, 53U, 63U));
  expect_loss_of(key, "the commit word at offset");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in an extent's word costs the whole value") {
  flip(run_of_large().word, GENERATE(0U, 36U));
  expect_loss_of("large", "the commit word at offset");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in a free slot's word does not revive a deleted key") {
  const unsigned bit = GENERATE(0U, 53U, 54U);
  edit([&](std::string& image) { put_word(image, atlas.head("small:4").word, Word{1} << bit); });
  expect_loss_of("small:4", "is bad");
}

TEST_CASE_METHOD(DamagedPool, "A flipped bit in the chunk table costs that chunk's keys") {
  const ChunkId chunk = GENERATE(false, true) ? run_of_large().chunk : atlas.head("small:4").chunk;
  const Offset entry = atlas.geometry.format_word(chunk);
  flip(entry, GENERATE(0U, 37U, 55U));
  expect_damage(*this, atlas.keys_at(entry), "the table entry of chunk");
}

TEST_CASE_METHOD(DamagedPool, "A damaged superblock is restored from the other") {
  const Offset copy = kSuperblocks[GENERATE(0, 1)];
  flip(copy + GENERATE(0U, 8U, 64U, 250U));
  expect_damage(*this, {}, "one superblock was bad");
}

TEST_CASE_METHOD(DamagedPool, "A damaged state word is restored from its copy") {
  const State state =
      GENERATE(State::Status, State::Size, State::Databases, State{20}, State::Quarantine);
  const Offset at = state_offset(state, GENERATE(0U, 1U));
  CAPTURE(raw(at));
  flip(at, 1);
  expect_damage(*this, {}, "state word");
}

TEST_CASE_METHOD(DamagedPool, "Damage to both words of a database costs that database") {
  for (const unsigned copy : {0U, 1U}) flip(state_offset(State::Databases + 1, copy));
  expect_loss_of("elsewhere", "database 1");
}

TEST_CASE_METHOD(DamagedPool, "A word that names one of the last ids does not cost later writes") {
  const KeyspaceId id = GENERATE(ChunkFormat::kPartsKeyspace - 1, implied_keyspace(kFirstDatabases),
                                 implied_keyspace(kDatabases), implied_keyspace(kDatabases) - 2);
  const bool in_table = GENERATE(true, false);
  CAPTURE(id, in_table);
  edit([&](std::string& image) {
    const Offset at = atlas.geometry.format_word(atlas.head("elsewhere").chunk);
    ChunkFormat format = ChunkFormat::decode(load_word(&image[raw(at)]), at).value();
    format.keyspace = id;
    in_table ? put_word(image, at, format.encode(at)) : put_state(image, database_state(2), id);
  });
  for (unsigned flushes = 1; flushes <= 3; ++flushes) {
    Contents left;
    {
      Store store(options);
      Session session(store);
      for (unsigned i = 0; i < flushes; ++i) {
        REQUIRE(Status::Ok == transact(session, [&](Txn& txn) {
                  txn.flush(0);
                  txn.put(0, session.key("later"), text_of(10, flushes));
                }));
      }
      left = contents_of(store);
      REQUIRE(left.contains("later"));
    }
    Store again(options);
    CHECK(contents_of(again) == left);
  }
}

TEST_CASE_METHOD(DamagedPool, "A committed lane is not damage, and a damaged one is not redone") {
  const Names deleted{"small:4", "small:5"};
  commit_lane_deleting(deleted);
  if (GENERATE(false, true)) {
    flip(atlas.geometry.lane(1) + GENERATE(0U, 8U, 25U), 3);
    expect_damage(*this, {}, "lane 1 is bad");
  } else {
    const Aftermath aftermath = start_on_damage(*this);
    CHECK(aftermath.lost == deleted);
    CHECK(aftermath.counted + aftermath.found_by_check == 0);
  }
}

TEST_CASE_METHOD(DamagedLoggedPool,
                 "A collection with right checksums that makes no sense is dropped") {
  edit([&](std::string& image) {
    StringMedium medium(image);
    std::atomic<bool> failed{false};
    Persister out(medium, Durability::Ordered, failed);
    SlotMap map(atlas.geometry);
    const TableScan tables(image.data(), std::vector<bool>(atlas.geometry.chunks()), map);
    const Atlas::Slot& head = atlas.head("set");
    const SlotRef slot = atlas.geometry.slot(
        head.chunk, (raw(head.word) - raw(atlas.geometry.chunk(head.chunk))) / sizeof(Word));
    const Record set(&image[raw(head.begin)]);
    const std::string unknown_opcode = "\x7f";
    Body(map, slot, set.body_offset(), nullptr)
        .write_frame(out, 0, set.header().checksum, unknown_opcode);
    out.store(head.begin + kLengthOffset, seal_marked(Body::frame_bytes(1), kLengthSalt));
  });
  expect_loss_of("set");
}

TEST_CASE_METHOD(DamagedPool, "The scrub finds a damaged key that nobody reads") {
  flip(GENERATE(false, true) ? run_of_large().begin + 100 : atlas.slots.at("large list")[2].begin);
  Store store(options);
  CHECK(store.stats().verified_records == 0);
  Session session(store);
  for (int slice = 0; slice < 100; ++slice) session.maintain();
  CHECK(store.stats().verified_records >= written.size() - 1);
  CHECK(store.stats().corrupt_records == 1);
  CHECK(store.stats().databases[0].keys == written.size() - 2);
}

TEST_CASE_METHOD(DamagedPool, "A damaged key can be written again") {
  flip(record("small:4") + kPlainKeyOffset + GENERATE(0U, 30U));
  {
    Store store(options);
    Session session(store);
    CHECK(transact(session, [&](Txn& txn) { txn.put(0, session.key("small:4"), "new"); }) ==
          Status::Ok);
  }
  written["small:4"] = "0 1 0 new,";
  const Aftermath aftermath = start_on_damage(*this);
  CHECK(aftermath.lost.empty());
  CHECK(aftermath.counted == 0);
}

TEST_CASE_METHOD(DamagedPool, "A page of zeros or of noise costs the keys on it") {
  const bool noise = GENERATE(false, true);
  const Offset page{raw(record(GENERATE("small:4", "appended"))) / kPageBytes * kPageBytes};
  edit([&](std::string& image) {
    image.replace(raw(page), kPageBytes,
                  noise ? text_of(kPageBytes, 5) : std::string(kPageBytes, '\0'));
  });
  const Names lost = start_on_damage(*this).lost;
  const Names there = atlas.keys_at(page, kPageBytes);
  CHECK(!lost.empty());
  CHECK(std::includes(there.begin(), there.end(), lost.begin(), lost.end()));
}

// DEWAR_DAMAGE_ROUNDS makes it longer.
TEST_CASE("Random flipped bits cost only the keys that they touch") {
  const char* setting = std::getenv("DEWAR_DAMAGE_ROUNDS");
  const std::uint64_t rounds = setting != nullptr ? std::stoull(setting) : 100;
  PoolFile pool(GENERATE(Stop::Clean, Stop::Killed),
                GENERATE(small_pool_options(), logged_pool_options()),
                Sample::WithLargeCollections);
  const std::string original = pool.bytes();
  const Atlas atlas(original);
  std::vector<Atlas::Slot> slots;
  for (const auto& entry : atlas.slots) {
    slots.insert(slots.end(), entry.second.begin(), entry.second.end());
  }

  std::uint64_t lost = 0;
  for (std::uint64_t seed = 0; seed < rounds; ++seed) {
    Random random(mix(seed));
    const auto pick_place = [&](bool first) {
      const Atlas::Slot& slot = slots[random.below(slots.size())];
      // One flip at most goes to the header, so that one of each pair of copies stays whole.
      switch (random.below(first ? 8 : 5)) {
        case 0: return slot.word + random.below(8);
        case 1: return slot.begin + random.below(32);
        case 2: return slot.begin + random.below(slot.size);
        case 3: return atlas.geometry.format_word(slot.chunk) + random.below(32);
        case 4: return kLanesOffset + random.below(original.size() - raw(kLanesOffset));
        case 5: return kSuperblocks[random.below(2)] + random.below(sizeof(Superblock));
        case 6: return kStatePages[random.below(2)] + random.below(400);
        default: return Offset{random.below(raw(atlas.geometry.chunk(0)))};
      }
    };
    Names touched;
    pool.edit([&](std::string& image) {
      image = original;
      for (std::uint64_t flips = 1 + random.below(4), i = 0; i < flips; ++i) {
        const Offset at = pick_place(i == 0);
        image[raw(at)] ^= static_cast<char>(1 << random.below(8));
        touched.merge(atlas.keys_at(at));
      }
    });
    pool.log.clear();
    CAPTURE(seed, touched);
    const Aftermath aftermath = start_on_damage(pool);
    CAPTURE(aftermath.lost, aftermath.counted, aftermath.found_by_check, pool.log);
    REQUIRE(std::includes(touched.begin(), touched.end(), aftermath.lost.begin(),
                          aftermath.lost.end()));
    REQUIRE((aftermath.lost.empty() || aftermath.counted > 0));
    REQUIRE((aftermath.counted > 0) == !pool.log.empty());
    REQUIRE((aftermath.counted > 0) == (aftermath.found_by_check > 0));
    lost += aftermath.lost.size();
    if (seed % 16 == 0) {
      Store store(pool.options);
      churn(store);
    }
  }
  CHECK(lost >= rounds);
}

TEST_CASE("An unreadable page ends the process once, and costs its chunk's keys") {
  PoolFile pool(Stop::Clean, least_real_pool_options());
  const Atlas atlas(pool.bytes());
  const Offset page{raw(atlas.head("small:4").begin) / kPageBytes * kPageBytes};
  CHECK_THAT(output_before_sigbus(pool, [&](char* base) { make_unreadable(base + raw(page)); }),
             Has("is now quarantined"));
  CHECK(inspect_pool(pool.options.path).quarantined_chunks == 1);

  for (const bool grown : {false, true}) {
    if (grown) grow_pool(pool.options.path, 2 * kMinPoolBytes);
    std::unique_ptr<Medium> medium = open_medium(pool.options.path, Access::Serve, 0);
    make_unreadable(medium->bytes().data() + raw(page));
    Store store(pool.options, std::move(medium));
    CHECK(pool.lost_from(store) ==
          atlas.keys_at(atlas.geometry.format_word(atlas.head("small:4").chunk)));
    CHECK(store.stats().quarantined_bytes == atlas.geometry.chunk_bytes());
    if (grown) churn(store);
  }
  CHECK_THAT(pool.log, Has("bytes of the pool are quarantined"));
  CHECK(pool.check().damaged == 0);
}

TEST_CASE("A file that is truncated while in use is not taken for a bad medium") {
  PoolFile pool;
  const std::string said = output_before_sigbus(pool, [&](char* /*base*/) {
    if (truncate(pool.options.path.c_str(), static_cast<off_t>(raw(kLanesOffset))) != 0) _exit(1);
  });
  CHECK_THAT(said, Has("truncated while in use"));
  CHECK(!read_state(pool.bytes().data(), State::Quarantine));
}

}  // namespace dewar::storage::sample
