// A blocking client for Dewar, or any server of the Redis protocol.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace dewar::client {

// The base of this library's failures. A caller's mistake is a std::invalid_argument instead, and
// a failed operation on a file a std::system_error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The server answered with an error. The connection is still usable.
class ServerError : public Error {
 public:
  using Error::Error;
  // Returns the first word of the message, such as "ERR", "WRONGTYPE" or "OOM".
  [[nodiscard]] std::string_view code() const;
};

// The server could not be reached, or did not answer. The next request connects again.
class ConnectionError : public Error {
 public:
  ConnectionError(const std::string& message, bool may_have_run)
      : Error(message), may_have_run_(may_have_run) {}
  // False if nothing was sent, so that it is safe to send the request again.
  [[nodiscard]] bool may_have_run() const { return may_have_run_; }

 private:
  bool may_have_run_;
};

class TimeoutError : public ConnectionError {
 public:
  using ConnectionError::ConnectionError;
};

struct Options {
  std::string host = "127.0.0.1";
  std::uint16_t port = 6379;
  std::string unix_socket{};  // if set, used instead of host and port
  std::string user{};
  std::string password{};
  unsigned database = 0;
  // Zero is no limit. `timeout` bounds each wait for the server to take or send more bytes.
  std::chrono::milliseconds connect_timeout{5'000};
  std::chrono::milliseconds timeout{30'000};
  // How long to poll for a reply before sleeping. It spends CPU time to save a wake-up.
  std::chrono::microseconds spin{0};
  // For TLS or a proxy. It is shown each new socket, which it must dup() to keep, and returns a
  // blocking socket that the connection will own and use instead.
  std::function<int(int socket)> tunnel{};

  // redis://[[user]:password@]host[:port][/database] or unix://[[user]:password@]/path.
  // Its errors never quote the URL.
  static Options from_url(std::string_view url);
  // Returns "host:port" or the socket's path. It holds no password, so it is safe to print.
  [[nodiscard]] std::string address() const;
};

// A name and its arguments, which are binary-safe strings or numbers: {"SET", key, 42}.
class Command {
 public:
  template <class... Arguments>
  Command(std::string_view name, const Arguments&... arguments) : name_(name) {
    add(name);
    (add(arguments), ...);
  }

  Command& add(std::string_view argument);
  Command& add(double argument);
  template <std::integral Integer>
  Command& add(Integer argument) {
    static_assert(!std::same_as<Integer, char>, "pass a string, or a number of a wider type");
    return add(std::string_view(std::to_string(argument)));
  }

 private:
  friend class Connection;
  std::string name_;
  std::string encoded_;
  std::size_t count_ = 0;
};

// Asking an error reply for a value throws its ServerError. Asking any other for a type that it
// does not have throws Error.
class Reply {
 public:
  enum class Type : std::uint8_t { Nil, Status, Error, Integer, String, Array };

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] bool is_nil() const { return type_ == Type::Nil; }
  [[nodiscard]] bool is_error() const { return type_ == Type::Error; }

  [[nodiscard]] const std::string& string() const;  // of a String or a Status
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] const std::vector<Reply>& array() const;
  [[nodiscard]] const std::string& error() const;

 private:
  friend class Connection;
  void expect(Type type) const;

  Type type_ = Type::Nil;
  std::int64_t integer_ = 0;
  std::string text_;
  std::vector<Reply> elements_;
};

// One connection, for one thread at a time. No command is ever sent twice: a connection found
// closed before a request is replaced, and one that breaks during a request throws.
//
// Commands whose effect a new connection would silently lose (AUTH, HELLO, SELECT, MULTI,
// SUBSCRIBE and the like) are refused. Options, select() and transaction() take their place.
class Connection {
 public:
  // Connects, authenticates and selects the database.
  explicit Connection(Options options);
  ~Connection();
  Connection(Connection&&) noexcept;
  Connection& operator=(Connection&&) noexcept;

  // Throws ServerError for an error reply.
  Reply call(const Command& command);

  // One round trip, and one reply for each command, error replies among them.
  std::vector<Reply> pipeline(std::span<const Command> commands);

  // Runs the commands inside MULTI and EXEC, in one round trip. Throws ServerError if the server
  // refused the transaction as a whole. Returns std::nullopt, and runs nothing, if a key under
  // WATCH changed or the connection was replaced after the WATCH.
  std::optional<std::vector<Reply>> transaction(std::span<const Command> commands);

  // For a command such as SYNC, whose answer is not a reply. `take` gets the bytes as they come,
  // until it returns false. The connection is then closed.
  void stream(const Command& command, const std::function<bool(std::string_view)>& take);

  // Changes the database, for this connection and those that replace it.
  void select(unsigned database);

  // Counts how often the connection has been replaced. When the count changes, the server may have
  // restarted.
  [[nodiscard]] std::uint64_t reconnects() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace dewar::client
