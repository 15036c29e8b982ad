// Finds requests in a stream of bytes: arrays of bulk strings, and inline commands.
//
// Arguments are views of the input. A declared count or length reserves nothing, and a request
// that arrives in pieces costs time in proportion to its size however small the pieces are.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dewar::proto {

struct ParseLimits {
  std::uint64_t arguments = std::uint64_t{16} << 20;
  std::uint64_t bulk_bytes = std::uint64_t{512} << 20;
  std::uint64_t line_bytes = std::uint64_t{64} << 10;
  // If this is false, the two limits below apply as well.
  bool authenticated = true;
};
inline constexpr std::int64_t kUnauthenticatedArguments = 10;
inline constexpr std::int64_t kUnauthenticatedBulkBytes = 16384;

// How much of an unfinished request has been checked, so that it is not checked again when more
// bytes arrive. Each connection has its own.
struct Progress {
  std::size_t checked = 0;          // bytes of complete headers and arguments
  std::size_t searched = 0;         // the search for the next line end resumes at this offset
  std::int64_t arguments_left = 0;  // 0 until the count has been read
};

enum class Parse : std::uint8_t { Complete, Incomplete, Error };

// For an array that Parser has found Incomplete. If the input ends inside one of its first `most`
// arguments, this appends those that have begun, and returns the size that the last will have.
[[nodiscard]] std::optional<std::size_t> split_unfinished(std::string_view input, std::size_t most,
                                                          std::vector<std::string_view>& args);

class Parser {
 public:
  // Reads the request at the start of `input`. After Incomplete, call again with the same
  // `progress` and the same bytes followed by more. Only Complete appends to `args`, and an empty
  // request appends nothing.
  [[nodiscard]] Parse parse(std::string_view input, const ParseLimits& limits, Progress& progress,
                            std::vector<std::string_view>& args);

  // After Complete: the size of the request.
  [[nodiscard]] std::size_t consumed() const { return consumed_; }
  // After Complete: true if some arguments were quoted. Those point into the parser instead of the
  // input, and are valid only until the next call.
  [[nodiscard]] bool holds_arguments() const { return holds_arguments_; }
  // After Error: the reply.
  [[nodiscard]] std::string_view error() const { return error_; }

 private:
  [[gnu::noinline]] Parse parse_any(std::string_view input, const ParseLimits& limits,
                                    Progress& progress, std::vector<std::string_view>& args);
  Parse parse_array(std::string_view input, const ParseLimits& limits, Progress& progress,
                    std::vector<std::string_view>* args);
  Parse parse_inline(std::string_view input, const ParseLimits& limits, Progress& progress,
                     std::vector<std::string_view>& args);
  Parse refuse(std::string_view why);

  std::size_t consumed_ = 0;
  bool holds_arguments_ = false;
  std::string unquoted_;
  std::string error_;
};

}  // namespace dewar::proto
