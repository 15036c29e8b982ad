// A page that the medium cannot deliver raises SIGBUS in whichever thread touches it, with locks
// held and a command half done. So the process ends, as in a crash, and the pool remembers the
// page so that the next start goes around it.
#include <unistd.h>

#include <csignal>

#include "storage/pool/pool.h"

namespace dewar::storage {
namespace {

// A signal handler has no other way to reach it.
std::atomic<Pool*> watched_pool{nullptr};

void say(std::string_view message) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
}

// With pool-sync everysec, the pool is mapped twice.
std::uintptr_t mapping_for(const Pool& pool, std::uintptr_t address) {
  const auto view = reinterpret_cast<std::uintptr_t>(pool.at(Offset{0}));
  return address - view < pool.size()
             ? view
             : reinterpret_cast<std::uintptr_t>(pool.medium().bytes().data());
}

void on_sigbus(int /*signal*/, siginfo_t* info, void* /*context*/) {
  static std::atomic_flag entered = ATOMIC_FLAG_INIT;
  while (entered.test_and_set()) pause();  // another thread is already ending the process

  Pool* pool = watched_pool.load();
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  const std::uintptr_t base = pool != nullptr ? mapping_for(*pool, address) : 0;
  if (pool != nullptr && info->si_code > 0 && address >= base &&
      address - base < pool->medium().bytes().size()) {
    const bool poison = info->si_code == BUS_MCEERR_AR || info->si_code == BUS_MCEERR_AO;
    const unsigned shift = std::clamp<unsigned>(
        poison ? info->si_addr_lsb : 0, std::countr_zero(pool->medium().traits().page_bytes), 30);
    if (pool->medium().truncated()) {
      say("dewar: the pool file was truncated while in use; stopping\n");
    } else if (address - base >= pool->size()) {
      say("dewar: a page of the redo log is unreadable (SIGBUS); the next start empties the "
          "pool\n");
    } else if (pool->quarantine(Offset{(address - base) >> shift << shift}, shift)) {
      say("dewar: a page of the pool is unreadable (SIGBUS) and is now quarantined; start again to "
          "serve the other keys\n");
    } else {
      say("dewar: a page of the pool is unreadable (SIGBUS) and cannot be quarantined; replace the "
          "medium\n");
    }
  }
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

}  // namespace

void watch_for_sigbus(Pool* pool, Pool* instead_of) {
  watched_pool.compare_exchange_strong(instead_of, pool);
}

void install_sigbus_handler() {
  struct sigaction action {};
  action.sa_sigaction = on_sigbus;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace dewar::storage
