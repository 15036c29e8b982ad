#include "server/admin/pool_grower.h"

#include "server/admin/admin.h"
#include "server/admin/metrics.h"
#include "server/admin/pool_memory.h"
#include "server/dispatch/errors.h"
#include "server/dispatch/shared_state.h"
#include "storage/base/dram.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

std::string growth_error(std::string_view cause) {
  return fmt::format("ERR CONFIG SET failed (possibly related to argument 'pool-size') - {}",
                     cause);
}

}  // namespace

void PoolGrower::request(std::uint64_t size, const std::shared_ptr<Waiter>& waiter,
                         std::function<std::string()> finish) {
  const std::lock_guard lock(mutex_);
  if (busy_) return answer(*waiter, growth_error("the pool is growing already"));
  const auto job = [this, size, waiter, finish = std::move(finish)] {
    storage::dram::attach_thread();
    std::string error;
    const bool had_memory = best_effort([&] {
      error = grow(size);
      if (error.empty()) error = finish();
    });
    busy_ = false;
    answer(*waiter, had_memory ? error : errors::kAllocationFailed);
  };
  busy_ = true;
  ScopeExit on_failure([this] { busy_ = false; });
  try {
    thread_ = std::jthread(job);
  } catch (const std::system_error&) {
    throw std::bad_alloc();  // for the thread's stack
  }
  on_failure.cancel();
}

std::string PoolGrower::grow(std::uint64_t size) {
  storage::Store& store = server_.store();
  try {
    // Whatever the pool and the tiers take already counts against the same limit.
    const storage::Stats before = store.stats();
    const std::uint64_t taken = before.pool_size + before.dram_used + before.index_bytes;
    const std::uint64_t available = available_memory();
    require_room_on_tmpfs(absolute_pool_path(*server_.settings().get()), size,
                          available - std::min(available, taken));
    store.grow(size);
  } catch (const std::runtime_error& cause) {
    if (store.failed()) server_.stop_for_failed_sync();
    log::warning("The pool could not grow: {}", cause.what());
    return growth_error(cause.what());
  }
  server_.settings().update([&](Settings& settings) {
    settings.pool_size = std::max(settings.pool_size, size);
    store.set_limits(storage_limits(settings));
    return true;
  });
  log::notice("The pool has grown to {}", human_bytes(server_.settings().get()->pool_size));
  warn_if_memory_is_short(*server_.settings().get(), store.report().medium);
  return {};
}

void PoolGrower::answer(Waiter& waiter, std::string_view error) noexcept {
  std::string line;
  const bool built =
      best_effort([&] { line = error.empty() ? "+OK\r\n" : "-" + log::one_line(error) + "\r\n"; });
  Waiters& blocked = server_.shared().waiters;
  if (blocked.claim(waiter))
    blocked.finish(waiter, built ? std::string_view(line) : "-OOM no memory\r\n");
}

}  // namespace dewar::server
