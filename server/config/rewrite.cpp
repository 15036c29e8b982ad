#include "server/config/rewrite.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>

#include "server/config/foreign.h"
#include "server/config/table.h"
#include "storage/base/descriptor.h"

namespace dewar::server::config {
namespace {

std::string_view canonical_name(std::string_view name) {
  if (const Setting* setting = find_setting(name)) return setting->name;
  if (const InertSetting* inert = find_inert_setting(name)) return inert->name;
  return name;
}

// Returns the value to write for each setting in which the two differ, by name.
std::map<std::string_view, std::string> differences(const Settings& found, const Settings& wanted) {
  std::map<std::string_view, std::string> values;
  for (const Setting* setting : all_settings()) {
    if (setting->codec.format(found) != setting->codec.format(wanted)) {
      values[setting->name] = setting->spell(wanted);
    }
  }
  for (const InertSetting& inert : inert_settings()) {
    if (inert.get(found) != inert.get(wanted)) values[inert.name] = quote(inert.get(wanted));
  }
  return values;
}

bool write_whole(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

void append_line(std::string& text, std::string_view name, std::string_view value,
                 std::string_view ending) {
  if (!text.empty() && text.back() != '\n') text += ending;
  text += fmt::format("{} {}{}", name, value, ending);
}

std::string spell_user(const UserLine& line) {
  Words words{quote(line.name)};
  for (const std::string& rule : line.rules) {
    const bool is_hash =
        rule.size() > 1 && rule[0] == '#' && quote(rule.substr(1)) == rule.substr(1);
    words.push_back(is_hash ? rule : quote(rule));
  }
  return join(words);
}

// Returns the value to write for each user in which the two differ, by name. It is empty for a user
// that is no longer wanted.
std::map<std::string, std::string> user_differences(const Settings& found, const Settings& wanted) {
  std::map<std::string, std::string> values;
  for (const UserLine& line : wanted.users) values[line.name] = spell_user(line);
  for (const UserLine& line : found.users) {
    if (values[line.name] == spell_user(line)) values.erase(line.name);
  }
  return values;
}

// Applies user_differences() to the `user` lines of a text that ends its lines with `ending`.
std::string with_users(std::string_view text, std::map<std::string, std::string> changed,
                       std::string_view ending) {
  std::string result;
  const auto write = [&](const std::string& value) {
    if (!value.empty()) append_line(result, "user", value, ending);
  };
  for (const std::string_view line : split_lines(text)) {
    const Words words = directive_words(line);
    const auto user = words.size() > 1 && words[0] == "user" ? changed.extract(words[1])
                                                             : decltype(changed)::node_type();
    user ? write(user.mapped()) : static_cast<void>(result += line);
  }
  for (const auto& entry : changed) write(entry.second);
  return result;
}

// A user may have only one line, so a line in an included file cannot be overridden.
void require_own_lines(const Settings& found, const std::map<std::string, std::string>& changed,
                       const std::string& path) {
  for (const UserLine& line : found.users) {
    if (!changed.contains(line.name) || line.origin.substr(0, line.origin.rfind(':')) == path)
      continue;
    throw Error(
        fmt::format("user {} has changed, but is defined at {}, and an included file is "
                    "never rewritten",
                    shown(line.name), line.origin));
  }
}

}  // namespace

std::string rewritten(std::string_view text, const std::string& path, const Settings& wanted,
                      const Files& files) {
  Reader reader(files);
  reader.read_text(text, path);
  const auto changed = differences(reader.settings(), wanted);
  const std::string_view ending = text.find("\r\n") == std::string_view::npos ? "\n" : "\r\n";

  const std::vector<std::string_view> lines = split_lines(text);
  Words names;
  std::size_t after_includes = 0;
  for (const std::string_view line : lines) {
    const Words words = directive_words(line);
    names.emplace_back(words.empty() ? "" : canonical_name(words[0]));
    if (names.back() == "include") after_includes = names.size();
  }

  // A new value takes the place of an old one, unless a later include could override it there.
  std::string result;
  auto unwritten = changed;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (!changed.contains(names[i])) {
      result += lines[i];
    } else if (i >= after_includes && unwritten.erase(names[i]) != 0) {
      append_line(result, names[i], changed.at(names[i]), ending);
    }
  }
  for (const auto& [name, value] : unwritten) append_line(result, name, value, ending);

  auto changed_users = user_differences(reader.settings(), wanted);
  require_own_lines(reader.settings(), changed_users, path);
  return with_users(result, std::move(changed_users), ending);
}

void rewrite_file(const Settings& wanted) {
  const Files files;
  const std::string text = files.read(wanted.config_file);
  const std::string next = rewritten(text, wanted.config_file, wanted, files);
  if (next != text) replace_file(wanted.config_file, next);
}

void replace_file(const std::string& link_or_path, std::string_view content) {
  std::error_code unresolved;
  std::string path = std::filesystem::canonical(link_or_path, unresolved);
  if (unresolved) path = link_or_path;
  if (content.size() > kMaxConfigBytes) {
    throw Error(fmt::format("{} would be over {}, too large to be read back", path,
                            format_size(kMaxConfigBytes)));
  }
  const std::string folder_path = path.substr(0, path.rfind('/') + 1) + ".";
  std::string temporary = path + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  struct stat old {};
  bool done = static_cast<bool>(file);
  if (done && stat(path.c_str(), &old) == 0) {
    // If the group cannot be kept, another group must not get its right to read the password.
    const bool same_group = fchown(file.get(), old.st_uid, old.st_gid) == 0 ||
                            fchown(file.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
    done = fchmod(file.get(), old.st_mode & (same_group ? 0777 : 0707)) == 0;
  }
  done = done && write_whole(file.get(), content) && fsync(file.get()) == 0 &&
         rename(temporary.c_str(), path.c_str()) == 0;
  if (!done) {
    const int error = errno;
    if (file) unlink(temporary.c_str());
    throw Error(fmt::format("cannot replace {}: {}", path, std::strerror(error)));
  }
  const Descriptor folder(::open(folder_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

}  // namespace dewar::server::config
