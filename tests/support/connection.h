// Connections that show a reply as one string:
//
//   status, string   OK   hello          error      -ERR no such key
//   integer          :42                 null       nil   (a RESP2 null array too)
//   array            [a, :1, [b]]
//
// and in RESP3:
//
//   double  ,1.5     boolean  #t         big number  (123        verbatim  =txt:hello
//   map     {a: :1}  set      ~[a, b]    push        >[message, channel, hello]
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct redisContext;

namespace dewar::test {

using Words = std::vector<std::string>;

struct Reply {
  char type = '_';  // RESP's first byte; every null is '_'
  std::string text;
  std::vector<Reply> items;  // a map's keys and values alternate

  [[nodiscard]] std::string render() const;
  [[nodiscard]] long long integer() const { return std::stoll(text); }
  [[nodiscard]] Words texts() const;
  // For replies whose order is not defined.
  [[nodiscard]] Words sorted_texts() const;
};

// Splits at spaces. 'Single' or "double" quotes at the start of a word keep spaces in it.
Words split_words(std::string_view line);

// Every call throws std::runtime_error if the connection breaks or the reply does not come.
class Requester {
 public:
  Requester() = default;
  virtual ~Requester() = default;
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;

  // c("SET k 'two words'"), c({"SET", key, value})
  std::string operator()(std::string_view line) { return call(line).render(); }
  std::string operator()(const Words& words) { return call(words).render(); }
  std::string operator()(std::initializer_list<std::string> words) { return call(words).render(); }

  Reply call(std::string_view line) { return call(split_words(line)); }
  Reply call(std::initializer_list<std::string> words) { return call(Words(words)); }
  Reply call(const Words& words);

  // For pipelines, blocking commands and messages.
  void send(std::string_view line) { send_words(split_words(line)); }
  void send(std::initializer_list<std::string> words) { send_words(Words(words)); }
  void send(const Words& words) { send_words(words); }
  std::string read() { return read_reply().render(); }
  virtual Reply read_reply() = 0;

  // One field of INFO ALL. Empty if there is no such field.
  std::string info(std::string_view field);
  long long info_number(std::string_view field) { return std::stoll(info(field)); }

 private:
  virtual void send_words(const Words& words) = 0;
};

// Through hiredis, in RESP2.
class Connection final : public Requester {
 public:
  explicit Connection(int port);
  explicit Connection(const std::string& unix_socket);
  ~Connection() override;

  Reply read_reply() override;

 private:
  explicit Connection(redisContext* context);
  void send_words(const Words& words) override;

  redisContext* context_;
};

// A plain socket: RESP2 or RESP3, and any bytes at all.
class RawConnection final : public Requester {
 public:
  explicit RawConnection(int port, const std::string& host = "127.0.0.1");
  ~RawConnection() override;

  Reply read_reply() override;

  void send_bytes(std::string_view bytes);
  std::string read_bytes(std::size_t count);
  // All that is unread, once the server has closed the connection.
  std::string read_until_closed();
  [[nodiscard]] int fd() const { return socket_; }

 private:
  void send_words(const Words& words) override;
  bool receive();
  std::string read_line();

  int socket_ = -1;
  std::string buffer_;
  std::size_t consumed_ = 0;
};

struct Exchange {
  std::string_view request;
  std::string_view reply;  // ending in "..." it is a prefix
};

// Makes each request, and describes the replies that differ: CHECK(mismatches(c, {...}) == "").
std::string mismatches(Requester& connection, std::initializer_list<Exchange> exchanges);

}  // namespace dewar::test
