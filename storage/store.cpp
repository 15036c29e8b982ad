#include "storage/store.h"

#include <fmt/core.h>

#include <chrono>

#include "storage/backlog.h"
#include "storage/converter.h"
#include "storage/engine/engine.h"
#include "storage/space/table_scan.h"

namespace dewar::storage {
namespace {

class SystemClock final : public Clock {
 public:
  [[nodiscard]] Millis now() const override {
    using namespace std::chrono;
    return duration_cast<milliseconds>(std::chrono::system_clock::now().time_since_epoch()).count();
  }
  [[nodiscard]] Millis steady() const override {
    const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::milliseconds>(elapsed).count();
  }
  [[nodiscard]] Millis boot_time() const override {
    timespec uptime{};
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    return now() - uptime.tv_sec * 1000 - uptime.tv_nsec / 1'000'000;
  }
};

std::unique_ptr<Medium> medium_for(const Options& options) {
  const std::uint64_t size = options.size != 0
                                 ? options.size
                                 : std::clamp(options.size_if_new, kMinPoolBytes, kMaxPoolBytes);
  if ((size < kMinPoolBytes && options.shape.chunk_bytes == 0) || size > kMaxPoolBytes) {
    throw OpenError(fmt::format("pool-size {} is out of range: a pool has from 4mb to 2tb", size));
  }
  const Growth growth{options.may_grow};
  return options.path.empty() ? volatile_medium(options.volatile_kind, size, growth)
                              : open_medium(options.path, Access::Serve, size, growth);
}

void describe_medium(const Pool& pool, StartReport& report) {
  const Medium::Traits& traits = pool.medium().traits();
  const bool forced = traits.is_pmem && traits.name != "devdax" && traits.name != "fsdax";
  report.medium = traits.name;
  report.is_pmem = traits.is_pmem;
  report.on_disk = traits.on_disk;
  report.survives_kill = !traits.is_volatile;
  report.survives_power_loss =
      pool.durability() != Durability::Ordered && !traits.in_memory && !forced;
  if (traits.is_volatile) {
    report.survives = "nothing, not even a restart";
  } else if (traits.is_device && traits.in_memory) {
    report.survives = "a restart or kill -9, but not a reboot";
  } else if (pool.durability() == Durability::Deferred) {
    report.survives = "a restart or kill -9, and a power cut but for the last two seconds";
  } else if (report.survives_power_loss) {
    report.survives = "a restart, kill -9 or a power cut";
  } else {
    report.survives = "a restart or kill -9, but not a power cut";
  }
}

}  // namespace

const Clock& system_clock() {
  static const SystemClock clock;
  return clock;
}

std::string_view name(Start start) {
  switch (start) {
    case Start::Fresh: return "fresh";
    case Start::Clean: return "clean";
    case Start::Recovered: return "recovered";
    default: return "discarded";
  }
}

Store::Store(const Options& options) : Store(options, medium_for(options)) {}

Store::Store(const Options& options, std::unique_ptr<Medium> medium) {
  const auto began = std::chrono::steady_clock::now();
  // Damaged state words are looked for first, because opening the pool repairs them.
  const std::vector<std::string> bad_words =
      medium->traits().is_new ? std::vector<std::string>() : damaged_state_words(medium->bytes());
  engine_ = std::make_unique<Engine>(options, std::move(medium));
  const Pool& pool = engine_->pool();
  if (pool.repaired_superblock())
    engine_->report_damage("one superblock was bad, and is restored from the other");
  if (pool.start() != Start::Fresh) {
    for (const std::string& finding : bad_words) engine_->report_damage(finding);
  }
  if (pool.quarantined_bytes() != 0) {
    engine_->log(
        Severity::Warning,
        fmt::format(
            "{} bytes of the pool are quarantined as unreadable; keys that were there are lost",
            pool.quarantined_bytes()));
  }
  report_.recovered_keys = recover(*engine_, std::max(options.recovery_threads, 1U));
  converter_ = std::make_unique<Converter>(*engine_);
  if (engine_->databases().keyspace(kSystemDb).size() != 0) {
    Session session(*this);
    Converter::drop_unfinished(session);
    Backlog(*this).recover(session);
  }
  if (pool.failed()) refuse(pool.medium(), "the medium failed to sync");
  engine_->set_limits(options.limits);
  describe_medium(pool, report_);
  report_.start = pool.start();
  report_.discard_reason = pool.discard_reason();
  report_.recovery_ms =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count();
}

Store::~Store() = default;

void Store::quarantine_on_sigbus() { install_sigbus_handler(); }
bool Store::close() { return engine_->pool().close(engine_->clock().now()); }
bool Store::sync() { return engine_->pool().sync(); }
void Store::grow(std::uint64_t size) { engine_->grow(size); }
bool Store::is_at_its_path() const { return engine_->pool().medium().is_at_its_path(); }
void Store::set_limits(const Limits& limits) { engine_->set_limits(limits); }
void Store::pause_removals(Millis until) { engine_->pause_removals(until); }
const StartReport& Store::report() const { return report_; }
Stats Store::stats() const { return engine_->stats(); }
bool Store::over_limit() const { return engine_->over_limit(); }
bool Store::syncs_in_background() const { return engine_->pool().write_behind() != nullptr; }
bool Store::failed() const { return engine_->pool().failed(); }

bool Store::disk_is_behind() const {
  const WriteBehind* behind = engine_->pool().write_behind();
  return behind != nullptr && behind->is_behind();
}

std::chrono::milliseconds Store::sync_log() {
  return engine_->pool().write_behind()->sync_if_due();
}

std::chrono::milliseconds Store::checkpoint() {
  return engine_->pool().write_behind()->checkpoint_if_due();
}

bool Store::commits_in_groups() const { return engine_->commits_in_groups(); }

}  // namespace dewar::storage
