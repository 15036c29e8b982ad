#include "server/upgrade/upgrader.h"

#include <fcntl.h>

#include "server/admin/admin.h"
#include "server/base/host.h"
#include "server/config/values.h"
#include "server/dispatch/shared_state.h"
#include "server/replication/replication.h"
#include "server/upgrade/inheritance.h"
#include "server/upgrade/program.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

void report_refused_upgrade(Server& server, std::string_view program, std::string_view why) {
  server.extension<Admin>().upgrades_refused += 1;
  const std::string message = fmt::format(
      "Not upgraded to {}, and Dewar " DEWAR_VERSION " keeps serving: {}", program, why);
  log::write(log::Level::Warning, message);
  notify_supervisor("STATUS=" + log::one_line(message));
}

void Upgrader::begin(Server& server, const std::function<bool()>& cancelled) noexcept {
  try {
    log::notice("Checking {} for an upgrade in place", program_);
    notify_supervisor("STATUS=Upgrading in place");
    check_program(server, cancelled);
    if (!server.store().sync()) throw std::runtime_error("the pool could not be synced");
    stop_workers(server, cancelled);
  } catch (const std::exception& error) {
    best_effort([&] { report_refused_upgrade(server, program_, error.what()); });
  }
}

Handover Upgrader::describe(Server& server) const {
  const Admin& admin = server.extension<Admin>();
  Handover handover;
  handover.release = DEWAR_VERSION;
  handover.program = program_;
  handover.upgrades_done = static_cast<std::int64_t>(admin.upgrades_done.get());
  handover.upgrades_refused = static_cast<std::int64_t>(admin.upgrades_refused.get());
  handover.settings = admin.chosen_settings();
  const std::shared_ptr<const acl::UserTable> users = server.shared().users.table();
  for (const acl::UserTable::Entry& entry : users->all()) {
    const config::Words words = config::split_blanks(entry.user->describe());
    handover.users.push_back({entry.user->name(), {words.begin() + 2, words.end()}});
  }
  return handover;
}

void Upgrader::check_program(Server& server, const std::function<bool()>& cancelled) {
  if (!server.store().report().survives_kill)
    throw std::runtime_error("the pool is in this process's memory, and its keys would be lost");
  checked_identity_ = file_identity(program_);
  const std::string answer =
      last_line_from(program_, kCheckUpgradeFlag, encode(describe(server)).view(), cancelled);
  if (!answer.ends_with(kCanTakeOver)) {
    throw std::runtime_error(answer.empty() ? "it gave no answer to --check-upgrade"
                                            : "it answered --check-upgrade with: " + answer);
  }
  log::write(log::Level::Notice, answer);
}

// A busy script is given up on at once, because SCRIPT KILL needs a worker that is not held.
void Upgrader::stop_workers(Server& server, const std::function<bool()>& cancelled) {
  SharedState& shared = server.shared();
  const std::shared_ptr<const Settings> settings = server.settings().get();
  paused_at_ = steady_millis();
  shared.hold.begin();
  const ScopeExit release([&] { shared.hold.end(); });
  for (const auto& worker : shared.workers) worker->mailbox.wakeup.signal();
  for (bool held = false; !held;) {
    held = shared.hold.await(settings->threads, std::chrono::milliseconds(10));
    if (server.stopping() || cancelled()) throw std::runtime_error("the server is stopping");
    if (shared.modes.has(kScriptBusy)) throw std::runtime_error("a script is busy");
    if (!held && steady_millis() - paused_at_ > std::int64_t{settings->stall_threshold} * 1000)
      throw std::runtime_error("a command did not end within stall-threshold");
  }
  // Forgetting it would let writes in while the replica takes over.
  using replication::Replication;
  if (server.extension<Replication>().failover_state() != Replication::Failover::State::None)
    throw std::runtime_error("a FAILOVER is in progress");
  server.stop_for_upgrade();
}

void Upgrader::gather(Server& server, const Listeners& listeners, const MetricsEndpoint& endpoint,
                      CarriedClients clients) {
  Handover handover = describe(server);
  handover.paused_at = paused_at_;
  handover.scripts = cached_scripts(server);
  const auto add = [&](std::span<const ListeningSocket> sockets, bool for_metrics) {
    for (const ListeningSocket& socket : sockets) {
      handover.listeners.push_back(
          {socket.fd.get(), socket.transport, socket.address, for_metrics});
      sockets_.push_back(socket.fd.get());
    }
  };
  add(listeners.sockets(), false);
  add(endpoint.sockets(), true);
  for (const CarriedConnection& connection : clients.connections)
    sockets_.push_back(connection.origin.fd);
  handover.clients = std::move(clients);
  state_ = memory_file(encode(handover).view());
}

void Upgrader::execute() {
  for (const int fd : sockets_) ::fcntl(fd, F_SETFD, 0);
  const Inheritance::Files files = Inheritance::leave(state_.get());
  std::string why = "it changed after it was checked";
  if (file_identity(program_) == checked_identity_) {
    ::execv(program_.c_str(), argv_);
    why = "it cannot be run: " + std::generic_category().message(errno);
  }
  Inheritance::go_back(files, argv_, why);
  throw std::runtime_error(fmt::format("cannot upgrade to {} or go back: {}", program_, why));
}

}  // namespace dewar::server
