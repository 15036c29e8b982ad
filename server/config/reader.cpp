#include "server/config/reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "server/base/text.h"
#include "server/config/foreign.h"
#include "server/config/table.h"
#include "storage/base/descriptor.h"

namespace dewar::server::config {
namespace {

constexpr unsigned kMaxIncludeDepth = 16;
constexpr unsigned kMaxIncludedFiles = 256;

std::string describe_unknown(std::string_view name) {
  // What follows the name may be a password, so it is never shown.
  const std::size_t end = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_");
  const std::string_view stem = name.substr(0, end);
  if (end != std::string_view::npos) {
    return fmt::format("unexpected {} {}: write a name, a space and a value, or # for a comment",
                       quote(name.substr(end, 1)),
                       stem.empty() ? "at the start" : "after " + shown(stem));
  }
  const std::string nearest = nearest_name(stem);
  return fmt::format("unknown setting {}; {}", shown(stem),
                     nearest.empty() ? "--help lists them" : "did you mean " + nearest + "?");
}

void set_from_words(const Setting& setting, Settings& settings, const Words& values) {
  const Codec& codec = setting.codec;
  if (values.empty() || (values.size() > 1 && codec.form != Form::List)) {
    throw Error(fmt::format("{} takes {} value ({}), and has {}", setting.name,
                            codec.form == Form::List ? "a" : "one", codec.hint,
                            values.empty() ? "none" : std::to_string(values.size())));
  }
  const std::string value = join(values);
  try {
    codec.parse(settings, value);
  } catch (const Error& error) {
    throw Error(fmt::format("bad {}{}: {}{}", setting.name,
                            codec.form == Form::Secret ? "" : " " + shown(value), error.what(),
                            codec.form == Form::Size ? " (whole bytes, kb, mb, gb or tb)" : ""));
  }
}

}  // namespace

std::string Files::read(const std::string& path) const {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char piece[16 * kKiB];
  ssize_t length = -1;
  while (file && (length = ::read(file.get(), piece, sizeof piece)) > 0) {
    text.append(piece, length);
    if (text.size() > kMaxConfigBytes) {
      throw Error(fmt::format("{} is over {}: too large for a configuration file", path,
                              format_size(kMaxConfigBytes)));
    }
  }
  if (length < 0) throw Error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  return text;
}

Words Files::match(const std::string& pattern) const {
  glob_t found{};
  // A folder that is absent holds no files, but one that may not be read could hold the password.
  const auto stops = [](const char* /*path*/, int error) { return error == ENOENT ? 0 : 1; };
  const int result = ::glob(pattern.c_str(), 0, stops, &found);
  Words paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (result != 0 && result != GLOB_NOMATCH) throw Error("cannot list " + pattern);
  return paths;
}

void require_text(std::string_view content, const std::string& path) {
  if (content.find('\0') != std::string_view::npos) {
    throw Error(path + " is UTF-16 or is not text: save it as UTF-8");
  }
}

std::string_view without_byte_order_mark(std::string_view line) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return line.starts_with(kMark) ? line.substr(kMark.size()) : line;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end + (text.substr(end, 2) == "\r\n" ? 2 : 1)));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

Words directive_words(std::string_view line) {
  Words words = split_line(without_byte_order_mark(line));
  if (!words.empty()) words[0] = to_lower(words[0]);
  return words;
}

void Reader::read_file(const std::string& path) { read_text(files_.read(path), path); }

void Reader::read_text(std::string_view text, const std::string& path) {
  require_text(text, path);
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::size_t number = 0;
  for (const std::string_view line : split_lines(text)) {
    const std::string origin = fmt::format("{}:{}", path, ++number);
    const Words words = blaming(origin, [line] { return directive_words(line); });
    if (!words.empty()) apply(words, origin, folder);
  }
}

void Reader::read_flags(std::span<const std::string> arguments) {
  for (std::size_t i = 0; i < arguments.size();) {
    const std::string& flag = arguments[i++];
    if (!flag.starts_with("--")) {
      throw Error(fmt::format("unexpected argument {}: a file comes first, and then --name value",
                              shown(flag)));
    }
    // Redis also takes "--name value" as one argument.
    const std::size_t end = std::min(flag.find_first_of("= "), flag.size());
    Words words{to_lower(flag.substr(2, end - 2))};
    if (end < flag.size()) words.push_back(flag.substr(end + 1));
    const Setting* setting = find_setting(words[0]);
    const bool is_secret = setting != nullptr && setting->codec.form == Form::Secret;
    while (i < arguments.size() &&
           (!arguments[i].starts_with("--") || (is_secret && words.size() == 1))) {
      words.push_back(arguments[i++]);
    }
    apply(words, std::string(kCommandLine), "");
  }
}

void Reader::apply(const Words& words, const std::string& origin, const std::string& folder) {
  const Words values(words.begin() + 1, words.end());
  if (words[0] == "include") return include(values, origin, folder);
  if (words[0] == "user") return add_user(values, origin);
  if (words[0] == "rename-command") return add_renaming(values, origin);
  blaming(origin, [&] { set(words[0], values); });
}

void Reader::add_user(Words values, const std::string& origin) {
  const bool is_flag = origin == kCommandLine;
  if (is_flag && values.size() == 1) values = split_blanks(std::string(values[0]));
  if (values.empty()) throw Error(origin + ": user takes a name, and then its rules");
  // A flag overrides the file. Any other repeat is refused when the rules are read.
  if (is_flag) {
    std::erase_if(settings_.users, [&](const UserLine& earlier) {
      return earlier.name == values[0] && earlier.origin != kCommandLine;
    });
  }
  settings_.users.push_back({values[0], {values.begin() + 1, values.end()}, origin});
}

void Reader::add_renaming(const Words& values, const std::string& origin) {
  if (values.size() != 2) {
    throw Error(origin + ": rename-command takes a command and its new name, or \"\" to hide it");
  }
  settings_.renamings.push_back({to_lower(values[0]), to_lower(values[1]), origin});
}

void Reader::set(const std::string& name, const Words& values) {
  if (const Setting* setting = find_setting(name)) {
    set_from_words(*setting, settings_, values);
    pool_sync_given_ |= name == "pool-sync";
    return choose_pool_sync();
  }
  const std::string value = join(values);
  if (name == "appendonly") {
    append_only_ = blaming("bad appendonly", [&] { return parse_bool(value); });
    return choose_pool_sync();
  }
  if (name == "appendfsync") {
    const std::string when = to_lower(value);
    if (when != "always" && when != "everysec" && when != "no")
      throw Error("bad appendfsync: it is always, everysec or no");
    append_always_ = when == "always";
    return choose_pool_sync();
  }
  if (!blaming(name, [&] { return may_ignore(name, value); })) throw Error(describe_unknown(name));
  const InertSetting* inert = find_inert_setting(name);
  if (inert != nullptr && inert->fixed_because.empty()) {
    blaming("bad " + name, [&] { inert->set(settings_, value); });
  }
  if (std::find(ignored_.begin(), ignored_.end(), name) == ignored_.end()) ignored_.push_back(name);
}

void Reader::choose_pool_sync() {
  if (pool_sync_given_) return;
  const PoolSync wanted = append_always_ ? PoolSync::Always : PoolSync::Everysec;
  settings_.pool_sync = append_only_ && !settings_.pool_path.empty() ? wanted : PoolSync::No;
}

void Reader::include(const Words& values, const std::string& origin, const std::string& folder) {
  if (values.size() != 1) throw Error(origin + ": include takes one path");
  if (depth_ == kMaxIncludeDepth) {
    throw Error(fmt::format("{}: includes nest over {} deep: does a file include itself?", origin,
                            kMaxIncludeDepth));
  }
  const std::string path = values[0].starts_with('/') ? values[0] : folder + values[0];
  const bool is_pattern = values[0].find_first_of("*?[") != std::string::npos;
  ++depth_;
  for (const std::string& file :
       is_pattern ? blaming(origin, [&] { return files_.match(path); }) : Words{path}) {
    if (++files_included_ > kMaxIncludedFiles) {
      throw Error(fmt::format("{}: over {} files are included", origin, kMaxIncludedFiles));
    }
    read_text(blaming(origin, [&] { return files_.read(file); }), file);
  }
  --depth_;
}

std::string Reader::warning() const {
  Words ignored = ignored_;
  if (append_only_ && settings_.pool_sync == PoolSync::No) ignored.emplace_back("appendonly");
  if (ignored.empty()) return {};
  return fmt::format("These Redis directives have no effect in Dewar: {}.", join(ignored, ", "));
}

}  // namespace dewar::server::config
