// A client's socket, and the bytes that are part-way in or out. An idle one holds no buffer.
#pragma once

#include <memory>

#include "proto/parser.h"
#include "server/core/client.h"
#include "server/net/pacer.h"
#include "server/net/tls.h"

struct event;

namespace dewar::server {

class Worker;

// Bytes that are added at the back and taken from the front.
class ByteQueue {
 public:
  [[nodiscard]] std::string_view view() const { return bytes_.view().substr(head_); }
  [[nodiscard]] std::size_t size() const { return bytes_.size() - head_; }
  [[nodiscard]] bool empty() const { return bytes_.empty(); }
  // For adding to. Its contents may start before view().
  [[nodiscard]] proto::Buffer& back() { return bytes_; }

  void consume(std::size_t count);
  // Adds from[skip..] and empties `from`. A large buffer changes hands without a copy.
  void take(proto::Buffer& from, std::size_t skip = 0);

 private:
  proto::Buffer bytes_;
  std::size_t head_ = 0;
};

struct EventDeleter {
  void operator()(event* owned) const;
};
using OwnedEvent = std::unique_ptr<event, EventDeleter>;

struct Connection final : Client {
  Connection(ClientId number, Worker& owner, Origin from, Descriptor connected);

  [[nodiscard]] Transfer read(std::span<char> into);
  [[nodiscard]] Transfer write(std::string_view bytes);
  [[nodiscard]] bool hung_up() const override;
  // If replies that were written still wait to be sent, the socket is from now on writable only
  // once half of them have gone, and readable only with `enough_input` or at its end. False if none
  // wait.
  [[nodiscard]] bool begin_holding(int enough_input);
  void end_holding();

  Worker& worker;
  Descriptor socket;  // none once it is closed
  std::unique_ptr<TlsStream> tls;

  ByteQueue input;
  proto::Progress progress;
  ByteQueue output;
  Pacer::History pace;

  short due = 0;  // the events that have put it in the worker's queue
  bool started = false;
  bool executing = false;
  bool has_runnable_input = false;  // `input` was left for another reason than being unfinished
  bool input_ended = false;
  bool awaiting_writable = false;
  bool holding = false;
  bool listed_for_flush = false;
  bool awaiting_sync = false;  // its output answers writes that are not durable yet
  bool killed = false;         // close it without waiting to send
  bool overflowed = false;     // it has lost mail, so nothing more may be sent
  // These two are steady_millis().
  std::int64_t wake_at = 0;
  std::int64_t over_soft_limit_since = 0;

  OwnedEvent on_readable;
  OwnedEvent on_writable;
  OwnedEvent on_caught_up;  // pending while `holding`
  OwnedEvent on_timer;
};

}  // namespace dewar::server
