// Opening, creating, lengthening and mapping a file or a DAX device.
#include <fcntl.h>
#include <fmt/core.h>
#include <libpmem.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "storage/pool/file_system.h"
#include "storage/pool/hardware.h"
#include "storage/pool/huge_pages.h"
#include "storage/pool/mapped_medium.h"

namespace dewar::storage {
namespace {

// A process that was just killed can hold its lock for tens of milliseconds.
constexpr auto kLockPatience = std::chrono::milliseconds(700);

std::string reason(int error) { return std::generic_category().message(error); }

std::string sysfs_node(const struct stat& device) {
  return fmt::format("/sys/dev/char/{}:{}", major(device.st_rdev), minor(device.st_rdev));
}

}  // namespace

MappedMedium::MappedMedium(const std::string& path, Access access, std::uint64_t new_size,
                           Growth growth)
    : writable_(access == Access::Serve || access == Access::Modify), growth_(growth) {
  traits_.page_bytes = kernel_page_bytes();
  traits_.path = path;
  try {
    open(access, new_size);
  } catch (...) {
    abandon();
    throw;
  }
}

void MappedMedium::extend(std::uint64_t size) {
  if (const int error = traits_.is_device ? 0 : fill_holes(file_.get()); error != 0)
    fail_as_sparse(error);
  if (size <= size_) return;
  if (traits_.is_device) fail(fmt::format("the device holds {} bytes, not {}", reach(), size));
  reserve(size_, size);
  lengthen(size);
}

bool MappedMedium::try_extend(std::uint64_t size) {
  if (size <= size_) return true;
  if (try_reserve(size_, size) != 0) return false;
  lengthen(size);
  return true;
}

void MappedMedium::copy_on_write() {
  if (mmap(base_, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
           file_.get(), 0) == MAP_FAILED) {
    fail("cannot map it: " + reason(errno));
  }
  madvise(base_, size_, MADV_DONTDUMP);
}

// The part that is not in use yet has no access, so that it does not count as committed memory.
char* MappedMedium::open_view(std::uint64_t size) {
  if (view_ == nullptr) {
    view_space_ = AddressSpace(reach(), Growth::AtStartOnly);
    view_ = map_over(view_space_, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, file_);
    madvise(view_, reach(), MADV_RANDOM);
  }
  if (mprotect(view_, size, PROT_READ | PROT_WRITE) != 0) fail("cannot map it: " + reason(errno));
  view_bytes_ = size;
  return view_;
}

void MappedMedium::make_private() {
  if (!traits_.is_device) fchmod(file_.get(), S_IRUSR | S_IWUSR);
}

void MappedMedium::publish() {
  if (!unnamed_) return;
  const int linked = temporary_.empty() ? linkat(AT_FDCWD, own_path().c_str(), AT_FDCWD,
                                                 traits_.path.c_str(), AT_SYMLINK_FOLLOW)
                                        : renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD,
                                                    traits_.path.c_str(), RENAME_NOREPLACE);
  // Network file systems have no RENAME_NOREPLACE.
  if (linked != 0 && (errno != EINVAL || link(temporary_.c_str(), traits_.path.c_str()) != 0)) {
    fail(errno == EEXIST ? "it is in use by another process"
                         : "cannot create it: " + reason(errno));
  }
  unnamed_ = false;
  remove_temporary();
  const Descriptor folder(::open(folder_of(traits_.path).c_str(), O_RDONLY | O_CLOEXEC));
  if (fsync(file_.get()) != 0 || (folder && fsync(folder.get()) != 0 && errno != EINVAL)) {
    fail("cannot sync it: " + reason(errno));
  }
}

// This name leads to the file that was locked, even if it has no other.
std::string MappedMedium::own_path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

Descriptor MappedMedium::open_again() const {
  Descriptor file(::open(own_path().c_str(), (writable_ ? O_RDWR : O_RDONLY) | O_CLOEXEC));
  if (!file) fail("cannot open it again through /proc: " + reason(errno));
  return file;
}

void MappedMedium::open(Access access, std::uint64_t new_size) {
  struct stat about {};
  if (stat(traits_.path.c_str(), &about) == 0) {
    if (S_ISCHR(about.st_mode)) {
      adopt_device(about);
    } else if (!S_ISREG(about.st_mode)) {
      fail("it is not an ordinary file or a DAX device");
    }
    file_ = Descriptor(::open(traits_.path.c_str(), (writable_ ? O_RDWR : O_RDONLY) | O_CLOEXEC));
    if (!file_) fail_to_open(about, errno);
  } else if (errno == ENOENT && access == Access::Serve) {
    create();
  } else {
    fail("cannot open it: " + reason(errno));
  }
  if (access != Access::Inspect) lock(writable_ ? LOCK_EX : LOCK_SH);
  if (!traits_.is_device) adopt_file(access, new_size);
  traits_.is_device ? map_device() : map_file();
  traits_.on_disk = on_disk();
  if (on_disk()) posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);
  if (on_disk() && writable_) watch_ = open_again();
  traits_.boot_id = current_boot_id();
}

void MappedMedium::adopt_device(const struct stat& about) {
  const std::string node = sysfs_node(about);
  std::array<char, PATH_MAX> subsystem{};
  if (realpath((node + "/subsystem").c_str(), subsystem.data()) == nullptr ||
      !std::string_view(subsystem.data()).ends_with("/dax")) {
    fail("it is a device, but not a DAX device (or /sys is not mounted)");
  }
  traits_.is_device = true;
  traits_.name = "devdax";
  traits_.device_id = about.st_rdev;
  const MemoryDevice device = describe_device(node);
  traits_.is_pmem = device.persistent;
  traits_.in_memory = !device.persistent;
  traits_.unsafe_shutdowns = device.unsafe_shutdowns;
  size_ = std::strtoull(first_line_of(node + "/size").c_str(), nullptr, 10);
}

// libpmem looks a device up among the NVDIMM namespaces, by the kernel's name for it in /dev, and
// crashes if it finds none.
void MappedMedium::require_namespace() const {
  struct stat ours {};
  std::array<char, PATH_MAX> buffer{};
  if (fstat(file_.get(), &ours) != 0) fail(reason(errno));
  if (realpath(sysfs_node(ours).c_str(), buffer.data()) == nullptr) fail(reason(errno));
  const std::string place = buffer.data();
  const std::string name = "/dev" + place.substr(place.rfind('/'));
  struct stat named {};
  if (stat(name.c_str(), &named) != 0 || named.st_rdev != ours.st_rdev)
    fail(fmt::format("libpmem needs it to be {0} too (in a container: --device {0})", name));
}

void MappedMedium::adopt_file(Access access, std::uint64_t new_size) {
  struct stat about {};
  struct statfs system {};
  if (fstat(file_.get(), &about) != 0 || fstatfs(file_.get(), &system) != 0) fail(reason(errno));
  traits_.in_memory = system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
  traits_.file_id = identity_of(file_.get());
  size_ = about.st_size;
  direct_ = bypasses_page_cache(file_.get());
  synchronous_ = maps_synchronously(file_.get());
  traits_.name = traits_.in_memory ? "tmpfs" : synchronous_ ? "fsdax" : "file";
  if (synchronous_) {
    traits_.unsafe_shutdowns =
        describe_device(
            fmt::format("/sys/dev/block/{}:{}", major(about.st_dev), minor(about.st_dev)))
            .unsafe_shutdowns;
  }
  // On tmpfs even reading a hole takes a page, and raises SIGBUS if there is none.
  const auto room = static_cast<off_t>(system.f_bfree * system.f_bsize) + about.st_blocks * 512;
  if (traits_.in_memory && system.f_blocks != 0 && room < about.st_size) fail_as_sparse(ENOSPC);
  if (size_ != 0) return;
  if (access != Access::Serve) fail("it is empty");
  reserve(0, new_size);
  size_ = new_size;
  traits_.is_new = true;
}

void MappedMedium::fail_to_open(const struct stat& about, int error) const {
  if (!traits_.is_device || (error != EACCES && error != EPERM))
    fail("cannot open it: " + reason(error));
  fail(fmt::format(
      "user {} may not open the device (owner {}, group {}, mode {:03o}): chown it to that user, "
      "or "
      "give its group read and write access and add the user to it (in a container: --device {} "
      "--group-add {})",
      geteuid(), about.st_uid, about.st_gid, about.st_mode & 0777, traits_.path, about.st_gid));
}

// The file gets its name only when it is whole, so a failure or a crash leaves nothing behind.
void MappedMedium::create() {
  if (traits_.path.starts_with("/dev/") && folder_of(traits_.path) == "/dev") {
    fail("there is no such device (a container needs --device)");
  }
  unnamed_ = true;
  file_ = Descriptor(::open(folder_of(traits_.path).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file_ && (errno == EOPNOTSUPP || errno == EISDIR)) {
    std::string name = traits_.path + ".XXXXXX";
    file_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
    if (file_) temporary_ = name;
  }
  if (!file_) fail("cannot create it: " + reason(errno));
}

void MappedMedium::lock(int kind) {
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  while (flock(file_.get(), kind | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail("cannot lock it: " + reason(errno));
    if (std::chrono::steady_clock::now() > deadline) fail("it is in use by another process");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

// Real blocks, so that a full disk shows now and not as a SIGBUS later.
void MappedMedium::reserve(std::uint64_t from, std::uint64_t to) {
  if (const int error = try_reserve(from, to); error != 0) {
    fail(fmt::format("cannot reserve {} bytes for it: {}; free some room or lower pool-size", to,
                     reason(error)));
  }
}

// Returns an error number.
int MappedMedium::try_reserve(std::uint64_t from, std::uint64_t to) {
  struct statfs system {};
  const bool hopeless = fstatfs(file_.get(), &system) == 0 && system.f_blocks != 0 &&
                        system.f_bfree * system.f_bsize < to - from;
  if (traits_.in_memory && !hopeless) extend_with_huge_pages(file_.get(), from, to);
  int error = hopeless ? ENOSPC
                       : posix_fallocate(file_.get(), static_cast<off_t>(from),
                                         static_cast<off_t>(to - from));
  failed_to_sync_ = error == 0 && !unnamed_ && fsync(file_.get()) != 0;
  if (failed_to_sync_) error = errno;
  if (error != 0 && !hopeless && ftruncate(file_.get(), static_cast<off_t>(from)) != 0)
    error = errno;
  if (failed_to_sync_) fail("cannot sync it: " + reason(error));
  return error;
}

void MappedMedium::fail_as_sparse(int error) const {
  fail("it is sparse, and its holes cannot be filled: " + reason(error));
}

char* MappedMedium::map_over(const AddressSpace& space, int access, int flags,
                             const Descriptor& file) const {
  if (space.size() == 0 ||
      mmap(space.data(), space.size(), access, flags | MAP_FIXED, file.get(), 0) == MAP_FAILED)
    fail("cannot map it: " + reason(errno));
  madvise(space.data(), space.size(), MADV_DONTDUMP);
  return space.data();
}

// The mapping goes on past the file's end, so it takes in whatever the file grows by.
void MappedMedium::map_file() {
  space_ = AddressSpace(size_, growth_);
  base_ = writable_
              ? map_over(space_, PROT_READ | PROT_WRITE,
                         synchronous_ ? MAP_SHARED_VALIDATE | MAP_SYNC : MAP_SHARED, open_again())
              : map_over(space_, PROT_READ, MAP_SHARED, file_);
  const bool forced = writable_ && std::getenv("PMEM_IS_PMEM_FORCE") != nullptr;
  traits_.is_pmem = forced ? pmem_is_pmem(base_, size_) != 0 : synchronous_;
  if (traits_.in_memory) madvise(base_, reach(), MADV_HUGEPAGE);
  // A fault's read-ahead makes folios of up to 2 MiB, each written whole when a byte of it
  // changes.
  if (on_disk() && writable_) madvise(base_, reach(), MADV_RANDOM);
}

void MappedMedium::lengthen(std::uint64_t size) {
  size_ = size;
  if (size > reach()) map_file();
}

// The kernel chooses an address that suits the device's alignment.
void MappedMedium::map_device() {
  if (writable_ && traits_.is_pmem) {
    require_namespace();
    base_ = static_cast<char*>(pmem_map_file(traits_.path.c_str(), 0, 0, 0, nullptr, nullptr));
    if (base_ == nullptr) fail(fmt::format("cannot map it: {}", pmem_errormsg()));
    from_libpmem_ = true;
  } else {
    void* address =
        mmap(nullptr, size_, PROT_READ | (writable_ ? PROT_WRITE : 0), MAP_SHARED, file_.get(), 0);
    if (address == MAP_FAILED) fail("cannot map it: " + reason(errno));
    base_ = static_cast<char*>(address);
  }
  madvise(base_, size_, MADV_DONTDUMP);
}

void MappedMedium::remove_temporary() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  temporary_.clear();
}

void MappedMedium::abandon() {
  if (traits_.is_device && base_ != nullptr)
    from_libpmem_ ? pmem_unmap(base_, size_) : munmap(base_, size_);
  remove_temporary();
}

std::unique_ptr<Medium> open_medium(const std::string& path, Access access, std::uint64_t new_size,
                                    Growth growth) {
  return std::make_unique<MappedMedium>(path, access, new_size, growth);
}

}  // namespace dewar::storage
