// The library's plain values: commands, replies and options.
#include <array>
#include <charconv>

#include "dewar/client.h"

namespace dewar::client {
namespace {

std::string reply_type_name(Reply::Type type) {
  constexpr std::array kNames{"nil", "a status", "an error", "an integer", "a string", "an array"};
  return kNames.at(static_cast<std::size_t>(type));
}

[[noreturn]] void refuse_url(const std::string& why) {
  throw std::invalid_argument("bad URL: " + why);
}

template <class Number>
bool parse_url_number(std::string_view text, Number& number, int base = 10) {
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, base);
  return result.ec == std::errc{} && result.ptr == end;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      if (text.size() - i < 3 || !parse_url_number(text.substr(i + 1, 2), byte, 16)) {
        refuse_url("two hex digits must follow a %; write % itself as %25");
      }
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

void parse_host_and_port(std::string_view text, Options& options) {
  std::size_t host_end = std::min(text.find(':'), text.size());
  options.host = text.substr(0, host_end);
  if (text.starts_with('[')) {
    host_end = text.find(']');
    if (host_end == std::string_view::npos) refuse_url("an IPv6 address needs its closing ]");
    options.host = text.substr(1, host_end++ - 1);
  }
  if (options.host.empty()) refuse_url("it names no host");
  text.remove_prefix(host_end);
  if (!text.empty() &&
      (text[0] != ':' || !parse_url_number(text.substr(1), options.port) || options.port == 0)) {
    refuse_url("the port must be a number from 1 to 65535");
  }
}

}  // namespace

std::string_view ServerError::code() const {
  const std::string_view text = what();
  return text.substr(0, text.find(' '));
}

Command& Command::add(std::string_view argument) {
  encoded_.append("$").append(std::to_string(argument.size())).append("\r\n");
  encoded_.append(argument).append("\r\n");
  ++count_;
  return *this;
}

Command& Command::add(double argument) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), argument).ptr;
  return add(std::string_view(text.data(), end - text.data()));
}

void Reply::expect(Type type) const {
  if (type_ == type) return;
  if (is_error()) throw ServerError(text_);
  throw Error("the reply is " + reply_type_name(type_) + ", not " + reply_type_name(type));
}

const std::string& Reply::string() const {
  if (type_ != Type::Status) expect(Type::String);
  return text_;
}

std::int64_t Reply::integer() const {
  expect(Type::Integer);
  return integer_;
}

const std::vector<Reply>& Reply::array() const {
  expect(Type::Array);
  return elements_;
}

const std::string& Reply::error() const {
  expect(Type::Error);
  return text_;
}

Options Options::from_url(std::string_view url) {
  const std::size_t scheme_end = url.find("://");
  const std::string_view scheme = url.substr(0, scheme_end);
  if (scheme == "rediss" || scheme == "valkeys") refuse_url("this client does not speak TLS");
  if (scheme_end == std::string_view::npos ||
      (scheme != "redis" && scheme != "valkey" && scheme != "unix")) {
    refuse_url("it must start with redis:// or unix://");
  }
  url.remove_prefix(scheme_end + 3);

  // The credentials end at the last @, so that no part of a password with an unescaped @ or / is
  // taken for the host.
  Options options;
  const bool bare_path = scheme == "unix" && url.starts_with('/');
  if (const std::size_t at = url.rfind('@'); at != std::string_view::npos && !bare_path) {
    std::string_view credentials = url.substr(0, at);
    if (const std::size_t colon = credentials.find(':'); colon != std::string_view::npos) {
      options.user = percent_decode(credentials.substr(0, colon));
      credentials.remove_prefix(colon + 1);
    }
    options.password = percent_decode(credentials);
    url.remove_prefix(at + 1);
  }
  if (url.find('?') != std::string_view::npos) refuse_url("it takes no ?parameters");

  if (scheme == "unix") {
    if (!url.starts_with('/')) refuse_url("a socket's path must be absolute: unix:///path");
    options.unix_socket = percent_decode(url);
    return options;
  }
  const std::size_t slash = std::min(url.find('/'), url.size());
  parse_host_and_port(url.substr(0, slash), options);
  if (slash + 1 < url.size() && !parse_url_number(url.substr(slash + 1), options.database)) {
    refuse_url("only a database's number may follow the /");
  }
  return options;
}

std::string Options::address() const {
  if (!unix_socket.empty()) return unix_socket;
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

}  // namespace dewar::client
