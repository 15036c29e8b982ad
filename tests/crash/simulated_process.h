// One simulated process: it opens the pool, serves, and ends. simulation.cpp crashes it and checks
// the images; client.cpp gives it work.
#pragma once

#include "storage/session.h"
#include "storage/store.h"
#include "tests/crash/model.h"
#include "tests/crash/scheduler.h"
#include "tests/crash/simulation.h"
#include "tests/crash/tiny_pool.h"

namespace dewar::test::sim {

// The state that one process leaves for the next to start from.
struct Leftovers {
  Disk disk;
  Model model;
  bool may_be_empty = false;  // the next start has a reason to discard the pool
  bool fragile = false;       // a power cut would give it such a reason
  bool clean = false;
  std::vector<Model> unsynced{};  // see SimulatedProcess::unsynced_
  bool cut = false;               // the disk may already have gone back to one of those
};

// What stays the same for all of a pool's processes.
struct History {
  const Plan& plan;
  Outcome& outcome;
  Random random;
  Options::Shape shape;
  std::uint64_t pool_bytes = 0;
  std::array<std::size_t, 4> sizes{};  // most values have one of these, so that they share chunks
  ManualClock clock;
  std::uint64_t log_bytes = 0;
};

class SimulatedProcess final : private Observer {
 public:
  SimulatedProcess(History& shared, Leftovers leftovers);
  Leftovers run();

  // The rest is for clients.
  bool one_in(std::uint64_t n) { return history.random.below(n) == 0; }
  // False once the process has ended.
  bool begin_step(unsigned client_id);
  void end_step(unsigned client_id);
  void acknowledge(unsigned client_id);
  // Call it before any other change to what the model counts as acknowledged.
  void remember_model();
  void removed(const ValuePtr& value);
  void reach(const std::string& what);
  void violate(const std::string& what);
  // Whether crash images are being made.
  [[nodiscard]] bool watched() const;
  [[nodiscard]] const char* mode() const;
  [[nodiscard]] bool sync_failed() const { return sync_failed_; }

  History& history;
  Model model;
  Options options;
  std::array<unsigned, kClients> appends{};  // how often each client has lengthened a log

 private:
  // Keys that a crash image lacked. That is correct only if they were being evicted or expired. So
  // for one of the `ways`, storage must report every key as removed before the steps that were then
  // running have ended.
  struct UnexplainedLoss {
    std::vector<Model::Missing> ways;
    unsigned clients;
    std::string complaint;
  };
  enum class Crash : std::uint8_t { PowerCut, Kill, Copy };

  void choose_options();
  void learn_what_survived(Store& store);
  void serve(Store& store);

  void after_store() override;
  Verdict before_barrier(const Persister* writer, std::optional<Barrier> why) override;
  void recognize(const Persister* writer, Barrier why);
  [[nodiscard]] bool may_end() const;
  [[nodiscard]] bool empties(Crash crash) const;
  Crash choose_crash();
  void check_images(const std::string& moment, unsigned count);
  void check(Disk image, Crash crash, const std::string& label);
  void judge(const Digests& seen, Crash crash, const std::string& label);
  void leave(Disk disk, bool may_be_empty, bool fragile, bool cut);
  void end_here();

  Disk disk_;
  bool may_be_empty_;
  bool fragile_;
  bool ordered_ = false;   // pool-sync no
  bool deferred_ = false;  // pool-sync everysec, with a log
  // With everysec, what the model has been since the last sync. A power cut may go back to any.
  std::vector<Model> unsynced_;
  bool cut_;
  bool inherited_log_ = false;
  bool ends_early_ = false;
  bool sync_may_fail_ = false;
  bool sync_failed_ = false;
  Plan::Phase phase_ = Plan::Phase::Opening;
  unsigned steps_ = 0;
  unsigned unwatched_from_ = 0;  // steps that only age the pool
  unsigned unwatched_to_ = 0;
  unsigned stepping_ = 0;    // a bit for each client that is in a step
  unsigned moved_head_ = 0;  // a bit for each that has relocated a head, which is rare
  std::uint64_t relocated_ = 0;
  const Store* serving_ = nullptr;
  Scheduler scheduler_;
  std::vector<UnexplainedLoss> losses_;
  std::map<std::uint32_t, Word> formats_;  // the last that each table word held
  std::optional<Leftovers> leftovers_;     // set at the moment when the process ends
};

// Runs random steps until the process ends.
void run_client(SimulatedProcess& process, Store& store, unsigned client_id);

}  // namespace dewar::test::sim
