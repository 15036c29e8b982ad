// The real server under concurrent writers, killed at random moments.
//
// DEWAR_KILLS is the number of kills, and DEWAR_KILL_SEED chooses the requests and the moments. The
// scheduler has its say too, so one seed does not give the same run twice.
#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "storage/admin.h"
#include "storage/pool/persister.h"
#include "tests/crash/kill_model.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr unsigned kKillWriters = 4;
// Written once. They give recovery some work, and must outlive every kill.
constexpr unsigned kBystanderKeys = 2000;

// One MSET gives them all the next number. It overflows its lane, and takes long to apply.
constexpr unsigned kWideKeys = 300;

Words on_wide_keys(const std::string& verb, const Words& after_each = {}) {
  Words command{verb};
  for (unsigned i = 0; i < kWideKeys; ++i) {
    command.push_back(fmt::format("wide:{}", i));
    command.insert(command.end(), after_each.begin(), after_each.end());
  }
  return command;
}

std::uint64_t kill_setting(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class KillFixture {
 public:
  struct Tally {
    std::uint64_t under_load = 0;
    std::uint64_t in_a_lane = 0;  // of those, between a transaction's commit and its retirement
    std::uint64_t in_recovery = 0;
    std::uint64_t just_after_recovery = 0;
    [[nodiscard]] std::uint64_t kills() const {
      return under_load + in_recovery + just_after_recovery;
    }
  };

  explicit KillFixture(std::uint64_t seed) : random_(seed) {
    // Only a pool on a disk has a redo log, and /tmp may be in memory.
    const std::string& folder = server_.dir().path();
    pool_ = access("/var/tmp", W_OK) == 0 ? "/var/tmp" + folder.substr(folder.rfind('/')) + ".pool"
                                          : server_.pool_path();
    for (unsigned i = 0; i < kKillWriters; ++i) writers_.emplace_back(i, seed);
  }
  ~KillFixture() { unlink(pool_.c_str()); }

  // Each run has its own durability and threads, so each kind of run recovers from every other.
  void choose_next_run() {
    const std::uint64_t mode = random_.below(4);
    flags_ = {"--pool-path",        pool_,
              "--pool-sync",        mode == 1 ? "always" : mode == 3 ? "everysec" : "no",
              "--threads",          std::to_string(2 + random_.below(3)),
              "--dram-size",        random_.below(4) == 0 ? "0" : "4mb",
              "--maxmemory-policy", "noeviction"};
    environment_ = {mode == 2 ? "PMEM_IS_PMEM_FORCE=1" : "PMEM_IS_PMEM_FORCE=0"};
    history_ += fmt::format("\n{} pool-sync {}", environment_[0], flags_[3]);
    history_.erase(0, history_.size() - std::min<std::size_t>(history_.size(), 200));
  }

  void start() {
    choose_next_run();
    server_.set_environment(environment_);
    server_.start(flags_);
    if (!view_) view_ = storage::open_medium(pool_, storage::Access::Inspect, 0);
  }

  void write_bystanders() {
    Words command{"MSET"};
    for (const std::string& key : bystanders()) command.insert(command.end(), {key, key});
    REQUIRE(Connection(server_.port())(command) == "OK");
    REQUIRE(Connection(server_.port())(on_wide_keys("MSET", {"0"})) == "OK");
  }

  void check_bystanders() {
    Words command = bystanders();
    command.insert(command.begin(), "MGET");
    CHECK((Connection(server_.port()).call(command).texts() == bystanders()));
  }

  void kill_under_load() {
    std::atomic<std::uint64_t> pipelines{0};
    std::atomic<unsigned> ended{0};
    std::vector<std::thread> threads;
    threads.reserve(kKillWriters + 1);
    for (unsigned i = 0; i <= kKillWriters; ++i) {
      threads.emplace_back([&, i, port = server_.port()] {
        try {
          for (RawConnection connection(port);; ++pipelines) {
            i < kKillWriters ? writers_[i].write_some(connection) : write_wide_keys(connection);
          }
        } catch (const std::runtime_error&) {
          ++ended;
        }
      });
    }
    const std::uint64_t wanted = 1 + random_.below(24);
    const bool busy = eventually([&] { return pipelines >= wanted || ended > 0; });
    std::this_thread::sleep_for(std::chrono::microseconds(random_.below(3000)));
    if (random_.below(3) == 0) watch_for_a_committed_lane();
    const unsigned ended_early = ended;
    kill(server_.pid(), SIGKILL);
    const int exit_code = server_.stop(SIGKILL);
    for (std::thread& thread : threads) thread.join();
    INFO(server_.log());
    REQUIRE((busy && ended_early == 0 && exit_code == 128 + SIGKILL));
    ++tally_.under_load;
    tally_.in_a_lane += has_committed_lane() ? 1 : 0;
  }

  // The server increments the header's count of starts just before it recovers.
  void kill_in_recovery() {
    choose_next_run();
    const storage::Offset starts = storage::state_offset(storage::State::Starts, 0);
    const storage::Word before = pool_word(starts);
    Words argv{build_path("dewar-server"), "--dir", server_.dir().path(), "--port",
               std::to_string(server_.port())};
    argv.insert(argv.end(), flags_.begin(), flags_.end());
    Process process(argv, environment_);
    while (pool_word(starts) == before && process.running()) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random_.below(quickest_recovery_us_)));
    process.signal(SIGKILL);
    INFO(process.output());
    REQUIRE(process.wait() == 128 + SIGKILL);
    const bool ready = process.output().find("came back") != std::string::npos;
    ++(ready ? tally_.just_after_recovery : tally_.in_recovery);
  }

  void check_stopped_pool() {
    INFO("the latest runs:" << history_);
    const Words findings = storage::check_pool(pool_, {}).findings;
    CAPTURE(findings);
    REQUIRE(findings.empty());
  }

  void check_served_keys() {
    INFO("after " << tally_.kills() << " kills; the latest runs:" << history_);
    INFO(server_.log());
    RawConnection connection(server_.port());
    long long total = 0;
    std::size_t keys = kBystanderKeys + kWideKeys;
    const auto number = [&](const Words& command) {
      return std::stoll("0" + connection.call(command).text);
    };
    for (ModelledWriter& writer : writers_) {
      const std::string wrong = writer.reconcile(connection);
      INFO(wrong);
      REQUIRE(wrong.empty());
      REQUIRE(number({"HGET", ModelledWriter::kSharedLedger, writer.name()}) == writer.share());
      total += writer.share();
      keys += writer.key_count();
    }
    REQUIRE(number({"GET", ModelledWriter::kSharedTotal}) == total);
    const Words wide = connection.call(on_wide_keys("MGET")).texts();
    if (wide.at(0) == std::to_string(wide_number_ + 1)) ++wide_number_;
    REQUIRE(wide == Words(kWideKeys, std::to_string(wide_number_)));
    REQUIRE(connection("DBSIZE") == fmt::format(":{}", keys + (total > 0 ? 2 : 0)));
    const std::string tiers = connection("INFO tiers");
    REQUIRE_THAT(tiers, Has("pool_start:recovered") && Has("pool_corrupt_records:0"));
    const double recovery_ms = std::stod(tiers.substr(tiers.find("pool_recovery_ms:") + 17));
    quickest_recovery_us_ =
        std::min(quickest_recovery_us_, 1 + static_cast<std::uint64_t>(recovery_ms * 1000));
  }

  [[nodiscard]] const Tally& tally() const { return tally_; }

  [[nodiscard]] std::string summary() const {
    std::uint64_t acknowledged = 0;
    std::uint64_t kept = 0;
    for (const ModelledWriter& writer : writers_) {
      acknowledged += writer.acknowledged();
      kept += writer.kept_unacknowledged();
    }
    return fmt::format(
        "{} kills: {} under load ({} with a committed lane), {} in recovery, {} just after it; {} "
        "requests acknowledged, and {} more kept that were in flight",
        tally_.kills(), tally_.under_load, tally_.in_a_lane, tally_.in_recovery,
        tally_.just_after_recovery, acknowledged, kept);
  }

 private:
  void write_wide_keys(Requester& server) {
    const std::string reply = server(on_wide_keys("MSET", {std::to_string(wide_number_ + 1)}));
    if (reply != "OK") throw std::runtime_error(reply);
    ++wide_number_;
  }

  static Words bystanders() {
    Words keys;
    for (unsigned i = 0; i < kBystanderKeys; ++i) keys.push_back(fmt::format("bystander:{}", i));
    return keys;
  }

  [[nodiscard]] storage::Word pool_word(storage::Offset at) const {
    return storage::load_word(view_->bytes().data() + raw(at));
  }

  // A lane is committed for microseconds, so a kill at a random time seldom finds one.
  void watch_for_a_committed_lane() const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    while (!has_committed_lane() && std::chrono::steady_clock::now() < deadline) {
    }
  }

  [[nodiscard]] bool has_committed_lane() const {
    const storage::Options::Shape shape;
    for (std::uint64_t lane = 0; lane < shape.lanes; ++lane) {
      if (pool_word(storage::kLanesOffset + lane * shape.lane_bytes) != 0) return true;
    }
    return false;
  }

  storage::Random random_;
  TestServer server_{TestServer::NotStarted{}};
  std::string pool_;
  std::unique_ptr<storage::Medium> view_;
  Words flags_;
  Words environment_;
  std::string history_;
  std::vector<ModelledWriter> writers_;
  std::uint64_t quickest_recovery_us_ = 2000;
  std::uint64_t wide_number_ = 0;
  Tally tally_;
};

}  // namespace

TEST_CASE("kill -9 at any moment leaves no write lost, stale, torn or split", "[kill][threads]") {
  const std::uint64_t kills = kill_setting("DEWAR_KILLS", 30);
  const std::uint64_t seed = kill_setting("DEWAR_KILL_SEED", 1);
  CAPTURE(seed);
  storage::Random random(~seed);
  KillFixture fixture(seed);
  fixture.start();
  fixture.write_bystanders();
  while (fixture.tally().kills() < kills) {
    fixture.kill_under_load();
    while (fixture.tally().kills() < kills && random.below(4) == 0) fixture.kill_in_recovery();
    if (random.below(4) == 0) fixture.check_stopped_pool();
    fixture.start();
    fixture.check_served_keys();
  }
  fixture.check_bystanders();
  fmt::print("{}\n", fixture.summary());
}

}  // namespace dewar::test
