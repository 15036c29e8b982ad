#include "server/upgrade/inheritance.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include <cstdlib>
#include <sstream>

#include "server/admin/admin.h"
#include "server/base/clock.h"
#include "server/base/host.h"
#include "server/upgrade/program.h"
#include "server/upgrade/upgrader.h"

namespace dewar::server {
namespace {

// Every release must read these two as the others write them.
constexpr const char* kFilesVariable = "DEWAR_UPGRADE_FILES";
constexpr const char* kFailureVariable = "DEWAR_UPGRADE_FAILURE";

std::optional<std::string> take_variable(const char* name) {
  const char* const found = std::getenv(name);
  if (found == nullptr) return std::nullopt;
  std::string value = found;
  ::unsetenv(name);
  return value;
}

void name_files(Inheritance::Files files) {
  ::setenv(kFilesVariable, fmt::format("{} {}", files.state, files.previous_program).c_str(), 1);
}

}  // namespace

Inheritance::Files Inheritance::leave(int state) {
  ::fcntl(state, F_SETFD, 0);
  // This reaches the running program's file even after another has taken its name.
  const Files files{state, ::open("/proc/self/exe", O_PATH)};
  name_files(files);
  return files;
}

void Inheritance::go_back(Files files, char** argv, const std::string& why) {
  name_files(files);
  ::setenv(kFailureVariable, why.c_str(), 1);
  ::fexecve(files.previous_program, argv, environ);
}

std::optional<Inheritance> Inheritance::find(char** argv) {
  const std::optional<std::string> named = take_variable(kFilesVariable);
  if (!named) return std::nullopt;
  Inheritance found(argv, {});
  std::istringstream(*named) >> found.files_.state >> found.files_.previous_program;
  found.failure_ = take_variable(kFailureVariable);
  try {
    found.handover_ = decode_handover(read_whole(found.files_.state));
  } catch (const std::exception& error) {
    found.give_up(error.what());
    throw;
  }
  // Going back has named the process after a descriptor.
  const std::string& program = found.handover_.program;
  ::prctl(PR_SET_NAME, program.c_str() + (program.rfind('/') + 1));
  return found;
}

std::vector<ListeningSocket> Inheritance::listeners(bool for_metrics) const {
  std::vector<ListeningSocket> sockets;
  for (const Handover::Listener& listener : handover_.listeners) {
    if (listener.for_metrics != for_metrics) continue;
    Descriptor fd(::fcntl(listener.fd, F_DUPFD_CLOEXEC, 0));
    if (!fd)
      throw std::system_error(errno, std::generic_category(), "cannot use " + listener.address);
    sockets.push_back({std::move(fd), listener.transport, listener.address});
  }
  return sockets;
}

void Inheritance::give_up(const std::string& why) const {
  if (!accepted_ && !failure_) go_back(files_, argv_, "it failed to start: " + why);
}

CarriedClients Inheritance::accept(Server& server) {
  cache_scripts(server, std::exchange(handover_.scripts, {}));
  accepted_ = true;
  ::close(files_.state);
  ::close(files_.previous_program);
  for (const Handover::Listener& listener : handover_.listeners) ::close(listener.fd);

  auto& admin = server.extension<Admin>();
  admin.upgrades_done = handover_.upgrades_done + (failure_ ? 0 : 1);
  admin.upgrades_refused = handover_.upgrades_refused;
  if (failure_) {
    report_refused_upgrade(server, handover_.program, *failure_);
  } else {
    const std::size_t count = handover_.clients.connections.size();
    const std::string message = fmt::format(
        "Upgraded in place from Dewar {} to " DEWAR_VERSION " in {} ms, keeping {} connection{}",
        handover_.release, steady_millis() - handover_.paused_at, count, count == 1 ? "" : "s");
    log::write(log::Level::Notice, message);
    notify_supervisor("STATUS=" + log::one_line(message));
  }
  return std::exchange(handover_.clients, {});
}

}  // namespace dewar::server
