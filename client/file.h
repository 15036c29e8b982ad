// Local files, and how to tell that one has changed. This header is not installed.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace dewar::client {

// An open regular file. Failures throw std::system_error, naming the path.
class File {
 public:
  File(std::string path, int flags, mode_t mode = 0666);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] struct stat status() const;
  [[nodiscard]] std::uint64_t size() const { return status().st_size; }

  // Returns fewer than `size` bytes only at the end of the file.
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const;
  void write(std::uint64_t offset, std::string_view bytes) const;
  void truncate(std::uint64_t size) const;
  void sync() const;
  // Calls flock(). Returns false if LOCK_NB was given and someone else holds the lock.
  bool lock(int operation) const;

 private:
  std::string path_;
  int fd_;
};

[[noreturn]] void throw_errno(std::string_view action, const std::string& path);
std::string canonical_path(const std::string& path);
// Makes the creation or removal of the absolute `path` durable.
void sync_parent(const std::string& path);

// A file's stamp is its inode number, size, modification time and change time. A different stamp
// means that the file has changed. The change time is included because, unlike the modification
// time, no program can set it back.
std::string stamp_of(const struct stat& status);

// File times advance in ticks, so a second change within one tick leaves the stamp as it was.
// This waits for the tick of the last change to end, after which any change shows. Where that would
// take long, it returns false at once, and what is read next must not be cached.
bool wait_for_next_tick(const struct stat& status);

// Returns false on file systems such as /proc and /sys, where contents change while times do not.
bool has_reliable_timestamps(int fd);

// This is FNV-1a. Its results are stored, so they must be the same in every build, which std::hash
// does not promise.
std::uint64_t stable_hash(std::string_view bytes);
// Sixteen hex digits.
std::string to_hex(std::uint64_t number);
std::string random_id();

}  // namespace dewar::client
