// The connections of one worker whose next request is waiting for the disk.
//
// Such a request has been undone, and is still in its connection's input. It runs again once the
// pages that it asked for are in memory. Until then the connection's later requests wait too.
#pragma once

#include <unordered_map>

#include "server/net/connection_table.h"
#include "storage/disk_reader.h"

namespace dewar::server {

class DiskWaits final : public EventSource {
 public:
  // It does nothing unless the pool is on a disk.
  DiskWaits(Dispatcher& dispatcher, EventLoop& loop);
  DiskWaits(const DiskWaits&) = delete;
  ~DiskWaits() { detach(); }

  // Call it after a connection's turn. It reads the pages that the turn asked for. If this throws,
  // the caller must close the connection.
  void end_turn(Connection& connection) {
    if (reader_) start_reads(connection);
  }
  // Starts the reads of all the turns since the last call, with one system call.
  void submit() noexcept {
    if (reader_) reader_->submit();
  }
  // Resumes the connections whose reads have ended.
  void collect() noexcept;
  // For one that waits without any read, because writes are ahead of the disk.
  void on_timer(Connection& connection);

 private:
  struct Wait {
    std::shared_ptr<Client> connection;
    std::size_t reads = 0;
  };

  void start_reads(Connection& connection);

  Dispatcher& dispatcher_;
  std::optional<storage::DiskReader> reader_;
  std::unordered_map<ClientId, Wait> waits_;
};

}  // namespace dewar::server
