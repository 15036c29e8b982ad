// Writes replies in RESP2 or RESP3. Callers name the RESP3 type, and in RESP2 the writer uses the
// nearest equivalent.
//
// Any call throws BufferFull at the buffer's limit, so a loop that writes needs no limit of its
// own.
#pragma once

#include <charconv>
#include <cstdint>
#include <span>
#include <string_view>

#include "proto/buffer.h"

namespace dewar::proto {

enum class Version : std::uint8_t { Resp2 = 2, Resp3 = 3 };

class Writer {
 public:
  // A position in the output.
  enum class Mark : std::size_t {};

  explicit Writer(Buffer& out, Version version = Version::Resp2) : out_(out), version_(version) {}

  [[nodiscard]] Version version() const { return version_; }
  [[nodiscard]] bool resp3() const { return version_ == Version::Resp3; }
  void set_version(Version version) { version_ = version; }

  void ok() { out_.append("+OK\r\n"); }
  // In these two, CR and LF become spaces. An error starts with its code: "ERR syntax error".
  void simple(std::string_view text) { line('+', text); }
  void error(std::string_view text) { line('-', text); }

  void integer(std::int64_t value) { header(':', value); }
  void boolean(bool value);  // 1 or 0 in RESP2
  void real(double value);   // a bulk string in RESP2
  void big_number(std::string_view digits);
  void null() { resp3() ? out_.append("_\r\n") : out_.append("$-1\r\n"); }
  void null_array() { resp3() ? out_.append("_\r\n") : out_.append("*-1\r\n"); }

  void bulk(std::string_view bytes) {
    const std::span<char> space = bulk_space(bytes.size());
    if (!bytes.empty()) std::memcpy(space.data(), bytes.data(), bytes.size());
  }
  void bulk_integer(std::int64_t value);
  // A bulk string whose bytes the caller fills in before it writes anything else.
  [[nodiscard]] std::span<char> bulk_space(std::size_t size) {
    char* const start = out_.room(kMaxHeader + size + 2);
    char* const body = put_header(start, '$', static_cast<std::int64_t>(size));
    std::memcpy(body + size, "\r\n", 2);  // NOLINT(bugprone-not-null-terminated-result)
    out_.advance(body - start + size + 2);
    return {body, size};
  }
  // For a bulk string that follows through raw(), with its CRLF. Of its bytes, `here` are going to
  // be in this buffer. Adding those cannot then throw.
  void begin_bulk(std::size_t size, std::size_t here) {
    char* const start = out_.room(kMaxHeader + here + 2);
    out_.advance(put_header(start, '$', static_cast<std::int64_t>(size)) - start);
  }
  // `format` has three letters.
  void verbatim(std::string_view text, std::string_view format = "txt");

  // Headers: that many elements, or key and value pairs, must follow.
  void array(std::size_t count) { aggregate('*', count); }
  void set(std::size_t count) { aggregate(resp3() ? '~' : '*', count); }
  void push(std::size_t count) { aggregate(resp3() ? '>' : '*', count); }
  void map(std::size_t pairs) { resp3() ? aggregate('%', pairs) : aggregate('*', pairs * 2); }
  void attribute(std::size_t pairs) { aggregate('|', pairs); }  // RESP3 only

  // For a length that is known only afterwards: take a mark, write the elements, then put the
  // header at the mark. That moves what follows, so finish inner aggregates first.
  [[nodiscard]] Mark mark() const { return Mark{out_.size()}; }
  void array_at(Mark at, std::size_t count) { insert_header(at, '*', count); }
  void set_at(Mark at, std::size_t count) { insert_header(at, resp3() ? '~' : '*', count); }
  void map_at(Mark at, std::size_t pairs) {
    insert_header(at, resp3() ? '%' : '*', resp3() ? pairs : pairs * 2);
  }

  // Takes back everything written since the mark.
  void truncate(Mark to) { out_.truncate(static_cast<std::size_t>(to)); }
  [[nodiscard]] std::string_view since(Mark from) const {
    return out_.view().substr(static_cast<std::size_t>(from));
  }
  // Appends bytes that are already encoded as RESP.
  void raw(std::string_view encoded) { out_.append(encoded); }

 private:
  static constexpr std::size_t kMaxHeader = 24;

  static char* put_header(char* at, char type, std::int64_t value) {
    *at++ = type;
    if (const auto small = static_cast<std::uint32_t>(value); value >= 0 && value < 1000) {
      if (small >= 100) *at++ = static_cast<char>('0' + small / 100);
      if (small >= 10) *at++ = static_cast<char>('0' + small / 10 % 10);
      *at++ = static_cast<char>('0' + small % 10);
    } else {
      at = std::to_chars(at, at + kMaxHeader - 3, value).ptr;
    }
    *at++ = '\r';
    *at++ = '\n';
    return at;
  }
  void header(char type, std::int64_t value) {
    char* const start = out_.room(kMaxHeader);
    out_.advance(put_header(start, type, value) - start);
  }
  void aggregate(char type, std::size_t count) { header(type, static_cast<std::int64_t>(count)); }
  void insert_header(Mark at, char type, std::size_t count);
  void line(char type, std::string_view text);

  Buffer& out_;
  Version version_;
};

}  // namespace dewar::proto
