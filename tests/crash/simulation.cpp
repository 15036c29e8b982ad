#include "tests/crash/simulation.h"

#include <fmt/core.h>

#include "tests/crash/simulated_process.h"

namespace dewar::test::sim {
namespace {

constexpr unsigned kProcesses = 8;
constexpr unsigned kLastSteps = 8;
constexpr unsigned kImagesPerBarrier = 2;
constexpr Millis kMaxDowntime = 1'000'000;
// Images are read at this time, so that a key is missing only if its word is gone.
constexpr Millis kBeforeEveryDeadline = 1;

// The largest string that an empty tiny pool is sure to take.
std::size_t room_in_empty_pool(std::uint64_t pool_bytes) {
  const std::uint64_t chunks = (pool_bytes - tiny_pool_bytes(0)) / kTinyChunk;
  const std::uint64_t tables = 1 + (chunks - 1) / (kTinyChunk / sizeof(ChunkEntry));
  return (chunks - tables - 4) * kTinyChunk;
}

// The sizes range from no log, through one that most commits overflow, to one that holds a hundred
// commits.
std::uint64_t draw_log_bytes(Random& random) {
  return std::array<std::uint64_t, 5>{0, 256, 1024, 4096, 16384}[random.below(5)];
}

bool takes_a_write(Session& session, std::size_t bytes) {
  const std::string value(bytes, 'p');
  const Key key = session.key("probe");
  Txn write(session, Intent::Grow);
  write.declare(0, key);
  write.put(0, key, value);
  if (write.commit() != Status::Ok) return false;
  Txn read(session, Intent::Read);
  read.declare(0, key);
  const Item item = read.find(0, key);
  return item && read.string(item) == value && read.commit() == Status::Ok;
}

// Fills `seen`, and checks what must be true of any store, whatever its keys. Returns a description
// of the fault, or an empty string.
std::string examine(Store& store, Digests& seen, bool thoroughly) {
  Session session(store);
  std::uint64_t keys = 0;
  std::uint64_t bytes = 0;
  Txn txn(session, Intent::Shrink);
  txn.declare_all();
  for (Cell cell = 0; cell < kCells; ++cell) {
    const Item item = txn.find(db_of(cell), session.key(name_of(cell)));
    seen[cell] = digest_of(txn, item);
    keys += item ? 1 : 0;
    bytes += item ? txn.footprint(item) - sizeof(Word) : 0;
  }
  const Stats stats = store.stats();
  const Status status = txn.commit();
  if (stats.corrupt_records != 0 || status != Status::Ok) return "the pool is damaged";
  if (store.report().recovered_keys != keys)
    return fmt::format("{} keys are counted, and {} found", store.report().recovered_keys, keys);
  if (stats.pool_used != bytes)
    return fmt::format("{} bytes are in use, and keys hold {}", stats.pool_used, bytes);
  if (!thoroughly) return takes_a_write(session, 10) ? "" : "the store takes no write";
  for (Cell cell = 0; cell < kCells; ++cell) {
    Txn erase(session, Intent::Shrink);
    erase.declare_all();
    erase.erase(db_of(cell), session.key(name_of(cell)));
    if (erase.commit() != Status::Ok) return "the store takes no delete";
  }
  return takes_a_write(session, room_in_empty_pool(stats.pool_size)) ? "" : "chunks have leaked";
}

}  // namespace

SimulatedProcess::SimulatedProcess(History& shared, Leftovers leftovers)
    : history(shared),
      model(std::move(leftovers.model)),
      disk_(std::move(leftovers.disk)),
      may_be_empty_(leftovers.may_be_empty),
      fragile_(leftovers.fragile),
      unsynced_(std::move(leftovers.unsynced)),
      cut_(leftovers.cut) {
  if (leftovers.clean && one_in(2)) {
    disk_ = disk_.copied();
    reach("a copy of a clean pool");
  }
  choose_options();
}

void SimulatedProcess::choose_options() {
  Random& random = history.random;
  const bool file = disk_.kind() == Disk::Kind::File;
  ordered_ = file && one_in(3);
  fragile_ |= ordered_;
  ends_early_ = one_in(3);
  sync_may_fail_ = file && one_in(4);
  unwatched_from_ = random.below(8);
  unwatched_to_ = unwatched_from_ + (one_in(2) ? random.below(150) : 0);

  if (one_in(10)) history.pool_bytes += random.below(16) * kTinyChunk;
  if (one_in(16)) {
    options.max_downtime = kMaxDowntime;
    history.clock.time += 2 * kMaxDowntime;
    may_be_empty_ = true;
  }
  options.size = history.pool_bytes;
  options.shape = history.shape;
  options.clock = &history.clock;
  options.sync_every_second = file && !ordered_ && one_in(2);
  options.sync_always = !ordered_ && !options.sync_every_second;
  if (one_in(6)) history.log_bytes = draw_log_bytes(random);
  options.log_bytes = history.log_bytes;
  options.limits.policy = one_in(2) ? Policy::AllKeys : static_cast<Policy>(random.below(6));
  options.limits.dram_bytes = one_in(3) ? 0 : 8192 << random.below(4);
  options.limits.index_bytes = one_in(8) ? 400 : 0;
  options.logged_collections = one_in(4);
}

Leftovers SimulatedProcess::run() {
  bool clean = false;
  try {
    Store store(options, std::make_unique<SimulatedMedium>(disk_, static_cast<Observer*>(this)));
    if (!leftovers_) {
      reach(fmt::format("start: {}", name(store.report().start)));
      phase_ = Plan::Phase::Serving;
      deferred_ = store.syncs_in_background();
      learn_what_survived(store);
      serve(store);
      constexpr std::array kEvents{
          "split", "merge", "compaction", "move", "conversion", "staged conversion", "freeing"};
      static_assert(kEvents.size() == kPartEvents);
      for (std::size_t i = 0; i < kEvents.size(); ++i) {
        if (store.stats().part_events[i] != 0) reach(fmt::format("parts: {}", kEvents[i]));
      }
    }
    phase_ = Plan::Phase::Closing;
    clean = !leftovers_ && store.close() && !leftovers_;
  } catch (const OpenError& error) {
    if (!sync_failed_) violate(error.what());
  }
  if (disk_.bypassed()) violate("a store bypassed the persister");
  if (clean) {
    fragile_ = false;
    unsynced_.clear();
    check_images("a clean stop", kImagesPerBarrier);
    return {one_in(2) ? disk_.after_kill() : disk_.after_power_cut(history.random), model, false,
            false, true};
  }
  if (!leftovers_) return {disk_, model};
  // The process outlives a failed sync for a while, and must do no harm in that time.
  if (sync_failed_) leftovers_->disk = disk_.after_dropping_failed_pages(history.random);
  return std::move(*leftovers_);
}

// Only keys that were in doubt are read: the rest stay unverified, as they would in a server.
void SimulatedProcess::learn_what_survived(Store& store) {
  const Millis time = std::exchange(history.clock.time, kBeforeEveryDeadline);
  const bool empty = store.report().recovered_keys == 0;
  Digests seen{};
  Session session(store);
  Txn txn(session, Intent::Read);
  txn.declare_all();
  for (Cell cell = 0; cell < kCells && !empty; ++cell) {
    const std::optional<Digest> known = cut_ ? std::nullopt : model.certain(cell);
    seen[cell] = known ? *known : digest_of(txn, txn.find(db_of(cell), session.key(name_of(cell))));
  }
  if (txn.commit() != Status::Ok || store.stats().corrupt_records != 0)
    violate("the next process finds damage");
  history.clock.time = time;
  judge(seen, Crash::Kill, "the next process");
  for (const Model& earlier : unsynced_) {
    if (cut_ && !earlier.explain(seen).empty()) model = earlier;
  }
  unsynced_.clear();
  cut_ = false;
  model.adopt(seen);
  may_be_empty_ = false;
  fragile_ = ordered_;
  check_images("the first reads", kImagesPerBarrier);
}

void SimulatedProcess::serve(Store& store) {
  std::vector<std::function<void()>> clients;
  const unsigned client_count = one_in(3) ? 1 : kClients;
  for (unsigned client_id = 0; client_id < client_count; ++client_id)
    clients.emplace_back([this, &store, client_id] { run_client(*this, store, client_id); });
  serving_ = &store;
  scheduler_.run(clients);
  serving_ = nullptr;
}

bool SimulatedProcess::begin_step(unsigned client_id) {
  if (leftovers_ || !history.outcome.violation.empty() || steps_ >= unwatched_to_ + kLastSteps)
    return false;
  ++steps_;
  stepping_ |= 1U << client_id;
  return true;
}

void SimulatedProcess::end_step(unsigned client_id) {
  stepping_ &= ~(1U << client_id);
  for (UnexplainedLoss& loss : losses_) {
    loss.clients &= stepping_;
    if (loss.clients == 0 && !sync_failed_) violate(loss.complaint);
  }
  if (watched()) check_images("a reply", 1);
  moved_head_ &= ~(1U << client_id);
  if (one_in(watched() ? 2 : 8)) Scheduler::yield();
}

void SimulatedProcess::acknowledge(unsigned client_id) {
  if (sync_failed_) violate("a transaction was acknowledged after a failed sync");
  remember_model();
  model.acknowledge(client_id);
}

void SimulatedProcess::remember_model() {
  if (deferred_) unsynced_.push_back(model);
}

void SimulatedProcess::removed(const ValuePtr& value) {
  if (leftovers_) {
    leftovers_->model.excuse(value);
    for (Model& earlier : leftovers_->unsynced) earlier.excuse(value);
  }
  remember_model();
  // A removal is reported some time after it is logged.
  for (Model& earlier : unsynced_) earlier.excuse(value);
  model.remove(value);
  std::erase_if(losses_, [&](UnexplainedLoss& loss) {
    for (Model::Missing& way : loss.ways) {
      std::erase(way, value);
      if (way.empty()) return true;
    }
    return false;
  });
}

void SimulatedProcess::reach(const std::string& what) {
  if (watched()) ++history.outcome.reached[what];
}

const char* SimulatedProcess::mode() const {
  if (disk_.kind() == Disk::Kind::Pmem) return "pmem";
  if (ordered_) return "pool-sync no";
  if (history.log_bytes == 0) return "no redo log";
  return options.sync_every_second ? "pool-sync everysec" : "pool-sync always";
}

void SimulatedProcess::violate(const std::string& what) {
  if (!history.outcome.violation.empty()) return;
  history.outcome.violation =
      fmt::format("seed {}, {}, step {}: {}", history.plan.seed, mode(), steps_, what);
}

bool SimulatedProcess::watched() const {
  return !leftovers_ && history.outcome.violation.empty() &&
         (steps_ <= unwatched_from_ || steps_ > unwatched_to_ || moved_head_ != 0);
}

bool SimulatedProcess::may_end() const {
  return !leftovers_ && (phase_ == Plan::Phase::Opening ? ends_early_ : steps_ > unwatched_to_);
}

void SimulatedProcess::after_store() {
  // With everysec a transaction has no barriers, so these are the moments in the middle of one.
  if (deferred_ && one_in(32)) {
    Scheduler::yield();
    if (watched()) check_images("a store", 1);
  }
  if (!may_end() || !one_in(phase_ == Plan::Phase::Opening ? 200 : 300)) return;
  reach("a death between two stores");
  end_here();
}

Observer::Verdict SimulatedProcess::before_barrier(const Persister* writer,
                                                   std::optional<Barrier> why) {
  const unsigned client_bit = 1U << scheduler_.running();
  const std::ptrdiff_t covered = std::ssize(unsynced_);
  if (serving_ != nullptr) {
    const std::uint64_t relocated = serving_->stats().relocated;
    if (std::exchange(relocated_, relocated) != relocated) moved_head_ |= client_bit;
  }
  if (one_in(watched() ? 3 : 16)) Scheduler::yield();
  if (disk_.bypassed()) violate("a store bypassed the persister");
  if (watched()) {
    if (why) recognize(writer, *why);
    check_images(why ? fmt::format("barrier {}", static_cast<int>(*why)) : "a whole sync",
                 kImagesPerBarrier);
  }
  if (why == Barrier::Retire || why == Barrier::LaneRetire || why == Barrier::LogCommit)
    moved_head_ &= ~client_bit;
  const std::optional<Plan::Omission>& omission = history.plan.omission;
  const bool omitted = omission && omission->barrier == why && omission->phase == phase_;
  if (may_end() && one_in(phase_ == Plan::Phase::Serving ? 20 : 4)) {
    const bool syncs = writer == nullptr || writer->durability() == Durability::Msync;
    if (sync_may_fail_ && syncs) {
      reach(phase_ == Plan::Phase::Opening ? "a failed sync while opening" : "a failed sync");
      sync_failed_ = true;
      // Without its syncs the pool is lost. With everysec it may go back, as after a power cut.
      leave(disk_, may_be_empty_ || fragile_, true, true);
      return Verdict::Fail;
    }
    end_here();
  }
  if (why == Barrier::LogSync) unsynced_.erase(unsynced_.begin(), unsynced_.begin() + covered);
  return omitted ? Verdict::LeaveOut : Verdict::Hold;
}

// Records which path of the protocol has been reached, judging by the words that this barrier is
// about to make durable.
void SimulatedProcess::recognize(const Persister* writer, Barrier why) {
  const std::span<const Word> words = disk_.words();
  if (phase_ == Plan::Phase::Opening) {
    if (why == Barrier::FormatBody) reach("creation");
    if (why == Barrier::GrowTables) reach("growth");
    if (why == Barrier::DiscardWipe) reach("discard");
    if (why == Barrier::LaneApply) reach("recovery: redo");
    if (why == Barrier::Repair) reach("recovery: repair");
    if (why == Barrier::LogInherit) inherited_log_ = true;
    if (why == Barrier::LogDrop && std::exchange(inherited_log_, false))
      reach("log: redone and dropped");
    if (why == Barrier::RunStatus && inherited_log_) reach("log: resumed");
    return;
  }
  if (model.in_flight(0) && model.in_flight(1)) reach("two transactions at once");
  if (why == Barrier::Publish && (moved_head_ >> scheduler_.running() & 1) != 0)
    reach("relocation: head");
  if (why == Barrier::Release) reach("release of extents");
  if (why == Barrier::LogStart) reach("log: checkpoint");
  if (why == Barrier::LogCommit) reach("log: commit");
  if (why == Barrier::LogSync)
    reach(model.in_flight(scheduler_.running()) ? "everysec: a full ring" : "everysec: sync");
  if (why == Barrier::LogStart && deferred_) reach("everysec: checkpoint");
  if (why == Barrier::LaneCommit && disk_.kind() == Disk::Kind::File && !ordered_ &&
      history.log_bytes != 0)
    reach("log: too short for a commit");
  for (const Disk::Pending& store : disk_.pending()) {
    if (store.writer != writer) continue;
    const Offset at{store.index * sizeof(Word)};
    if (why == Barrier::LaneCommit && unseal_marked(store.value, raw(at))) {
      const Word bytes = sizeof(LaneHeader) + words[store.index + 1] * sizeof(Word);
      reach(bytes > history.shape.lane_bytes ? "lane overflow" : "lane");
    } else if (why == Barrier::ChunkPublish && ChunkFormat::decode(store.value, at)) {
      const Word before = std::exchange(formats_[store.index], store.value);
      if (before != 0 && before != store.value) reach("chunk reassignment");
    } else if (why == Barrier::Publish || why == Barrier::LaneApply) {
      if (const CommitWord word(store.value); word.intact(at) && word.is_extent()) {
        reach(why == Barrier::Publish ? "relocation: extent" : "relocation: head with extents");
      } else if (at >= kLanesOffset && unseal_marked(store.value, kLengthSalt)) {
        ++appends[scheduler_.running()];
      }
    }
  }
}

bool SimulatedProcess::empties(Crash crash) const {
  return may_be_empty_ || crash == Crash::Copy || (crash == Crash::PowerCut && fragile_);
}

SimulatedProcess::Crash SimulatedProcess::choose_crash() {
  if (one_in(64)) return Crash::Copy;
  // With pool-sync no, nearly every power cut just empties the pool.
  return one_in(8) != (ordered_ && phase_ == Plan::Phase::Serving) ? Crash::Kill : Crash::PowerCut;
}

void SimulatedProcess::check_images(const std::string& moment, unsigned count) {
  std::vector<std::uint64_t> made;
  for (unsigned i = 0; i < count && !leftovers_; ++i) {
    const Crash crash = choose_crash();
    Disk image = crash == Crash::PowerCut ? disk_.after_power_cut(history.random)
                 : crash == Crash::Kill   ? disk_.written_back()
                                          : disk_.copied();
    const std::uint64_t fingerprint = image.fingerprint();
    if (std::find(made.begin(), made.end(), fingerprint) != made.end()) continue;
    made.push_back(fingerprint);
    history.outcome.trace = mix(history.outcome.trace + fingerprint);
    constexpr std::array kCrashNames{"a power cut", "kill -9", "a copy"};
    const char* crash_name = kCrashNames[static_cast<unsigned>(crash)];
    reach(fmt::format("image: {} on {}", crash_name,
                      disk_.kind() == Disk::Kind::Pmem ? "pmem" : "a file"));
    check(std::move(image), crash, fmt::format("{} at {}", crash_name, moment));
  }
}

void SimulatedProcess::check(Disk image, Crash crash, const std::string& label) {
  // Recovery's own threads contend for locks, and the model must not move on meanwhile.
  const Scheduler::Uninterrupted uninterrupted;
  ++history.outcome.images;
  ManualClock clock;
  clock.time = kBeforeEveryDeadline;
  std::string logged;
  Options plain;
  plain.shape = history.shape;
  plain.clock = &clock;
  plain.limits.dram_bytes = 0;
  plain.recovery_threads = one_in(100) ? 3 : 1;
  plain.log = [&](Severity /*severity*/, std::string_view line) { logged.append("; ") += line; };
  Digests seen{};
  try {
    Store store(plain,
                std::make_unique<SimulatedMedium>(image, nullptr, SimulatedMedium::Tracking::Off));
    const std::string fault = examine(store, seen, one_in(16));
    if (!fault.empty() || !logged.empty()) violate(fmt::format("{}: {}{}", label, fault, logged));
  } catch (const OpenError& error) {
    violate(fmt::format("{}: {}", label, error.what()));
  }
  judge(seen, crash, label);
}

void SimulatedProcess::judge(const Digests& seen, Crash crash, const std::string& label) {
  if (empties(crash) && seen == Digests{}) return;
  std::vector<Model::Missing> ways = model.explain(seen);
  if (crash == Crash::PowerCut || cut_) {
    const bool is_current = !ways.empty();
    for (const Model& earlier : unsynced_)
      std::ranges::move(earlier.explain(seen), std::back_inserter(ways));
    if (!is_current && !ways.empty()) reach("everysec: a power cut goes back");
  }
  if (std::any_of(ways.begin(), ways.end(), [](const auto& way) { return way.empty(); })) return;
  std::string complaint = fmt::format("{}:{}", label, model.differences(seen));
  if (ways.empty() || stepping_ == 0) return violate(complaint);
  losses_.push_back({std::move(ways), stepping_, std::move(complaint)});
}

// The threads cannot be stopped here, so they finish their steps on a disk that no longer counts.
void SimulatedProcess::end_here() {
  if (phase_ == Plan::Phase::Opening) reach("a death while opening");
  if (one_in(3)) {
    reach("a power cut, then more work");
    Disk left = disk_.after_power_cut(history.random);
    if (!empties(Crash::PowerCut) && one_in(3)) {
      reach("a lost page cache, then more work");
      left = left.in_the_boot_of(disk_);
    }
    leave(std::move(left), empties(Crash::PowerCut), false, true);
  } else {
    if (!disk_.pending().empty()) reach("kill -9 with stores pending, then more work");
    leave(disk_.after_kill(), may_be_empty_, fragile_, false);
  }
}

void SimulatedProcess::leave(Disk disk, bool may_be_empty, bool fragile, bool cut) {
  leftovers_ =
      Leftovers{std::move(disk), model, may_be_empty, fragile, false, unsynced_, cut || cut_};
}

void simulate(const Plan& plan, Outcome& outcome) {
  History history{plan, outcome, Random(mix(plan.seed)), tiny_shape(plan.seed), 0, {}, {}, 0};
  Random& random = history.random;
  history.shape.lanes = 1 + random.below(2);
  history.shape.lane_bytes = 64 << random.below(2);
  history.shape.hash_bits = std::array{5U, 8U, 64U}[random.below(3)];
  history.shape.shard_bits = random.below(4);
  history.pool_bytes = tiny_pool_bytes(16 + random.below(48));
  history.sizes = {random.below(40), 40 + random.below(180), 260 + random.below(700),
                   1024 + random.below(2500)};
  if (random.below(3) == 0) {  // many heads to a chunk, in a pool that is soon full of them
    history.sizes[2] = history.sizes[3] = 40 + random.below(180);
    history.pool_bytes = tiny_pool_bytes(12 + random.below(12));
  }
  history.log_bytes = draw_log_bytes(random);
  const Disk::Kind drawn = random.below(2) == 0 ? Disk::Kind::Pmem : Disk::Kind::File;
  const Disk::Kind kind = plan.kind.value_or(drawn);
  Leftovers leftovers{random.below(2) == 0 ? Disk(kind, history.pool_bytes)
                                           : Disk::erased(kind, history.pool_bytes),
                      {}};
  leftovers.disk.page_bytes = kPageBytes << random.below(2) * 2;
  for (unsigned process = 0; process < kProcesses && outcome.violation.empty(); ++process)
    leftovers = SimulatedProcess(history, std::move(leftovers)).run();
}

}  // namespace dewar::test::sim
