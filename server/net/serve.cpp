#include "server/net/serve.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "server/net/acceptor.h"
#include "server/net/worker.h"

namespace dewar::server {
namespace {

void raise_descriptor_limit(const Settings& settings) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t own_use = 32 + rlim_t{4} * settings.threads;
  if (limit.rlim_cur < settings.maxclients + own_use) {
    log::warning("maxclients is {}, but the process may open only {} files (ulimit -n)",
                 settings.maxclients, limit.rlim_cur);
  }
}

void maintain_store(Server& server) {
  SettingsView settings(server.settings());
  Effects effects(server.hub(), settings, nullptr, false);
  storage::Session session(server.store(), &effects);
  pollfd stop{server.stop_descriptor(), POLLIN, 0};
  while (!server.stopping()) {
    settings.refresh();
    const std::chrono::milliseconds rest = session.maintain();
    if (rest.count() > 0) ::poll(&stop, 1, static_cast<int>(rest.count()));
  }
}

// Stops and joins its threads, however serve() ends.
class Crew {
 public:
  explicit Crew(Server& server) : server_(server) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    server_.request_stop();
    for (const auto& desk : server_.hub().desks) desk->mailroom.bell.ring();
    for (std::thread& thread : threads_) thread.join();
  }

  template <class Job>
  void start(const std::string& name, Job job) {
    ::pthread_setname_np(threads_.emplace_back(job).native_handle(), name.c_str());
  }

 private:
  Server& server_;
  std::vector<std::thread> threads_;
};

}  // namespace

bool serve(Server& server, const Listeners& listeners) {
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit(*server.settings().get());
  Hub& hub = server.hub();
  std::vector<std::unique_ptr<Worker>> workers(hub.desks.size());
  for (std::size_t i = 0; i < workers.size(); ++i) workers[i] = std::make_unique<Worker>(server, i);
  {
    Crew crew(server);
    for (std::size_t i = 0; i < workers.size(); ++i) {
      crew.start("worker-" + std::to_string(i), [&worker = *workers[i]] { worker.run(); });
    }
    crew.start("maintenance", [&server] { maintain_store(server); });
    Acceptor(server, listeners, workers).run();
  }
  return !hub.sync_failed;
}

}  // namespace dewar::server
