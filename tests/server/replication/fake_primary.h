#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utility>

#include "tests/server/replication/helpers.h"

namespace dewar::test {

inline std::string resp(const Words& words) {
  std::string bytes = "*" + std::to_string(words.size()) + "\r\n";
  for (const std::string& word : words)
    bytes += "$" + std::to_string(word.size()) + "\r\n" + word + "\r\n";
  return bytes;
}

// Takes a replica through its handshake, and then sends whatever the test wants.
class FakePrimary {
 public:
  static inline const std::string kId = std::string(40, 'a');
  // A header, the string "k", and an end without a checksum.
  static inline const std::string kFile{"REDIS0009\0\1k\1v\xff\0\0\0\0\0\0\0\0", 23};

  FakePrimary() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    socklen_t size = sizeof address;
    const timeval patience{.tv_sec = kPatience.count(), .tv_usec = 0};
    setsockopt(listener_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    REQUIRE(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0);
    REQUIRE(listen(listener_, 4) == 0);
    getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
    port_ = ntohs(address.sin_port);
  }
  ~FakePrimary() {
    hang_up();
    close(listener_);
  }
  FakePrimary(const FakePrimary&) = delete;
  FakePrimary& operator=(const FakePrimary&) = delete;

  [[nodiscard]] int port() const { return port_; }

  // Returns the replica's PSYNC, which is not yet answered.
  std::string await_psync() {
    hang_up();
    link_ = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    for (std::string request(1024, '\0');; request.assign(1024, '\0')) {
      const ssize_t got = recv(link_, request.data(), request.size(), 0);
      REQUIRE(got > 0);
      request.resize(got);
      if (request.find("PSYNC") != std::string::npos) return request;
      send("+OK\r\n");
    }
  }
  void send(std::string_view bytes) const {
    ::send(link_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void begin_full_sync(std::size_t file_bytes) const {
    send("+FULLRESYNC " + kId + " 100\r\n$" + std::to_string(file_bytes) + "\r\n");
  }
  void sync_fully() {
    await_psync();
    begin_full_sync(kFile.size());
    send(kFile);
  }
  void hang_up() { close(std::exchange(link_, -1)); }

 private:
  int listener_;
  int link_ = -1;
  int port_ = 0;
};

}  // namespace dewar::test
