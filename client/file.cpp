#include "client/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "dewar/client.h"

namespace dewar::client {
namespace {

constexpr std::int64_t kMillisecondNanos = 1'000'000;

std::int64_t nanos_of(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

}  // namespace

void throw_errno(std::string_view action, const std::string& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          "cannot " + std::string(action) + " " + path);
}

// Without O_NONBLOCK, opening a FIFO would block until its other end was opened.
File::File(std::string path, int flags, mode_t mode)
    : path_(std::move(path)), fd_(open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {
  if (fd_ < 0) throw_errno("open", path_);
  struct stat opened {};
  if (fstat(fd_, &opened) != 0 || !S_ISREG(opened.st_mode)) {
    close(fd_);
    throw Error(path_ + " is not a regular file");
  }
}

File::~File() { close(fd_); }

struct stat File::status() const {
  struct stat result {};
  if (fstat(fd_, &result) != 0) throw_errno("examine", path_);
  return result;
}

std::string File::read(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const ssize_t got = pread(fd_, &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw_errno("read", path_);
    if (got > 0) done += got;
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) throw_errno("write", path_);
    bytes.remove_prefix(put);
    offset += put;
  }
}

void File::truncate(std::uint64_t size) const {
  if (ftruncate(fd_, static_cast<off_t>(size)) != 0) throw_errno("truncate", path_);
}

void File::sync() const {
  if (fdatasync(fd_) != 0) throw_errno("sync", path_);
}

bool File::lock(int operation) const {
  while (flock(fd_, operation) != 0) {
    if (errno == EWOULDBLOCK) return false;
    if (errno != EINTR) throw_errno("lock", path_);
  }
  return true;
}

std::string canonical_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path.c_str(), resolved.data()) == nullptr) throw_errno("open", path);
  return resolved.data();
}

void sync_parent(const std::string& path) {
  const std::string parent = path.substr(0, path.rfind('/') + 1);
  const int fd = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) throw_errno("open", parent);
  const int error = fsync(fd) == 0 ? 0 : errno;
  close(fd);
  errno = error;
  if (error != 0) throw_errno("sync", parent);
}

std::string stamp_of(const struct stat& status) {
  return to_hex(status.st_ino) + to_hex(status.st_size) + to_hex(nanos_of(status.st_mtim)) +
         to_hex(nanos_of(status.st_ctim));
}

bool wait_for_next_tick(const struct stat& status) {
  // A time that is a round number suggests a file system with coarse timestamps: hundredths of a
  // second, or whole seconds (two on FAT).
  std::int64_t resolution = 1'000;
  if (status.st_ctim.tv_nsec % (10 * kMillisecondNanos) == 0) resolution = 10 * kMillisecondNanos;
  if (status.st_ctim.tv_nsec == 0) resolution = 2'000 * kMillisecondNanos;
  while (true) {
    timespec now{};
    // The kernel takes file times from this clock, so a later change cannot get an earlier time.
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const std::int64_t left = nanos_of(status.st_ctim) + resolution - nanos_of(now);
    if (left <= 0) return true;
    if (left > 50 * kMillisecondNanos) return false;
    usleep(1'000);
  }
}

bool has_reliable_timestamps(int fd) {
  struct statfs system {};
  if (fstatfs(fd, &system) != 0) return false;
  return system.f_blocks != 0 || system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

std::uint64_t stable_hash(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

std::string to_hex(std::uint64_t number) {
  std::string text(16, '0');
  for (std::size_t i = text.size(); number != 0; number >>= 4) {
    text[--i] = "0123456789abcdef"[number & 15];
  }
  return text;
}

std::string random_id() {
  std::uint64_t number = 0;
  if (getentropy(&number, sizeof number) != 0) throw_errno("get", "random bytes");
  return to_hex(number);
}

}  // namespace dewar::client
