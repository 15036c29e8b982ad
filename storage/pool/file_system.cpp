#include "storage/pool/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "storage/base/descriptor.h"
#include "storage/base/hashing.h"
#include "storage/pool/medium.h"

namespace dewar::storage {
namespace {

constexpr off_t kMostSlices = 4096;

bool means_no_room(int error) { return error == ENOSPC || error == EDQUOT; }

// Nothing before Linux 5.8.
std::optional<bool> dax_attribute(int fd) {
  struct statx about {};
  if (statx(fd, "", AT_EMPTY_PATH, 0, &about) != 0 ||
      (about.stx_attributes_mask & STATX_ATTR_DAX) == 0)
    return std::nullopt;
  return (about.stx_attributes & STATX_ATTR_DAX) != 0;
}

}  // namespace

std::uint64_t identity_of(int fd) {
  struct statx about {};
  if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &about) != 0) {
    struct stat plain {};
    return fstat(fd, &plain) == 0 ? mix(plain.st_ino) : 0;
  }
  if ((about.stx_mask & STATX_BTIME) == 0) return mix(about.stx_ino);
  return mix(mix(about.stx_ino) + about.stx_btime.tv_sec * 1'000'000'000 + about.stx_btime.tv_nsec);
}

// Counting its links would not do, because NFS keeps a deleted file under another name.
bool is_named(int fd, const std::string& path) {
  struct stat ours {};
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return errno != ENOENT && errno != ENOTDIR;
  return fstat(fd, &ours) != 0 || (ours.st_ino == named.st_ino && ours.st_dev == named.st_dev);
}

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

bool is_locked(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool bypasses_page_cache(int fd) { return dax_attribute(fd).value_or(false); }

bool maps_synchronously(int fd) {
  if (dax_attribute(fd) == false) return false;
  void* probe = mmap(nullptr, kPageBytes, PROT_READ, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
  return probe != MAP_FAILED && munmap(probe, kPageBytes) == 0;
}

// ZFS reserves nothing, so its files always look sparse. It also refuses any range that is longer
// than its free space, even one that is all written. Shorter ranges tell that from a full disk.
int fill_holes(int fd) {
  struct stat about {};
  if (fstat(fd, &about) != 0 || about.st_blocks * 512 >= about.st_size) return 0;
  for (off_t at = 0, slice = about.st_size; at < about.st_size;) {
    if (fallocate(fd, 0, at, std::min(slice, about.st_size - at)) == 0) {
      at += slice;
    } else if (!means_no_room(errno)) {
      break;
    } else if (slice /= 2; slice <= about.st_size / kMostSlices) {
      return errno;
    }
  }
  return 0;
}

// The error belongs to the whole file, so the range can be one that has no pages.
bool take_write_error(int fd) {
  constexpr off_t kPastEveryPool = off_t{1} << 42;
  return sync_file_range(fd, kPastEveryPool, 1, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
         (errno == EIO || means_no_room(errno));
}

}  // namespace dewar::storage
