// After any crash, the backlog ends exactly where the data does: running the commands up to its end
// gives the keys that the pool holds, and all that it offers to replicas is what was written.
#include "storage/backlog.h"

#include <fmt/core.h>
#include <utility>

#include "proto/parser.h"
#include "tests/crash/scenario.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

class Tape final : public BacklogReader {
 public:
  void keep(std::string_view more) noexcept override { bytes += more; }
  void wake() noexcept override {}
  void read_all(const Backlog& backlog) {
    for (std::string_view more; !(more = backlog.peek(*this)).empty(); next += more.size())
      keep(more);
  }

  std::string bytes;
};

// The keys after each whole command or transaction, by offset.
std::map<std::uint64_t, Contents> replay(std::string_view commands) {
  std::map<std::uint64_t, Contents> states{{0, {}}};
  Contents contents;
  proto::Parser parser;
  bool in_multi = false;
  for (std::uint64_t at = 0; at < commands.size();) {
    proto::Progress progress;
    std::vector<std::string_view> words;
    if (parser.parse(commands.substr(at), {}, progress, words) != proto::Parse::Complete) break;
    at += parser.consumed();
    if (words[0] == "SET") contents[std::string(words[1])] = words[2];
    if (words[0] == "DEL") contents.erase(std::string(words[1]));
    if (words[0] == "FLUSHALL") contents.clear();
    in_multi = words[0] == "MULTI" || (in_multi && words[0] != "EXEC");
    if (!in_multi) states[at] = contents;
  }
  return states;
}

enum class Backing : std::uint8_t { Pmem, Synced, Logged, EverySecond, Unsynced };

class BacklogRun {
 public:
  BacklogRun(std::uint64_t seed, Backing medium, bool replica)
      : random_(mix(seed)),
        medium_(medium),
        replica_(replica),
        pool_(medium == Backing::Pmem ? Disk::Kind::Pmem : Disk::Kind::File, tiny_pool_bytes(26)) {
    pool_.options.sync_always = medium < Backing::EverySecond;
    pool_.options.sync_every_second = medium == Backing::EverySecond;
    pool_.options.log_bytes =
        medium == Backing::Logged || medium == Backing::EverySecond ? 1024 << seed % 5 : 0;
    pool_.start();
    REQUIRE(Backlog(*pool_.store).open(*pool_.session, (1 + seed % 4) * kTinyChunk, 0, 0) ==
            Status::Ok);
    if (medium == Backing::EverySecond) sync();
  }

  // Each process starts from one of the last one's crashes.
  void run_process() {
    Backlog backlog(*pool_.store);
    {
      Txn txn(*pool_.session, Intent::Read);
      txn.declare_all();
      backlog.set_follows(replica_);
    }
    tape_.bytes.resize(backlog.end());
    REQUIRE(backlog.attach(tape_, backlog.end()));
    pool_.at_barrier = [this](Barrier /*why*/) { crash(); };
    for (int i = 0; i < 40; ++i) {
      const std::uint64_t acknowledged = backlog.end();
      images_.clear();
      step();
      const std::size_t during = images_.size();
      crash();
      tape_.read_all(backlog);
      const std::map<std::uint64_t, Contents> states = replay(tape_.bytes);
      for (std::size_t n = 0; n < images_.size(); ++n)
        check(images_[n], states, n < during ? acknowledged : backlog.end());
    }
    evicted += pool_.store->stats().evicted;
    expired += pool_.store->stats().expired;
    pool_.at_barrier = {};
    backlog.detach(tape_);
    pool_.start(std::move(images_[random_.below(images_.size())].disk));
  }

  std::uint64_t evicted = 0;
  std::uint64_t expired = 0;
  std::uint64_t offered = 0;

 private:
  struct Image {
    Disk disk;
    bool keeps_all;  // that was acknowledged
  };

  void crash() {
    const bool cut = medium_ != Backing::Unsynced && random_.below(4) != 0;
    images_.push_back({cut ? pool_.disk.after_power_cut(random_) : pool_.disk.after_kill(),
                       !cut || medium_ != Backing::EverySecond});
  }

  void check(const Image& image, const std::map<std::uint64_t, Contents>& states,
             std::uint64_t acknowledged) {
    const Millis time = std::exchange(pool_.clock.time, 1);  // before every deadline
    const Contents contents = pool_.recover(image.disk);
    Disk disk = image.disk;
    const Store store(pool_.options, std::make_unique<SimulatedMedium>(
                                         disk, nullptr, SimulatedMedium::Tracking::Off));
    pool_.clock.time = time;
    Backlog backlog(store);
    const auto state = states.find(backlog.end());
    REQUIRE((backlog.exists() && state != states.end() && state->second == contents &&
             (backlog.end() >= acknowledged || !image.keeps_all)));
    // A replica asks from the end of a command. It may be refused, but never sent anything wrong.
    Tape tape;
    const auto oldest = std::find_if(
        states.begin(), state, [&](const auto& each) { return backlog.attach(tape, each.first); });
    if (oldest == state) return;
    const std::uint64_t from = oldest->first;
    tape.read_all(backlog);
    backlog.detach(tape);
    REQUIRE(tape.bytes == tape_.bytes.substr(from, backlog.end() - from));
    offered += tape.bytes.size();
  }

  void sync() {
    pool_.clock.time += 1000;
    pool_.store->sync_log();
  }

  void step() {
    Session& session = *pool_.session;
    pool_.clock.time += 5;
    const std::uint64_t draw = random_.below(12);
    if (draw == 0) return void(session.maintain());
    if (draw == 1 && medium_ == Backing::EverySecond) return sync();
    if (draw == 2)
      return Backlog(*pool_.store).resize(session, (1 + random_.below(4)) * kTinyChunk);
    if (draw > 5) return transact();
    session.begin_batch();
    for (std::uint64_t left = 1 + random_.below(3); left > 0; --left) {
      if (replica_ ||
          !session.try_put(0, session.key(name()), value(), deadline(), [](bool /*created*/) {}))
        transact();
    }
    REQUIRE(session.end_batch() == Status::Ok);
  }

  std::string_view name() {
    return std::string_view("abcdefghijklmnopqrstuvwxyz0123456789").substr(random_.below(36), 1);
  }
  std::string value() {
    const std::size_t size = random_.below(random_.below(3) == 0 ? 2500 : 150);
    return fmt::format("{:-<{}}", random_.next(), size + 1);
  }
  Millis deadline() { return random_.below(4) == 0 ? pool_.clock.time + 30 : kNoExpiry; }

  void transact() {
    Session& session = *pool_.session;
    Txn txn(session, Intent::Grow);
    txn.declare_all();
    BacklogText sent;  // by a replica's primary
    const auto tell = [&](std::initializer_list<std::string_view> words) {
      (replica_ ? sent : txn.backlog_text()).add(0, words);
    };
    for (std::uint64_t left = random_.below(3) == 0 ? 1 + random_.below(6) : 1;
         left > 0 && txn.status() == Status::Ok; --left) {
      const Key key = session.key(name());
      if (random_.below(150) == 0) {
        txn.flush_all();
        tell({"FLUSHALL"});
      } else if (random_.below(replica_ ? 2 : 6) == 0) {
        txn.erase(0, key);
        tell({"DEL", key.name});
      } else {
        const std::string text = value();
        txn.put(0, key, text, deadline());
        tell({"SET", key.name, text});
      }
      txn.end_command();
    }
    if (random_.below(20) == 0) return;
    sent.enclose();
    sent.finish();
    if (replica_) txn.relay(sent.finished().bytes, 0);
    static_cast<void>(txn.commit());
  }

  Random random_;
  const Backing medium_;
  const bool replica_;
  Tape tape_;
  Scenario pool_;
  std::vector<Image> images_;
};

}  // namespace

TEST_CASE("the backlog, and a replica's position, are exactly as durable as the data",
          "[backlog]") {
  const bool replica = GENERATE(false, true);
#ifdef DEWAR_SANITIZED
  const Backing medium = Backing::Logged;
#else
  const Backing medium = GENERATE(Backing::Pmem, Backing::Synced, Backing::Logged,
                                  Backing::EverySecond, Backing::Unsynced);
#endif
  std::uint64_t evicted = 0;
  std::uint64_t expired = 0;
  std::uint64_t offered = 0;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    INFO("seed " << seed << ", medium " << static_cast<int>(medium)
                 << (replica ? ", replica" : ""));
    BacklogRun run(seed, medium, replica);
    for (int process = 0; process < 4; ++process) run.run_process();
    evicted += run.evicted;
    expired += run.expired;
    offered += run.offered;
  }
  CHECK((evicted == 0) == replica);
  CHECK((expired == 0) == replica);
  CHECK(offered > 100'000);
}

}  // namespace dewar::test::sim
