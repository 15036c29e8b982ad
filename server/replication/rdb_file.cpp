#include "server/replication/rdb_file.h"

#include <fcntl.h>

#include <cstdio>
#include <system_error>

#include "server/dispatch/shared_state.h"
#include "server/replication/replication.h"
#include "storage/base/no_fail.h"

namespace dewar::server::replication {
namespace {

// A flush ends a snapshot, and the next is then likely to succeed.
constexpr int kSnapshotTries = 3;

void check_call(bool ok) {
  if (!ok) throw std::system_error(errno, std::generic_category());
}

void write_snapshot(Server& server, const Descriptor& file) {
  const auto check_server = [&] {
    if (server.stopping()) throw std::runtime_error("the server is stopping");
    // Either would replace a good file with one that lacks data.
    if (server.shared().modes.has(kLoading | kAwaitingRole)) {
      throw std::runtime_error("this server is waiting for its data");
    }
  };
  const SnapshotTurn turn(server.extension<Replication>().snapshot_queue(), [&] {
    check_server();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  });
  const bool valkey = server.settings().get()->dump_dialect == DumpDialect::Valkey;
  SnapshotWriter writer(server, turn, valkey ? rdb::Reader::Valkey9 : rdb::Reader::Redis,
                        storage::OnFlush::Fail, [&] {
                          check_server();
                          return std::optional<Position>();
                        });
  writer.write(true, [&](std::string_view bytes) {
    check_server();
    while (!bytes.empty()) {
      const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
      check_call(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  });
}

}  // namespace

// The temporary name is fixed, so that crashes leave at most one such file.
void save_rdb_file(Server& server, const std::string& name) {
  const std::string temporary = name + ".unfinished";
  ScopeExit on_failure([&] { ::unlink(temporary.c_str()); });
  for (int tries = 1;; ++tries) {
    ::unlink(temporary.c_str());
    const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640));
    check_call(static_cast<bool>(file));
    try {
      write_snapshot(server, file);
    } catch (const storage::SnapshotError&) {
      if (tries == kSnapshotTries) throw;
      continue;
    }
    check_call(::fsync(file.get()) == 0 && std::rename(temporary.c_str(), name.c_str()) == 0);
    break;
  }
  on_failure.cancel();
  const Descriptor folder(::open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check_call(folder && ::fsync(folder.get()) == 0);
}

}  // namespace dewar::server::replication
