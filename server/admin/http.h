// /metrics, /ready and /live on metrics-port, from a thread of their own.
#pragma once

#include <memory>
#include <span>

#include "server/transport/listeners.h"

namespace dewar::server {

class Server;
struct Settings;

class MetricsEndpoint {
 public:
  // Starts answering, if the port is not 0. It binds the port unless it is given sockets. Throws
  // std::runtime_error.
  explicit MetricsEndpoint(const Settings& settings, std::vector<ListeningSocket> inherited = {});
  ~MetricsEndpoint();

  [[nodiscard]] std::span<const ListeningSocket> sockets() const;

  // Reports on a server for as long as it lives.
  class Attachment {
   public:
    Attachment(MetricsEndpoint& endpoint, Server& server) : endpoint_(endpoint) {
      endpoint_.attach(&server);
    }
    ~Attachment() { endpoint_.attach(nullptr); }
    Attachment(const Attachment&) = delete;
    Attachment& operator=(const Attachment&) = delete;

   private:
    MetricsEndpoint& endpoint_;
  };

 private:
  class Loop;
  void attach(Server* server);

  std::unique_ptr<Loop> loop_;
};

}  // namespace dewar::server
