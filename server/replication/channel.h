// The socket of a replication link. Each link has a thread of its own, which may wait.
#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>

#include "server/base/event_fd.h"
#include "server/clients/client.h"
#include "server/config/settings.h"
#include "server/transport/socket.h"

namespace dewar::server::replication {

// The link has ended, for the reason in what().
class LinkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The other end of a link, as CLIENT LIST and CLIENT KILL see it.
class PeerClient final : public Client {
 public:
  PeerClient(ClientId number, Mailbox& mailbox, Origin from, Modes kind,
             std::shared_ptr<const EventFd> wakeup);

  void kill() noexcept override;
  [[nodiscard]] bool killed() const { return killed_; }

 private:
  const std::shared_ptr<const EventFd> wakeup_;
  std::atomic<bool> killed_{false};
};

// Every call throws LinkError if the connection ends or fails.
class Channel {
 public:
  // `check` is called after each wait, which `wakeup` cuts short. It throws to end the link.
  Channel(Socket socket, const EventFd& wakeup, const LiveSettings& settings,
          std::function<void()> check);
  ~Channel() { socket_.close(); }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // Starts to connect to one of the host's addresses, which `attempt` chooses in turn. Looking the
  // name up may take long. A failure to connect shows in the first write.
  [[nodiscard]] static Socket connect(const Endpoint& to, unsigned attempt,
                                      const Settings& settings);
  [[nodiscard]] Client::Origin origin() const;

  // These never wait, and return how many bytes they have moved. What try_write() leaves unwritten
  // must start the next write.
  [[nodiscard]] std::size_t try_read(std::span<char> into);
  [[nodiscard]] std::size_t try_write(std::string_view bytes);
  void write(std::string_view bytes);

  // Waits for input, and for room to write if `writing`. True if there may be input.
  bool wait(bool writing, std::chrono::microseconds most = std::chrono::milliseconds(100));
  // Throws if nothing has happened since `since`, by steady_millis(), for longer than repl-timeout.
  void check_timeout(std::int64_t since) const;

 private:
  std::size_t account(Transfer done);

  Socket socket_;
  const EventFd& wakeup_;
  const LiveSettings& settings_;
  const std::function<void()> check_;
  Transfer::Stop write_stop_ = Transfer::Stop::None;
};

}  // namespace dewar::server::replication
