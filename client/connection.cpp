// hiredis opens the connection and parses replies, but this file sends and receives the bytes.
// hiredis's own I/O can raise SIGPIPE. It also writes a whole pipeline before it reads, which
// deadlocks with a server that limits its unsent output.
#include <fcntl.h>
#include <hiredis.h>
#include <poll.h>
#include <sched.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <utility>

#include "dewar/client.h"

namespace dewar::client {
namespace {

constexpr std::size_t kReceiveBytes = 64 << 10;

timeval to_timeval(std::chrono::milliseconds time) {
  return {.tv_sec = time.count() / 1000, .tv_usec = time.count() % 1000 * 1000};
}

bool same_name(std::string_view a, std::string_view b) {
  return a.size() == b.size() && strncasecmp(a.data(), b.data(), a.size()) == 0;
}

void refuse_if_stateful(const std::string& name) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kRefused{{
      {"AUTH", "set Options::password"},
      {"SELECT", "use Connection::select"},
      {"MULTI", "use Connection::transaction"},
      {"EXEC", "use Connection::transaction"},
      {"DISCARD", "use Connection::transaction"},
      {"HELLO", "this client speaks RESP2"},
      {"RESET", "make a new Connection"},
      {"SUBSCRIBE", "this client reads one reply for each command"},
      {"PSUBSCRIBE", "this client reads one reply for each command"},
      {"SSUBSCRIBE", "this client reads one reply for each command"},
      {"MONITOR", "this client reads one reply for each command"},
  }};
  for (const auto& [refused, advice] : kRefused) {
    if (same_name(name, refused)) {
      throw std::invalid_argument(name + " cannot be sent as a command: " + std::string(advice));
    }
  }
}

}  // namespace

class Connection::State {
 public:
  explicit State(Options options) : options_(std::move(options)) {
    if (options_.unix_socket.size() >= sizeof(sockaddr_un::sun_path)) {
      throw std::invalid_argument("a Unix socket's path is limited to 107 bytes");
    }
    if (options_.host.find_first_of("/@") != std::string::npos) {
      throw std::invalid_argument("the host must be a name or an address, not a URL or a path");
    }
    if (options_.timeout.count() < 0 || options_.connect_timeout.count() < 0) {
      throw std::invalid_argument("a time-out cannot be negative");
    }
    if (options_.spin.count() < 0 || options_.spin > std::chrono::seconds(1)) {
      throw std::invalid_argument("spin must be from 0 to 1 second");
    }
    connect();
  }

  std::vector<Reply> pipeline(std::span<const Command> commands) {
    std::string request;
    encode_checked(commands, request);
    reconnect_if_closed();
    for (const Command& command : commands) {
      if (same_name(command.name_, "UNWATCH")) watch_ = Watch::None;
      if (same_name(command.name_, "WATCH") && watch_ == Watch::None) watch_ = Watch::Held;
    }
    return exchange(request, commands.size());
  }

  std::optional<std::vector<Reply>> transaction(std::span<const Command> commands) {
    std::string request;
    encode({"MULTI"}, request);
    encode_checked(commands, request);
    encode({"EXEC"}, request);
    reconnect_if_closed();
    if (std::exchange(watch_, Watch::None) == Watch::Lost) {
      run({"UNWATCH"});
      return std::nullopt;
    }
    std::vector<Reply> replies = exchange(request, commands.size() + 2);
    // The first error is the cause; EXEC's own only says that there was one.
    for (const Reply& reply : replies) {
      if (reply.is_error()) throw ServerError(reply.text_);
    }
    if (replies.back().is_nil()) return std::nullopt;
    if (replies.back().array().size() != commands.size()) {
      fail("EXEC gave the wrong number of replies");
    }
    return std::move(replies.back().elements_);
  }

  void stream(const Command& command, const std::function<bool(std::string_view)>& take) {
    std::string request;
    encode(command, request);
    reconnect_if_closed();
    try {
      for (std::string_view left = request; !left.empty(); send_some(left)) wait_for(POLLOUT);
      while (take(receive_bytes())) {
      }
    } catch (...) {
      disconnect();
      throw;
    }
    disconnect();
  }

  void select(unsigned database) {
    reconnect_if_closed();
    const Reply reply = run({"SELECT", database});
    reply.expect(Reply::Type::Status);
    options_.database = database;
  }

  [[nodiscard]] std::uint64_t reconnects() const { return reconnects_; }

 private:
  enum class Watch : std::uint8_t { None, Held, Lost };

  static void encode(const Command& command, std::string& out) {
    out.append("*").append(std::to_string(command.count_)).append("\r\n").append(command.encoded_);
  }

  static void encode_checked(std::span<const Command> commands, std::string& out) {
    for (const Command& command : commands) {
      refuse_if_stateful(command.name_);
      encode(command, out);
    }
  }

  static Reply convert(const redisReply& raw) {
    Reply reply;
    switch (raw.type) {
      case REDIS_REPLY_NIL: return reply;
      case REDIS_REPLY_INTEGER:
        reply.type_ = Reply::Type::Integer;
        reply.integer_ = raw.integer;
        return reply;
      case REDIS_REPLY_ARRAY:
        reply.type_ = Reply::Type::Array;
        reply.elements_.reserve(raw.elements);
        for (const redisReply* element : std::span(raw.element, raw.elements)) {
          reply.elements_.push_back(convert(*element));
        }
        return reply;
      case REDIS_REPLY_STRING: reply.type_ = Reply::Type::String; break;
      case REDIS_REPLY_STATUS: reply.type_ = Reply::Type::Status; break;
      case REDIS_REPLY_ERROR: reply.type_ = Reply::Type::Error; break;
      default: throw Error("the server sent a reply that is not RESP2");
    }
    reply.text_.assign(raw.str, raw.len);
    return reply;
  }

  void open_socket() {
    const timeval limit = to_timeval(options_.connect_timeout);
    const bool limited = options_.connect_timeout.count() != 0;
    const char* path = options_.unix_socket.c_str();
    const char* host = options_.host.c_str();
    if (options_.unix_socket.empty()) {
      context_.reset(limited ? redisConnectWithTimeout(host, options_.port, limit)
                             : redisConnect(host, options_.port));
    } else {
      context_.reset(limited ? redisConnectUnixWithTimeout(path, limit) : redisConnectUnix(path));
    }
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0) {
      const std::string why = context_->errstr;
      const std::string message = "cannot connect to " + options_.address() + ": " + why;
      if (why == std::generic_category().message(ETIMEDOUT)) throw TimeoutError(message, false);
      throw ConnectionError(message, false);
    }
    configure_socket();
    if (!options_.tunnel) return;
    const int tunnelled = options_.tunnel(context_->fd);
    close(std::exchange(context_->fd, tunnelled));
    configure_socket();
  }

  void configure_socket() {
    if (fcntl(context_->fd, F_SETFD, FD_CLOEXEC) != 0 ||
        redisSetTimeout(context_.get(), to_timeval(options_.timeout)) != REDIS_OK) {
      fail_with_errno();
    }
  }

  void authenticate() {
    Command auth{"AUTH"};
    if (!options_.user.empty()) auth.add(options_.user);
    const Reply reply = run(auth.add(options_.password));
    if (!reply.is_error()) return;
    // A server that does not know AUTH quotes its arguments, so only the error's code is kept.
    const std::string code(ServerError(reply.text_).code());
    throw ServerError(code + " " + options_.address() +
                      (code == "WRONGPASS" ? " refused the user name or password"
                                           : " refused AUTH; it may have no password set"));
  }

  void connect() {
    // A failure during the handshake is safe to retry, because the caller's request has not been
    // sent yet.
    in_handshake_ = true;
    try {
      open_socket();
      if (!options_.password.empty() || !options_.user.empty()) authenticate();
      if (options_.database != 0) run({"SELECT", options_.database}).expect(Reply::Type::Status);
    } catch (...) {
      context_.reset();
      throw;
    }
    in_handshake_ = false;
  }

  // A server sends nothing between requests, so a readable socket means that it has closed the
  // connection or is about to.
  void reconnect_if_closed() {
    if (context_) {
      pollfd idle{.fd = context_->fd, .events = POLLIN, .revents = 0};
      if (poll(&idle, 1, 0) <= 0) return;
      disconnect();
    }
    connect();
    ++reconnects_;
  }

  void disconnect() {
    context_.reset();
    if (watch_ == Watch::Held) watch_ = Watch::Lost;
  }

  [[noreturn]] void fail(const std::string& why) const {
    throw ConnectionError("lost the connection to " + options_.address() + ": " + why,
                          !in_handshake_);
  }
  [[noreturn]] void fail_with_errno() const { fail(std::generic_category().message(errno)); }
  [[noreturn]] void time_out() const {
    throw TimeoutError(options_.address() + " did not answer within " +
                           std::to_string(options_.timeout.count()) + " ms",
                       !in_handshake_);
  }

  Reply run(const Command& command) {
    std::string request;
    encode(command, request);
    return std::move(exchange(request, 1).front());
  }

  // Any failure drops the connection, or a late reply would be taken for the next request's.
  std::vector<Reply> exchange(std::string_view request, std::size_t expected) {
    std::vector<Reply> replies;
    replies.reserve(expected);
    try {
      while (replies.size() < expected) {
        if (!request.empty()) send_some(request);
        if (request.empty() || (wait_for(POLLIN | POLLOUT) & ~POLLOUT) != 0) receive_some(replies);
      }
    } catch (...) {
      disconnect();
      throw;
    }
    // The server replied before it had the whole request, or sent too many replies. Later replies
    // could not be matched to their requests.
    if (!request.empty() || replies.size() > expected) {
      disconnect();
      replies.resize(expected);
    }
    return replies;
  }

  void send_some(std::string_view& request) {
    const ssize_t sent =
        send(context_->fd, request.data(), request.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      request.remove_prefix(sent);
    } else if (errno != EAGAIN && errno != EINTR) {
      fail_with_errno();
    }
  }

  // The time-out counts from the first poll(), so signals that interrupt it do not extend the wait.
  short wait_for(short events) {
    using std::chrono::steady_clock;
    const auto start = steady_clock::now();
    pollfd waiting{.fd = context_->fd, .events = events, .revents = 0};
    while (true) {
      std::int64_t left = -1;
      if (options_.timeout.count() != 0) {
        const auto spent = duration_cast<std::chrono::milliseconds>(steady_clock::now() - start);
        left = std::min<std::int64_t>((options_.timeout - spent).count(), INT_MAX);
        if (left <= 0) time_out();
      }
      const int ready = poll(&waiting, 1, static_cast<int>(left));
      if (ready > 0) return waiting.revents;
      if (ready < 0 && errno != EINTR) fail_with_errno();
    }
  }

  ssize_t receive() {
    using std::chrono::steady_clock;
    if (options_.spin.count() != 0) {
      for (const auto until = steady_clock::now() + options_.spin; steady_clock::now() < until;) {
        const ssize_t got = recv(context_->fd, buffer_.get(), kReceiveBytes, MSG_DONTWAIT);
        if (got >= 0 || errno != EAGAIN) return got;
        // The server may need this core to produce the reply.
        sched_yield();
      }
    }
    return recv(context_->fd, buffer_.get(), kReceiveBytes, 0);
  }

  // The result is empty after a signal.
  std::string_view receive_bytes() {
    const ssize_t got = receive();
    if (got == 0) fail("the server closed it");
    if (got > 0) return {buffer_.get(), static_cast<std::size_t>(got)};
    if (errno == EAGAIN) time_out();
    if (errno != EINTR) fail_with_errno();
    wait_for(POLLIN);
    return {};
  }

  void receive_some(std::vector<Reply>& replies) {
    const std::string_view bytes = receive_bytes();
    redisReader* reader = context_->reader;
    if (redisReaderFeed(reader, bytes.data(), bytes.size()) != REDIS_OK) fail(reader->errstr);
    while (true) {
      void* raw = nullptr;
      if (redisReaderGetReply(reader, &raw) != REDIS_OK) fail(reader->errstr);
      if (raw == nullptr) return;
      const std::unique_ptr<void, void (*)(void*)> owner(raw, freeReplyObject);
      replies.push_back(convert(*static_cast<const redisReply*>(raw)));
    }
  }

  Options options_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_{nullptr, redisFree};
  std::unique_ptr<char[]> buffer_{new char[kReceiveBytes]};
  Watch watch_ = Watch::None;
  bool in_handshake_ = false;
  std::uint64_t reconnects_ = 0;
};

Connection::Connection(Options options) : state_(std::make_unique<State>(std::move(options))) {}
Connection::~Connection() = default;
Connection::Connection(Connection&&) noexcept = default;
Connection& Connection::operator=(Connection&&) noexcept = default;

Reply Connection::call(const Command& command) {
  Reply reply = std::move(state_->pipeline({&command, 1}).front());
  if (reply.is_error()) throw ServerError(reply.error());
  return reply;
}

std::vector<Reply> Connection::pipeline(std::span<const Command> commands) {
  return state_->pipeline(commands);
}

std::optional<std::vector<Reply>> Connection::transaction(std::span<const Command> commands) {
  return state_->transaction(commands);
}

void Connection::stream(const Command& command, const std::function<bool(std::string_view)>& take) {
  state_->stream(command, take);
}

void Connection::select(unsigned database) { state_->select(database); }

std::uint64_t Connection::reconnects() const { return state_->reconnects(); }

}  // namespace dewar::client
