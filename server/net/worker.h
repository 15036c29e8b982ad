// One thread's event loop and its connections.
//
// libevent's callbacks only queue the connection; the work happens between two calls into it. That
// lets a busy script turn the loop from inside a command. In the usual case a connection's turn is
// one read into the worker's buffer, one batch, and one write from the worker's buffer.
#pragma once

#include <deque>
#include <unordered_map>

#include "server/core/dispatcher.h"
#include "server/net/connection.h"

struct event_base;

namespace dewar::server {

class Worker {
 public:
  Worker(Server& server, std::size_t index);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Serves until the server stops, then closes every connection.
  void run();

  // These are for any thread.
  void adopt(const std::shared_ptr<Connection>& connection);
  [[nodiscard]] std::size_t load() const { return load_; }
  [[nodiscard]] Mailroom& mailroom() const { return desk_.mailroom; }

 private:
  // Requests whose keys are prefetched together.
  static constexpr std::size_t kWindow = 32;
  struct Window {
    std::array<Request, kWindow> requests;
    std::array<std::size_t, kWindow> ends;  // each one's, as an offset in the input
    std::size_t count = 0;
    std::size_t end = 0;                         // past any empty requests too
    proto::Parse stop = proto::Parse::Complete;  // what the parser found at `end`
    proto::Progress progress;
  };

  // What one connection's turn borrows. A busy script's turn keeps one while others use a second.
  struct Workspace {
    proto::Buffer input;
    proto::Buffer output;
    proto::Parser parser;
    std::vector<std::string_view> args;
    Window window;
  };

  // worker.cpp: the loop, and a connection's life.
  static void on_connection_event(int fd, short what, void* connection);
  void let_work_gather();
  void turn(bool may_sleep);
  void serve_under_script();
  void enqueue(Connection& connection, short what);
  void resume(Connection& connection);
  void attend(Connection& connection);
  void on_timeout(Connection& connection);
  void set_timer(Connection& connection, std::int64_t millis);
  void await_writable(Connection& connection);
  void hold_if_behind(Connection& connection);
  void start(Connection& connection);
  void close(Connection& connection);
  void abandon(Connection& connection, std::string_view why);
  // `current` is the connection that is between two of its commands, if any.
  void collect_mail(Connection* current = nullptr);
  void open_mail(Connection& connection);
  void enforce_timeouts();
  void turn_away_everyone();

  // traffic.cpp: bytes in, requests, bytes out.
  void receive(Connection& connection, bool readable);
  [[nodiscard]] std::size_t read(Connection& connection, std::span<char> into);
  [[nodiscard]] bool may_execute(const Connection& connection) const;
  [[nodiscard]] proto::ParseLimits parse_limits(const Connection& connection) const;
  [[nodiscard]] std::size_t execute(Connection& connection, std::string_view input);
  void parse_window(Connection& connection, std::string_view input, std::size_t from,
                    Window& window);
  [[nodiscard]] std::size_t execute_window(Connection& connection, const Window& window,
                                           proto::Writer& reply);
  [[nodiscard]] bool execute_one(Connection& connection, const Request& request,
                                 proto::Writer& reply);
  void refuse_input(Connection& connection, std::string_view error);
  void send_replies(Connection& connection);
  void flush_later(Connection& connection);
  void flush_listed();
  void flush(Connection& connection);
  [[nodiscard]] std::size_t write(Connection& connection, std::string_view bytes);
  void settle(Connection& connection);
  [[nodiscard]] const OutputLimit& output_limit(const Connection& connection) const;
  [[nodiscard]] bool over_hard_limit(const Connection& connection, std::size_t unsent) const;
  [[nodiscard]] bool over_soft_limit(Connection& connection) const;

  [[nodiscard]] const Settings& settings() const { return dispatcher_.settings(); }
  [[nodiscard]] Workspace& workspace() { return workspaces_[under_script_ ? 1 : 0]; }

  Server& server_;
  Dispatcher dispatcher_;
  Desk& desk_;
  std::unique_ptr<event_base, void (*)(event_base*)> base_;
  OwnedEvent on_bell_;
  OwnedEvent on_second_;

  std::unordered_map<ClientId, std::shared_ptr<Connection>> connections_;
  std::deque<std::shared_ptr<Connection>> queue_;
  std::vector<std::shared_ptr<Connection>> unflushed_;
  std::array<Workspace, 2> workspaces_;
  Pacer pacer_;
  std::int64_t woke_ = 0;  // steady_nanos() when the loop last woke
  std::int64_t now_ = 0;   // the same in milliseconds
  bool second_passed_ = false;
  bool under_script_ = false;
  bool opened_mail_ = false;  // since the last flush_listed()
  std::atomic<std::size_t> load_{0};
};

}  // namespace dewar::server
