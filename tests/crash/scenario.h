// For directed tests: one pool on a simulated disk, crashed and restarted by hand.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "storage/session.h"
#include "storage/txn.h"
#include "tests/crash/tiny_pool.h"

namespace dewar::test::sim {

// The strings in the first database.
using Contents = std::map<std::string, std::string>;

// One transaction each.
Status put_all(Session& session, const Contents& contents, Millis expiry = kNoExpiry);
std::optional<std::string> get(Session& session, const std::string& name);
bool erase(Session& session, const std::string& name);

class Scenario final : private Observer {
 public:
  explicit Scenario(Disk::Kind kind, std::uint64_t bytes = tiny_pool_bytes(40));
  ~Scenario() override { stop(); }

  // Starts a process on `next`, or on what kill -9 leaves of the present one.
  void start(Disk next);
  void start() { start(disk.after_kill()); }

  // What a start on the image would serve. Damage or a refusal shows as a key that begins with "!".
  [[nodiscard]] Contents recover(Disk image) const;
  // The same for many power cuts at this moment.
  [[nodiscard]] std::set<Contents> after_power_cuts(unsigned count = 24);
  // The same at each barrier of `work`, and at its end.
  [[nodiscard]] std::set<Contents> crashing(const std::function<void()>& work, unsigned count = 24);
  // What kill -9 leaves if it comes just before the first such barrier of `work`.
  [[nodiscard]] Disk killed_at(Barrier why, const std::function<void()>& work);

  Disk disk;
  ManualClock clock;
  Options options;
  std::optional<Barrier> left_out;
  bool syncs_fail = false;
  bool log_unreadable = false;
  std::function<void(Barrier)> at_barrier;
  std::vector<Barrier> barriers;  // all so far
  std::unique_ptr<Store> store;
  std::unique_ptr<Session> session;

 private:
  void stop();
  [[nodiscard]] bool can_read() const override { return !log_unreadable; }
  Verdict before_barrier(const Persister* writer, std::optional<Barrier> why) override;

  Random random_{1};
};

}  // namespace dewar::test::sim
