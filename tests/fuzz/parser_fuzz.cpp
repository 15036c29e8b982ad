// Any bytes must parse the same whole as in pieces. The first byte picks the piece size and limits.
#include <cstdint>
#include <cstdlib>

#include "proto/parser.h"

namespace {

using namespace dewar::proto;

std::vector<std::string> transcript(std::string_view stream, std::size_t piece,
                                    const ParseLimits& limits) {
  Parser parser;
  Progress progress;
  std::vector<std::string> seen;
  std::size_t start = 0;
  for (std::size_t end = 0; end < stream.size();) {
    end = std::min(end + piece, stream.size());
    // A copy of the exact size, so that the sanitizer sees a read past the end or a stale view.
    const std::vector<char> arrived(stream.begin() + start, stream.begin() + end);
    for (std::string_view rest(arrived.data(), arrived.size());;) {
      std::vector<std::string_view> args;
      const Parse result = parser.parse(rest, limits, progress, args);
      if (result == Parse::Incomplete) {
        const std::optional<std::size_t> size = split_unfinished(rest, 4, args);
        if (size && (args.back().size() >= *size || args.back().end() != rest.end())) std::abort();
        break;
      }
      if (result == Parse::Error) {
        seen.emplace_back(parser.error());
        return seen;
      }
      if (parser.consumed() == 0 || parser.consumed() > rest.size()) std::abort();
      for (const std::string_view arg : args) seen.emplace_back(arg);
      rest.remove_prefix(parser.consumed());
      start += parser.consumed();
      seen.push_back(std::to_string(start));
    }
  }
  return seen;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  ParseLimits limits;
  if ((data[0] & 0x80) != 0) limits = {.arguments = 4, .bulk_bytes = 16, .line_bytes = 32};
  limits.authenticated = (data[0] & 0x40) == 0;
  const std::string_view stream(reinterpret_cast<const char*>(data) + 1, size - 1);
  if (transcript(stream, size, limits) != transcript(stream, 1 + data[0] % 32, limits))
    std::abort();
  return 0;
}
