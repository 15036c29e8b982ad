// /metrics and /ready on metrics-port, from a thread of their own. They answer 503 during
// recovery and once the server is stopping.
#pragma once

#include <memory>

namespace dewar::server {

class Server;
struct Settings;

class MetricsEndpoint {
 public:
  // Binds the port and starts answering, if the port is not 0. Throws std::runtime_error.
  explicit MetricsEndpoint(const Settings& settings);
  ~MetricsEndpoint();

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
