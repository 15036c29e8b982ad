// Parsing and formatting of the tool's sizes, counts, names and progress bars.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace dewar::client::tool {

// Parses a size in redis.conf's units: 1k is 1000 and 1kb is 1024. Throws std::invalid_argument.
std::uint64_t parse_size(std::string_view text);

std::string human_bytes(double bytes);
std::string human_count(double count);
std::string human_duration(double seconds);
// "1 key", "2 keys"
std::string counted(std::uint64_t count, std::string_view noun);

// Text from a server or a pool, made safe for one line of a terminal. Cut at 200 bytes.
std::string printable(std::string_view text);

// Returns a bar such as "[####....]".
std::string bar(double fraction, std::size_t width);

// Reports progress on standard error: as a bar on a terminal, and otherwise as a line every five
// seconds.
class Progress {
 public:
  explicit Progress(std::string label);
  ~Progress() { hide(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(std::uint64_t done, std::uint64_t total);
  // Clears the line for other output. The next update brings the bar back.
  void hide();
  void finish();

 private:
  void draw(double fraction);

  std::string label_;
  bool on_terminal_;
  bool showing_ = false;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace dewar::client::tool
