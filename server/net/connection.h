// A client's socket, and the bytes that are part-way in or out. An idle connection holds no buffer.
//
// Once the acceptor has handed a connection to a worker, only that worker's thread may use it.
// Other threads see only its Client part.
#pragma once

#include <functional>
#include <memory>

#include "proto/parser.h"
#include "server/clients/client.h"
#include "server/stats/worker_stats.h"
#include "server/transport/event_loop.h"
#include "server/transport/output_queue.h"
#include "server/transport/socket.h"
#include "storage/upload.h"

namespace dewar::server {

class ConnectionTable;
class ReplySender;

// Why a connection has lost output. After a gap its client would match replies to the wrong
// requests, so nothing more may be sent.
enum class OutputLoss : std::uint8_t { None, OverLimit, OutOfMemory, Evicted };

class Connection final : public Client,
                         public EventSource,
                         public LoanTaker,
                         public ListHook<ConnectionTable>,
                         public ListHook<ReplySender> {
 public:
  Connection(ClientId number, Mailbox& mailbox, Origin from, Socket connected);

  // These three are for ConnectionTable. From open() until release(), the connection holds a
  // reference to itself, even if open() throws.
  void open(EventLoop& owner);
  void close() noexcept;
  void release() noexcept { self_.reset(); }
  [[nodiscard]] bool opened() const { return self_ != nullptr; }
  [[nodiscard]] bool closed() const { return !socket_.is_open(); }

  // Runs no more requests. Once the replies are out, the socket goes to `taker`, and the worker
  // forgets the connection as if it had closed.
  void hand_over(std::function<void(Socket)> taker) noexcept {
    taker_ = std::move(taker);
    closing = true;
  }

  [[nodiscard]] const Socket& socket() const { return socket_; }
  [[nodiscard]] bool hung_up() const override;
  [[nodiscard]] LoanTaker* loan_taker() override { return this; }
  void take_loan(std::string_view replies, storage::Loan& loan) override {
    output_.append(replies, std::move(loan));
  }
  // These return the number of bytes moved, and record an end or a failure of the socket.
  [[nodiscard]] std::size_t read(std::span<char> into, WorkerStats& stats);
  [[nodiscard]] std::size_t write(std::span<const std::string_view> pieces);
  [[nodiscard]] bool input_ended() const { return input_ended_; }

  // Input that has been read but not run, and how far the parser has checked it.
  [[nodiscard]] ByteQueue& input() { return input_; }
  [[nodiscard]] proto::Progress take_progress() { return std::exchange(progress_, {}); }
  void save_progress(const proto::Progress& progress) { progress_ = progress; }

  // The large value of the request at the front of input(), which goes to the pool as it arrives.
  [[nodiscard]] std::unique_ptr<storage::Upload>& upload() { return upload_; }
  // Whether its last turn was one small request, as the next is then likely to be.
  [[nodiscard]] bool sends_singly() const { return sends_singly_; }
  void set_sends_singly(bool singly) { sends_singly_ = singly; }

  // While its requests run, its replies are in the worker's buffer and not in output().
  void begin_executing() { executing_ = true; }
  void end_executing(bool has_runnable_input) {
    executing_ = false;
    has_runnable_input_ = has_runnable_input;
  }
  [[nodiscard]] bool executing() const { return executing_; }
  void add_runnable_input(std::string_view bytes) {
    input_.append(bytes);
    has_runnable_input_ = !input_.empty();
  }
  // Whether input() may hold whole requests, and not just the start of one.
  [[nodiscard]] bool has_runnable_input() const { return has_runnable_input_; }

  // Replies and messages that the socket has not taken yet.
  [[nodiscard]] OutputQueue& output() { return output_; }
  [[nodiscard]] const OutputQueue& output() const { return output_; }
  // Whether output() acknowledges writes that are not durable yet.
  [[nodiscard]] bool awaiting_sync() const { return awaiting_sync_; }
  void set_awaiting_sync(bool awaiting) { awaiting_sync_ = awaiting; }
  // How many milliseconds output() has been larger than `limit`, counting from the first call that
  // found it so. The count restarts after reset_soft_limit_clock().
  [[nodiscard]] std::int64_t millis_over_soft_limit(std::uint64_t limit);
  void reset_soft_limit_clock() { over_soft_limit_since_ = 0; }

  // After either of these no more requests run, and the next flush closes the connection. An
  // aborted one still sends what the socket takes at once.
  void abort() noexcept { closing = aborted_ = true; }
  void lose_output(OutputLoss why) noexcept {
    closing = true;
    output_loss_ = why;
  }
  [[nodiscard]] bool aborted() const { return aborted_; }
  [[nodiscard]] OutputLoss output_loss() const { return output_loss_; }

  // When its blocking command times out, in steady_millis().
  [[nodiscard]] std::int64_t block_deadline() const { return block_deadline_; }
  void set_block_deadline(std::int64_t deadline) { block_deadline_ = deadline; }

 private:
  Socket socket_;
  ByteQueue input_;
  proto::Progress progress_;
  std::unique_ptr<storage::Upload> upload_;
  OutputQueue output_;

  bool sends_singly_ = false;
  bool executing_ = false;
  bool has_runnable_input_ = false;
  bool input_ended_ = false;
  bool awaiting_sync_ = false;
  bool aborted_ = false;
  OutputLoss output_loss_ = OutputLoss::None;
  std::int64_t block_deadline_ = 0;
  std::int64_t over_soft_limit_since_ = 0;
  std::function<void(Socket)> taker_;
  std::shared_ptr<Client> self_;
};

}  // namespace dewar::server
