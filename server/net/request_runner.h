// Gives a connection its turn: reads its input, runs the requests in it, and passes the replies on.
//
// The usual turn is one read into the runner's buffer, one batch, and one write from the runner's
// other buffer. Only what is left over is copied to the connection. All connections share these
// buffers, so a turn leaves nothing in them, however it ends.
#pragma once

#include "server/net/mail_delivery.h"
#include "server/net/request_window.h"
#include "server/net/timeouts.h"

namespace dewar::server {

class RequestRunner {
 public:
  RequestRunner(Dispatcher& dispatcher, MailDelivery& mail, Timeouts& timeouts, ReplySender& sender)
      : dispatcher_(dispatcher),
        stats_(dispatcher.worker_state().stats),
        mail_(mail),
        timeouts_(timeouts),
        sender_(sender) {}

  // Reads from the socket only if it is `readable`. Returns whether any request was run. If this
  // throws, requests or replies have been lost, and the caller must close the connection.
  bool run_turn(Connection& connection, bool readable);
  // Call it once a second.
  void free_spares() noexcept {
    for (proto::Buffer& spare : spares_) spare.release();
  }

 private:
  struct Executed {
    std::size_t bytes = 0;
    std::size_t requests = 0;
    bool needs_input = false;  // The bytes that are left are only the start of a request.
  };

  // Returns how many requests were run.
  [[nodiscard]] std::size_t read_and_execute(Connection& connection, bool readable);
  void keep_rest(ByteQueue& held, std::string_view rest);
  void consume(ByteQueue& held, std::size_t count) noexcept;
  [[nodiscard]] Executed execute(Connection& connection, std::string_view input);
  [[nodiscard]] Executed execute_with_upload(Connection& connection, std::string_view input);
  [[nodiscard]] std::size_t execute_window(Connection& connection, proto::Writer& reply);
  [[nodiscard]] bool execute_one(Connection& connection, const Request& request,
                                 proto::Writer& reply);
  [[nodiscard]] proto::ParseLimits parse_limits(const Connection& connection) const;
  void enforce_input_limit(Connection& connection);
  void reject_input(Connection& connection, std::string_view error);

  Dispatcher& dispatcher_;
  WorkerStats& stats_;
  MailDelivery& mail_;
  Timeouts& timeouts_;
  ReplySender& sender_;

  proto::Buffer input_;
  proto::Buffer replies_;
  // Memory that large requests have arrived in. Reusing it saves a page fault for each 4 KiB.
  std::array<proto::Buffer, 8> spares_;
  RequestWindow window_;
};

}  // namespace dewar::server
