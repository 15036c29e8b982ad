#include "server/admin/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "server/admin/metrics.h"
#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/dispatch/shared_state.h"
#include "server/transport/listeners.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

constexpr std::size_t kMaxHttpConnections = 64;
constexpr std::size_t kMaxHttpHeaderBytes = 8 * kKiB;
constexpr int kHttpIdleSeconds = 10;

template <auto Free>
struct FreeWith {
  template <class T>
  void operator()(T* object) const {
    Free(object);
  }
};
template <class T, auto Free>
using HttpOwned = std::unique_ptr<T, FreeWith<Free>>;

template <class T>
T* http_required(T* object) {
  if (object == nullptr) throw std::runtime_error("cannot start the HTTP server for metrics-port");
  return object;
}

void send_http(evhttp_request* request, int status, std::string_view body) {
  evkeyvalq* headers = evhttp_request_get_output_headers(request);
  evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  evhttp_add_header(headers, "Connection", "close");
  if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  }
  evhttp_send_reply(request, status, nullptr, nullptr);
}

// When descriptors run out, accept() fails at once every time. Sleeping keeps this thread from
// spinning.
void rest_after_accept_error(evconnlistener* /*listener*/, void* /*http*/) {
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

}  // namespace

class MetricsEndpoint::Loop {
 public:
  explicit Loop(std::vector<ListeningSocket> sockets)
      : sockets_(std::move(sockets)),
        base_(http_required(event_base_new())),
        stop_event_(http_required(event_new(base_.get(), stop_.get(), EV_READ, on_stop, this))),
        http_(http_required(evhttp_new(base_.get()))) {
    evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http_.get(), kMaxHttpHeaderBytes);
    evhttp_set_max_body_size(http_.get(), 0);
    evhttp_set_timeout(http_.get(), kHttpIdleSeconds);
    evhttp_set_gencb(http_.get(), on_request, this);
    evhttp_set_bevcb(http_.get(), on_connection, this);
    for (const ListeningSocket& socket : sockets_) {
      evconnlistener* listener = http_required(evconnlistener_new(
          base_.get(), nullptr, nullptr, LEV_OPT_CLOSE_ON_EXEC, 0, socket.fd.get()));
      evconnlistener_set_error_cb(listener, rest_after_accept_error);
      http_required(evhttp_bind_listener(http_.get(), listener));
    }
    event_add(stop_event_.get(), nullptr);
    thread_ = std::thread([this] {
      while (!stopped_ && event_base_loop(base_.get(), EVLOOP_ONCE) == 0) close_finished();
    });
  }

  ~Loop() {
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }

  void attach(Server* server) {
    const std::lock_guard lock(mutex_);
    server_ = server;
  }

  [[nodiscard]] std::span<const ListeningSocket> sockets() const { return sockets_; }

 private:
  static void on_stop(evutil_socket_t /*fd*/, short /*what*/, void* loop) {
    static_cast<Loop*>(loop)->stopped_ = true;
  }

  static void on_request(evhttp_request* request, void* loop) {
    static_cast<Loop*>(loop)->answer(request);
  }

  static bufferevent* on_connection(event_base* /*base*/, void* loop) {
    return static_cast<Loop*>(loop)->admit();
  }

  // Drops the references to the connections that evhttp has done with, which closes them.
  void close_finished() {
    std::erase_if(connections_, [](const auto& connection) {
      bufferevent_event_cb on_event = nullptr;
      bufferevent_getcb(connection.get(), nullptr, nullptr, &on_event, nullptr);
      return on_event == nullptr;
    });
  }

  // libevent 2.1 has no limit on connections, and they would take the clients' descriptors. So a
  // reference to each is kept, and the oldest is shut down to make room. The bufferevent owns its
  // descriptor, which therefore cannot be closed and reused while a reference remains.
  bufferevent* admit() {
    close_finished();
    if (connections_.size() == kMaxHttpConnections) {
      shutdown(bufferevent_getfd(connections_.front().get()), SHUT_RDWR);
      connections_.pop_front();
    }
    bufferevent* connection = bufferevent_socket_new(base_.get(), -1, BEV_OPT_CLOSE_ON_FREE);
    if (connection == nullptr) return nullptr;
    // evhttp goes on reading while it replies, so input needs a bound of its own.
    bufferevent_setwatermark(connection, EV_READ, 0, 2 * kMaxHttpHeaderBytes);
    if (!best_effort([&] { connections_.emplace_back(connection); })) {
      bufferevent_free(connection);
      return nullptr;  // evhttp then makes one of its own, or drops the connection
    }
    bufferevent_incref(connection);
    return connection;
  }

  void answer(evhttp_request* request) {
    const char* path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const std::string_view route = path == nullptr ? "" : path;
    if (route != "/metrics" && route != "/ready" && route != "/live") {
      return send_http(request, HTTP_NOTFOUND, "The routes are /metrics, /ready and /live.\n");
    }
    const std::lock_guard lock(mutex_);
    const bool serving = server_ != nullptr && !server_->stopping();
    if (route != "/metrics" && serving && server_->stalled_workers() != 0) {
      return send_http(request, HTTP_SERVUNAVAIL, "a worker is stuck\n");
    }
    // Recovery and a clean stop may take long, and killing the server would not help either.
    if (route == "/live") return send_http(request, HTTP_OK, "live\n");
    const bool has_data =
        serving && !server_->shared().modes.has(kLoading | kStale | kAwaitingRole);
    if (route == "/ready" ? !has_data : !serving)
      return send_http(request, HTTP_SERVUNAVAIL, "not ready\n");
    if (route == "/ready") return send_http(request, HTTP_OK, "ready\n");
    if (!best_effort([&] { send_http(request, HTTP_OK, prometheus_text(*server_)); })) {
      send_http(request, HTTP_SERVUNAVAIL, "out of memory\n");
    }
  }

  const std::vector<ListeningSocket> sockets_;
  const Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  HttpOwned<event_base, event_base_free> base_;
  HttpOwned<event, event_free> stop_event_;
  std::deque<HttpOwned<bufferevent, bufferevent_decref>> connections_;
  HttpOwned<evhttp, evhttp_free> http_;
  std::mutex mutex_;
  Server* server_ = nullptr;  // guarded by mutex_
  bool stopped_ = false;
  std::thread thread_;
};

MetricsEndpoint::MetricsEndpoint(const Settings& settings, std::vector<ListeningSocket> inherited) {
  if (settings.metrics_port == 0) return;
  loop_ = std::make_unique<Loop>(inherited.empty() ? listen_tcp(settings, settings.metrics_port)
                                                   : std::move(inherited));
}

std::span<const ListeningSocket> MetricsEndpoint::sockets() const {
  return loop_ ? loop_->sockets() : std::span<const ListeningSocket>();
}

MetricsEndpoint::~MetricsEndpoint() = default;

void MetricsEndpoint::attach(Server* server) {
  if (loop_) loop_->attach(server);
}

}  // namespace dewar::server
