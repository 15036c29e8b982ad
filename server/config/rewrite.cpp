#include "server/config/rewrite.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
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

void replace_file(const std::string& path, std::string_view content) {
  const std::string folder_path = path.substr(0, path.rfind('/') + 1);
  std::string temporary = path + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  struct stat old {};
  bool done = file && stat(path.c_str(), &old) == 0;
  if (done) {
    // If the group cannot be kept, another group must not get its right to read the password.
    const bool same_group = fchown(file.get(), old.st_uid, old.st_gid) == 0 ||
                            fchown(file.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
    done = fchmod(file.get(), old.st_mode & (same_group ? 0777 : 0707)) == 0 &&
           write_whole(file.get(), content) && fsync(file.get()) == 0 &&
           rename(temporary.c_str(), path.c_str()) == 0;
  }
  if (!done) {
    const int error = errno;
    if (file) unlink(temporary.c_str());
    throw Error(fmt::format("cannot replace {}: {}", path, std::strerror(error)));
  }
  const Descriptor folder(::open(folder_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) fsync(folder.get());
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
  const auto write = [&](std::string_view name, std::string_view value) {
    if (!result.empty() && result.back() != '\n') result += ending;
    result += fmt::format("{} {}{}", name, value, ending);
  };
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (!changed.contains(names[i])) {
      result += lines[i];
    } else if (i >= after_includes && unwritten.erase(names[i]) != 0) {
      write(names[i], changed.at(names[i]));
    }
  }
  for (const auto& [name, value] : unwritten) write(name, value);
  return result;
}

void rewrite_file(const Settings& wanted) {
  const Files files;
  const std::string text = files.read(wanted.config_file);
  const std::string next = rewritten(text, wanted.config_file, wanted, files);
  if (next == text) return;
  // If the path is a symbolic link, its target is replaced and the link stays.
  const std::unique_ptr<char, void (*)(void*)> target(realpath(wanted.config_file.c_str(), nullptr),
                                                      std::free);
  replace_file(target ? target.get() : wanted.config_file, next);
}

}  // namespace dewar::server::config
