#include "server/replication/spool.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

namespace dewar::server::replication {
namespace {

constexpr std::size_t kSpoolMemoryBytes = std::size_t{1} << 20;

[[noreturn]] void throw_spool_error(int error) {
  throw std::system_error(error, std::generic_category(), "cannot use a temporary file in dir");
}

// The working folder is the setting `dir`. Some file systems have no O_TMPFILE.
Descriptor open_temporary_file() {
  Descriptor file(::open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  for (std::string name : {"dewar-spool-XXXXXX", "/tmp/dewar-spool-XXXXXX"}) {
    file = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
    if (!file) continue;
    ::unlink(name.c_str());
    return file;
  }
  throw_spool_error(errno);
}

}  // namespace

void Spool::append(std::string_view bytes) {
  if (latest_.size() + bytes.size() > kSpoolMemoryBytes) {
    const bool fits_without_file =
        latest_.size() - latest_start_ + bytes.size() <= kSpoolMemoryBytes / 2;
    if (!fits_without_file) write_to_file(std::string_view(latest_).substr(latest_start_));
    latest_.erase(0, fits_without_file ? latest_start_ : latest_.size());
    latest_start_ = 0;
  }
  if (bytes.size() > kSpoolMemoryBytes) return write_to_file(bytes);
  latest_.append(bytes);
}

void Spool::write_to_file(std::string_view bytes) {
  if (!file_) file_ = open_temporary_file();
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(file_end_));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_spool_error(errno);
    file_end_ += written;
    bytes.remove_prefix(written);
  }
}

void Spool::take(proto::Buffer& out, std::size_t most) {
  if (file_start_ == file_end_) {
    const std::string_view bytes = std::string_view(latest_).substr(latest_start_, most);
    out.append(bytes);
    latest_start_ += bytes.size();
    return;
  }
  most = std::min<std::uint64_t>(most, file_end_ - file_start_);
  const ssize_t got = ::pread(file_.get(), out.room(most), most, static_cast<off_t>(file_start_));
  if (got <= 0) throw_spool_error(got < 0 ? errno : EIO);
  out.advance(got);
  file_start_ += got;
  // The disk gets back what has been read, where the file system allows that.
  const std::uint64_t freeable = file_start_ / kSpoolMemoryBytes * kSpoolMemoryBytes;
  if (freeable == file_freed_) return;
  ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(file_freed_), static_cast<off_t>(freeable - file_freed_));
  file_freed_ = freeable;
}

}  // namespace dewar::server::replication
