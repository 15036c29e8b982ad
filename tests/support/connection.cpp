#include "tests/support/connection.h"

#include <hiredis/hiredis.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>

#include "tests/support/wait.h"

namespace dewar::test {
namespace {

constexpr timeval kSocketTimeout{kPatience.count(), 0};

Reply from_hiredis(const redisReply& reply) {
  switch (reply.type) {
    case REDIS_REPLY_STATUS: return {'+', {reply.str, reply.len}, {}};
    case REDIS_REPLY_ERROR: return {'-', {reply.str, reply.len}, {}};
    case REDIS_REPLY_STRING: return {'$', {reply.str, reply.len}, {}};
    case REDIS_REPLY_INTEGER: return {':', std::to_string(reply.integer), {}};
    case REDIS_REPLY_NIL: return {};
    case REDIS_REPLY_ARRAY: break;
    default: throw std::runtime_error("a RESP3 reply needs a RawConnection");
  }
  Reply array{'*', {}, {}};
  for (std::size_t i = 0; i < reply.elements; ++i) {
    array.items.push_back(from_hiredis(*reply.element[i]));
  }
  return array;
}

}  // namespace

std::string Reply::render() const {
  const auto joined = [this] {
    std::string all;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) all += type == '%' && i % 2 == 1 ? ": " : ", ";
      all += items[i].render();
    }
    return all;
  };
  switch (type) {
    case '_': return "nil";
    case '+':
    case '$': return text;
    case '*': return "[" + joined() + "]";
    case '%': return "{" + joined() + "}";
    case '~':
    case '>': return type + ("[" + joined() + "]");
    default: return type + text;
  }
}

Words Reply::texts() const {
  Words all;
  for (const Reply& item : items) all.push_back(item.text);
  return all;
}

Words Reply::sorted_texts() const {
  Words all = texts();
  std::sort(all.begin(), all.end());
  return all;
}

Words split_words(std::string_view line) {
  Words words;
  for (std::size_t at = 0; (at = line.find_first_not_of(' ', at)) != std::string_view::npos;) {
    const char end_mark = line[at] == '\'' || line[at] == '"' ? line[at++] : ' ';
    const std::size_t end = std::min(line.find(end_mark, at), line.size());
    words.emplace_back(line.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

Reply Requester::call(const Words& words) {
  send_words(words);
  return read_reply();
}

std::string Requester::info(std::string_view field) {
  const std::string text = call("INFO ALL").text;
  const std::string label = "\n" + std::string(field) + ":";
  const std::size_t found = text.find(label);
  if (found == std::string::npos) return {};
  const std::size_t start = found + label.size();
  return text.substr(start, text.find('\r', start) - start);
}

Connection::Connection(int port) : Connection(redisConnect("127.0.0.1", port)) {}

Connection::Connection(const std::string& unix_socket)
    : Connection(redisConnectUnix(unix_socket.c_str())) {}

Connection::Connection(redisContext* context) : context_(context) {
  std::signal(SIGPIPE, SIG_IGN);  // hiredis writes without MSG_NOSIGNAL
  if (context_->err != 0 || redisSetTimeout(context_, kSocketTimeout) != REDIS_OK) {
    const std::string reason = context_->errstr;
    redisFree(context_);
    throw std::runtime_error("cannot connect: " + reason);
  }
}

Connection::~Connection() { redisFree(context_); }

void Connection::send_words(const Words& words) {
  std::vector<const char*> starts;
  std::vector<std::size_t> lengths;
  for (const std::string& word : words) {
    starts.push_back(word.data());
    lengths.push_back(word.size());
  }
  redisAppendCommandArgv(context_, static_cast<int>(words.size()), starts.data(), lengths.data());
  for (int done = 0; done == 0;) {
    if (redisBufferWrite(context_, &done) != REDIS_OK) throw std::runtime_error(context_->errstr);
  }
}

Reply Connection::read_reply() {
  void* raw = nullptr;
  if (redisGetReply(context_, &raw) != REDIS_OK) throw std::runtime_error(context_->errstr);
  const std::unique_ptr<void, void (*)(void*)> owner(raw, freeReplyObject);
  return from_hiredis(*static_cast<redisReply*>(raw));
}

RawConnection::RawConnection(int port, const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* address = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &address) != 0) {
    throw std::runtime_error("not an address: " + host);
  }
  socket_ = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int error = connect(socket_, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
  freeaddrinfo(address);
  if (error != 0) {
    close(socket_);
    throw std::system_error(error, std::generic_category(), "cannot connect");
  }
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &kSocketTimeout, sizeof kSocketTimeout);
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &kSocketTimeout, sizeof kSocketTimeout);
}

RawConnection::~RawConnection() { close(socket_); }

void RawConnection::send_words(const Words& words) {
  std::string bytes = "*" + std::to_string(words.size()) + "\r\n";
  for (const std::string& word : words) {
    bytes.append("$")
        .append(std::to_string(word.size()))
        .append("\r\n")
        .append(word)
        .append("\r\n");
  }
  send_bytes(bytes);
}

void RawConnection::send_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) throw std::system_error(errno, std::generic_category(), "cannot send");
    bytes.remove_prefix(sent);
  }
}

bool RawConnection::receive() {
  buffer_.erase(0, consumed_);
  consumed_ = 0;
  char piece[1 << 16];
  const ssize_t length = recv(socket_, piece, sizeof piece, 0);
  if (length == 0 || (length < 0 && errno == ECONNRESET)) return false;
  if (length < 0) throw std::system_error(errno, std::generic_category(), "no reply");
  buffer_.append(piece, length);
  return true;
}

std::string RawConnection::read_bytes(std::size_t count) {
  while (buffer_.size() - consumed_ < count) {
    if (!receive()) throw std::runtime_error("the server closed the connection");
  }
  consumed_ += count;
  return buffer_.substr(consumed_ - count, count);
}

std::string RawConnection::read_until_closed() {
  while (receive()) {
  }
  return read_bytes(buffer_.size());
}

std::string RawConnection::read_line() {
  std::size_t end = 0;
  while ((end = buffer_.find("\r\n", consumed_)) == std::string::npos) {
    if (!receive()) throw std::runtime_error("the server closed the connection");
  }
  std::string line = read_bytes(end - consumed_);
  consumed_ += 2;
  return line;
}

Reply RawConnection::read_reply() {
  const std::string line = read_line();
  Reply reply{line.at(0), line.substr(1), {}};
  const bool is_blob = std::string_view("$=!").find(reply.type) != std::string_view::npos;
  const bool is_list = std::string_view("*~>%|").find(reply.type) != std::string_view::npos;
  if (!is_blob && !is_list) return reply;
  long long count = reply.integer();
  if (count < 0) return {};
  reply.text.clear();
  if (is_blob) {
    reply.text = read_bytes(count);
    if (read_bytes(2) != "\r\n") throw std::runtime_error("a string is longer than it says");
    return reply;
  }
  if (reply.type == '%' || reply.type == '|') count *= 2;
  while (count-- > 0) reply.items.push_back(read_reply());
  return reply.type == '|' ? read_reply() : reply;
}

std::string mismatches(Requester& connection, std::initializer_list<Exchange> exchanges) {
  std::string report;
  for (const auto& [request, expected] : exchanges) {
    const std::string actual = connection(request);
    const bool matches = expected.ends_with("...")
                             ? actual.starts_with(expected.substr(0, expected.size() - 3))
                             : actual == expected;
    if (matches) continue;
    report.append("\n").append(request).append("\n  got:      ").append(actual);
    report.append("\n  expected: ").append(expected);
  }
  return report;
}

}  // namespace dewar::test
