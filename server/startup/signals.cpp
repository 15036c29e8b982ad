#include "server/startup/signals.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>
#include <system_error>

#include "server/base/host.h"
#include "server/dispatch/server.h"
#include "server/upgrade/upgrader.h"

namespace dewar::server {
namespace {

bool stop_is_pending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1;
}

void reopen_log(const Server& server) {
  try {
    const std::string path = server.settings().get()->logfile;
    log::open(path);
    if (!path.empty()) log::notice("Reopened the log on SIGHUP");
  } catch (const std::exception& error) {
    log::warning("The log stays in this file: {}", error.what());
  }
}

void reload_certificates(Server& server) {
  try {
    // This changes no setting. It only keeps CONFIG SET from loading others at the same time.
    server.settings().update([&server](const Settings& settings) {
      if (settings.tls_port == 0) return false;
      server.load_certificates(settings)();
      log::notice("Reloaded the certificates on SIGHUP");
      return false;
    });
  } catch (const std::exception& error) {
    log::warning("The old certificates stay in use: {}", error.what());
  }
}

}  // namespace

Signals::Signals() {
  for (const int ignored : {SIGPIPE, SIGXFSZ}) std::signal(ignored, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  pending_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!pending_) throw std::system_error(errno, std::generic_category(), "signalfd");
}

void Signals::forward_to(Server& server, Upgrader& upgrader) const {
  pollfd watched[] = {{pending_.get(), POLLIN, 0}, {server.stop_descriptor(), POLLIN, 0}};
  while (!server.stopping()) {
    signalfd_siginfo caught{};
    if (poll(watched, 2, -1) <= 0 || read(pending_.get(), &caught, sizeof caught) <= 0) continue;
    if (caught.ssi_signo == SIGHUP) {
      reopen_log(server);
      reload_certificates(server);
    } else if (caught.ssi_signo == SIGUSR2) {
      upgrader.begin(server, [&server] { return server.stopping() || stop_is_pending(); });
    } else {
      log::notice("Stopping on {}", caught.ssi_signo == SIGINT ? "SIGINT" : "SIGTERM");
      server.request_stop();
    }
  }
  if (!server.upgrading()) notify_supervisor("STOPPING=1");
}

}  // namespace dewar::server
