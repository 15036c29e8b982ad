#include "proto/writer.h"

#include <array>

#include "proto/numbers.h"

namespace dewar::proto {

void Writer::boolean(bool value) {
  if (!resp3()) return integer(value ? 1 : 0);
  out_.append(value ? "#t\r\n" : "#f\r\n");
}

void Writer::real(double value) {
  const NumberText text = format_double(value);
  resp3() ? line(',', text) : bulk(text);
}

void Writer::big_number(std::string_view digits) { resp3() ? line('(', digits) : bulk(digits); }

void Writer::bulk_integer(std::int64_t value) { bulk(format_integer(value)); }

void Writer::verbatim(std::string_view text, std::string_view format) {
  if (!resp3()) return bulk(text);
  std::array<char, 4> prefix{' ', ' ', ' ', ':'};
  format.copy(prefix.data(), 3);
  aggregate('=', prefix.size() + text.size());
  out_.append({prefix.data(), prefix.size()});
  out_.append(text);
  out_.append("\r\n");
}

void Writer::insert_header(Mark at, char type, std::size_t count) {
  std::array<char, kMaxHeader> text;
  const char* const end = put_header(text.data(), type, static_cast<std::int64_t>(count));
  out_.insert(static_cast<std::size_t>(at), {text.cbegin(), end});
}

void Writer::line(char type, std::string_view text) {
  char* at = out_.room(text.size() + 3);
  *at++ = type;
  for (const char c : text) *at++ = c == '\r' || c == '\n' ? ' ' : c;
  *at++ = '\r';
  *at = '\n';
  out_.advance(text.size() + 3);
}

}  // namespace dewar::proto
