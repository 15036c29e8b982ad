#include "tests/crash/scenario.h"

#include <utility>

namespace dewar::test::sim {

Status put_all(Session& session, const Contents& contents, Millis expiry) {
  Txn txn(session, Intent::Grow);
  for (const auto& [name, value] : contents) txn.declare(0, session.key(name));
  for (const auto& [name, value] : contents) txn.put(0, session.key(name), value, expiry);
  return txn.commit();
}

std::optional<std::string> get(Session& session, const std::string& name) {
  Txn txn(session, Intent::Read);
  txn.declare(0, session.key(name));
  std::optional<std::string> value;
  if (const Item item = txn.find(0, session.key(name))) value = txn.string(item);
  return txn.commit() == Status::Ok ? value : "!failed";
}

bool erase(Session& session, const std::string& name) {
  Txn txn(session, Intent::Shrink);
  txn.declare(0, session.key(name));
  const bool found = txn.erase(0, session.key(name));
  return txn.commit() == Status::Ok && found;
}

Scenario::Scenario(Disk::Kind kind, std::uint64_t bytes) : disk(kind, bytes) {
  options.shape = tiny_shape(1);
  options.clock = &clock;
  options.sync_always = true;
  options.log_bytes = 0;
  options.limits.dram_bytes = 64 << 10;
}

void Scenario::stop() {
  const auto hook = std::exchange(at_barrier, {});
  session.reset();
  store.reset();
  at_barrier = hook;
}

void Scenario::start(Disk next) {
  stop();
  disk = std::move(next);
  store = std::make_unique<Store>(
      options, std::make_unique<SimulatedMedium>(disk, static_cast<Observer*>(this)));
  session = std::make_unique<Session>(*store);
}

Observer::Verdict Scenario::before_barrier(const Persister* writer, std::optional<Barrier> why) {
  if (why) barriers.push_back(*why);
  if (why && at_barrier) at_barrier(*why);
  if (syncs_fail && (writer == nullptr || writer->durability() == Durability::Msync))
    return Verdict::Fail;
  return why && why == left_out ? Verdict::LeaveOut : Verdict::Hold;
}

Contents Scenario::recover(Disk image) const {
  try {
    Store next(options,
               std::make_unique<SimulatedMedium>(image, nullptr, SimulatedMedium::Tracking::Off));
    Session reader(next);
    Contents contents;
    Txn txn(reader, Intent::Read);
    txn.declare_all();
    txn.scan(0, 0, txn.size(0) + 1,
             [&](std::string_view name, Type /*type*/) { contents[std::string(name)]; });
    for (auto& [name, value] : contents) value = txn.string(txn.find(0, reader.key(name)));
    if (next.stats().corrupt_records != 0) contents["!damaged"];
    return contents;
  } catch (const OpenError& error) {
    return {{"!refused", error.what()}};
  }
}

std::set<Contents> Scenario::after_power_cuts(unsigned count) {
  std::set<Contents> found{recover(disk.after_losing_all_pending())};
  for (unsigned i = 0; i < count && !disk.pending().empty(); ++i)
    found.insert(recover(disk.after_power_cut(random_)));
  return found;
}

std::set<Contents> Scenario::crashing(const std::function<void()>& work, unsigned count) {
  std::set<Contents> found;
  at_barrier = [&](Barrier /*why*/) { found.merge(after_power_cuts(count)); };
  work();
  at_barrier = {};
  found.merge(after_power_cuts(count));
  return found;
}

Disk Scenario::killed_at(Barrier why, const std::function<void()>& work) {
  std::optional<Disk> left;
  at_barrier = [&](Barrier reached) {
    if (reached == why && !left) left = disk.after_kill();
  };
  work();
  at_barrier = {};
  return left.value();
}

}  // namespace dewar::test::sim
