// The cached result of a search is one string in Dewar, fetched in one round trip. It has a listing
// for each directory. A listing holds, in order, each entry that matches or is a directory: a byte
// for its kind, its name and a NUL. A directory whose size and times are unchanged costs one stat
// and is not opened.
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <cstring>

#include "client/file.h"
#include "example.h"
#include "listings.h"

namespace {

using namespace dewar::client;
using example::DirectoryId;
using example::Listings;

constexpr char kMatch = 'm';
constexpr char kDirectory = 'd';
constexpr char kMatchingDirectory = 'b';
constexpr std::size_t kBufferBytes = 256 << 10;
constexpr std::size_t kMaxDepth = 4096;

struct Entry {
  ino_t inode;
  std::string text;  // empty unless the entry matches or is a directory
};

// GNU find reads a directory in batches of 100,000 entries. Except on tmpfs and NFS, it sorts a
// batch of over 10,000 by inode number to save seeks. The output must be in the same order.
void order_like_find(std::vector<Entry>& entries, int fd) {
  struct statfs system {};
  if (entries.size() <= 10'000 || fstatfs(fd, &system) != 0 || system.f_type == TMPFS_MAGIC ||
      system.f_type == NFS_SUPER_MAGIC) {
    return;
  }
  for (auto batch = entries.begin(); entries.end() - batch > 10'000;) {
    const auto end = batch + std::min<std::ptrdiff_t>(100'000, entries.end() - batch);
    std::stable_sort(batch, end, [](const Entry& a, const Entry& b) { return a.inode < b.inode; });
    batch = end;
  }
}

std::string last_component(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return path == "/" ? path : path.substr(path.rfind('/') + 1);
}

class Search {
 public:
  Search(const Options& server, std::string root, const std::string& text)
      : server_(server), pattern_("*" + text + "*"), path_(std::move(root)) {}

  // Returns false if something could not be read.
  bool run() {
    struct stat root {};
    if (lstat(path_.c_str(), &root) != 0) return report_error(std::strerror(errno));
    if (matches(last_component(path_).c_str())) print_path();
    if (S_ISDIR(root.st_mode)) {
      load();
      visit(AT_FDCWD, 0);
      save();
    }
    example::print(output_);
    return ok_;
  }

  void print_stats() const {
    std::fprintf(stderr, "directories: %zu from Dewar, %zu scanned\n", reused_, scanned_);
  }

 private:
  // The key includes the locale, which decides what matches, and the user, which decides what can
  // be read.
  void load() {
    key_ = "dewar:find:" + std::to_string(geteuid()) + ":" + std::setlocale(LC_CTYPE, nullptr) +
           ":" + std::setlocale(LC_COLLATE, nullptr) + ":" + canonical_path(path_) + ":" + pattern_;
    stored_ = server_.call({"GET", key_});
    if (stored_.is_nil()) return;
    cached_ = Listings(stored_.string());
    updated_.reserve(stored_.string().size());
  }

  void save() {
    if (!stored_.is_nil() && updated_ == stored_.string()) return;
    try {
      server_.call({"SET", key_, updated_});
    } catch (const Error& error) {
      std::fprintf(stderr, "cached-find: not cached: %s\n", error.what());
    }
  }

  bool matches(const char* name) const { return fnmatch(pattern_.c_str(), name, 0) == 0; }

  bool report_error(const char* why) {
    std::fprintf(stderr, "cached-find: '%s': %s\n", printable_path().c_str(), why);
    return ok_ = false;
  }

  [[nodiscard]] std::string printable_path() const {
    std::string text = path_;
    std::replace_if(
        text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 127; }, '?');
    return text;
  }

  void print_path() {
    output_.append(to_terminal_ ? printable_path() : path_).push_back('\n');
    if (output_.size() < kBufferBytes && !to_terminal_) return;
    example::print(output_);
    output_.clear();
  }

  [[nodiscard]] Entry classify(int fd, const dirent& entry) const {
    struct stat status {};
    const bool directory =
        entry.d_type == DT_DIR ||
        (entry.d_type == DT_UNKNOWN &&
         fstatat(fd, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode));
    const bool match = matches(entry.d_name);
    if (!directory && !match) return {entry.d_ino, {}};
    const char kind = !directory ? kMatch : match ? kMatchingDirectory : kDirectory;
    return {entry.d_ino, kind + std::string(entry.d_name) + '\0'};
  }

  // The stamp was taken before the directory is read, so a change in between shows next time.
  std::string scan(int base, const char* name, const struct stat& status) {
    const int fd = openat(base, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const std::unique_ptr<DIR, int (*)(DIR*)> directory(fd < 0 ? nullptr : fdopendir(fd), closedir);
    if (!directory) {
      report_error(std::strerror(errno));
      return {};
    }
    ++scanned_;
    struct stat opened {};
    bool cacheable = fstat(fd, &opened) == 0 && opened.st_ino == status.st_ino &&
                     has_reliable_timestamps(fd) && wait_for_next_tick(status);
    std::vector<Entry> entries;
    for (errno = 0; const dirent* entry = readdir(directory.get()); errno = 0) {
      const std::string_view entry_name = entry->d_name;
      if (entry_name != "." && entry_name != "..") entries.push_back(classify(fd, *entry));
    }
    if (errno != 0) cacheable = report_error(std::strerror(errno));
    order_like_find(entries, fd);

    std::string listing;
    for (const Entry& entry : entries) listing += entry.text;
    if (cacheable) Listings::add(updated_, status, listing);
    return listing;
  }

  // Visits the directory at path_. The part of path_ from index `relative` on is its path from the
  // open directory `base`.
  void visit(int base, std::size_t relative) {
    struct stat status {};
    if (fstatat(base, &path_[relative], &status, AT_SYMLINK_NOFOLLOW) != 0) {
      report_error(std::strerror(errno));
      return;
    }
    if (!S_ISDIR(status.st_mode)) return;
    const DirectoryId id = DirectoryId::of(status);
    if (ancestors_.size() == kMaxDepth) {
      report_error("more than 4096 directories deep");
      return;
    }
    if (std::find(ancestors_.begin(), ancestors_.end(), id) != ancestors_.end()) {
      report_error("file system loop");
      return;
    }

    ancestors_.push_back(id);
    if (const std::optional<std::string_view> listing = cached_.find(status)) {
      ++reused_;
      Listings::add(updated_, status, *listing);
      walk(base, relative, *listing);
    } else {
      walk(base, relative, scan(base, &path_[relative], status));
    }
    ancestors_.pop_back();
  }

  void walk(int base, std::size_t relative, std::string_view listing) {
    const std::size_t own_length = path_.size();
    if (!path_.ends_with('/')) path_ += '/';
    const std::size_t prefix = path_.size();
    // In a deep tree this directory becomes the new base, so that the relative path stays under
    // PATH_MAX.
    const bool rebase = prefix - relative > 3000;
    if (rebase) {
      base = openat(base, &path_[relative], O_PATH | O_DIRECTORY | O_CLOEXEC);
      relative = prefix;
    }
    while (!listing.empty()) {
      const std::string_view entry = listing.substr(0, listing.find('\0', 1));
      listing.remove_prefix(std::min(entry.size() + 1, listing.size()));
      path_.resize(prefix);
      path_ += entry.substr(1);
      if (entry[0] != kDirectory) print_path();
      if (entry[0] != kMatch) visit(base, relative);
    }
    if (rebase) close(base);
    path_.resize(own_length);
  }

  Connection server_;
  std::string pattern_;
  std::string path_;
  std::string key_;
  Reply stored_;  // cached_ points into it
  Listings cached_;
  std::string updated_;  // the listings of this walk, which replace stored_
  std::vector<DirectoryId> ancestors_;
  std::string output_;
  bool to_terminal_ = isatty(STDOUT_FILENO) != 0;
  bool ok_ = true;
  std::size_t reused_ = 0;
  std::size_t scanned_ = 0;
};

int find(const example::Arguments& arguments) {
  std::setlocale(LC_CTYPE, "");
  std::setlocale(LC_COLLATE, "");
  Search search(arguments.server, arguments.operands[0], arguments.operands[1]);
  const bool ok = search.run();
  if (arguments.flag) search.print_stats();
  return ok ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  return example::main({.name = "cached-find",
                        .operands = "ROOT TEXT",
                        .summary = "Prints what find ROOT -name '*TEXT*' prints, reading only the "
                                   "directories that have changed.",
                        .flag = "--stats",
                        .flag_summary = "say on standard error how many directories were read",
                        .run = find},
                       argc, argv);
}
