// Reads configuration files and flags into Settings. The last value given wins.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/config/settings.h"
#include "server/config/values.h"

namespace dewar::server::config {

inline constexpr std::size_t kMaxConfigBytes = 4 * kMiB;
// The origin of a directive that was given as a flag.
inline constexpr std::string_view kCommandLine = "command line";

// The reader's access to files, which tests replace. Both functions throw Error.
class Files {
 public:
  virtual ~Files() = default;
  [[nodiscard]] virtual std::string read(const std::string& path) const;
  // The paths that match a shell pattern, sorted.
  [[nodiscard]] virtual Words match(const std::string& pattern) const;
};

// Throws Error if the content of `path` is not text.
void require_text(std::string_view content, const std::string& path);
// The mark is skipped on any line, since files get concatenated.
[[nodiscard]] std::string_view without_byte_order_mark(std::string_view line);
// Cuts text after each LF, CRLF or CR. A line keeps its ending.
[[nodiscard]] std::vector<std::string_view> split_lines(std::string_view text);
// Like split_line(), but it puts the name in lower case and drops a byte-order mark.
[[nodiscard]] Words directive_words(std::string_view line);

// Every call throws Error, which says where: "dewar.conf:12: ..." or "--port: ...".
class Reader {
 public:
  explicit Reader(const Files& files) : files_(files) {}

  void read_file(const std::string& path);
  // `path` names the text in messages, and is where its relative includes start.
  void read_text(std::string_view text, const std::string& path);
  // "--name", "value", ... or "--name=value".
  void read_flags(std::span<const std::string> arguments);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  // Returns one line that lists the directives that have no effect, or nothing if there were none.
  [[nodiscard]] std::string warning() const;

 private:
  void apply(const Words& words, const std::string& origin, const std::string& folder);
  void set(const std::string& name, const Words& values);
  // Unless pool-sync is given, it follows appendonly and appendfsync.
  void choose_pool_sync();
  void add_user(Words values, const std::string& origin);
  void add_renaming(const Words& values, const std::string& origin);
  void include(const Words& values, const std::string& origin, const std::string& folder);

  const Files& files_;
  Settings settings_;
  Words ignored_;
  bool pool_sync_given_ = false;
  bool append_only_ = false;
  bool append_always_ = false;
  unsigned depth_ = 0;
  unsigned files_included_ = 0;
};

}  // namespace dewar::server::config
