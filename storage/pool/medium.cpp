// A file or a DAX device. libpmem flushes and syncs it.
#include "storage/pool/medium.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <libpmem.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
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

#include "storage/base/descriptor.h"
#include "storage/base/locks.h"
#include "storage/pool/file_system.h"
#include "storage/pool/hardware.h"
#include "storage/pool/huge_pages.h"
#include "storage/pool/persister.h"
#include "storage/pool/stream_lines.h"

namespace dewar::storage {
namespace {

// A process that was just killed can hold its lock for tens of milliseconds.
constexpr auto kLockPatience = std::chrono::milliseconds(700);
constexpr std::size_t kStreamingCopyBytes = 256;
// The kernel cuts a request short at the disk's read-ahead size, whose usual least is this.
constexpr std::size_t kReadAheadBytes = std::size_t{128} << 10;

std::string reason(int error) { return std::generic_category().message(error); }

std::string sysfs_node(const struct stat& device) {
  return fmt::format("/sys/dev/char/{}:{}", major(device.st_rdev), minor(device.st_rdev));
}

class MappedMedium final : public Medium {
 public:
  MappedMedium(const std::string& path, Access access, std::uint64_t new_size, Growth growth)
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
  ~MappedMedium() override { abandon(); }

  [[nodiscard]] std::span<char> bytes() const override { return {base_, size_}; }
  [[nodiscard]] std::uint64_t reach() const override {
    return traits_.is_device ? size_.get() : space_.size();
  }

  void stored(const Persister& writer, Offset at, std::size_t size) override {
    if (writer.durability() == Durability::Flush) pmem_flush(base_ + raw(at), size);
  }

  void copy(const Persister& writer, Offset at, std::span<const std::string_view> parts,
            std::size_t room) override {
    const bool flushes = writer.durability() == Durability::Flush;
    if (kHasStreamingStores && room >= (flushes ? kLineAlignedSlotBytes : kUncachedFillBytes) &&
        (raw(at) | room) % kCacheLine == 0) {
      stream_lines(base_ + raw(at), parts);
      // Non-temporal stores are ordered only by a fence, and a barrier has one only if it flushes.
      if (!flushes) pmem_drain();
    } else if (flushes && parts.size() == 1 && room >= kStreamingCopyBytes) {
      pmem_memcpy_nodrain(base_ + raw(at), parts[0].data(), parts[0].size());
    } else {
      Medium::copy(writer, at, parts, room);
    }
  }

  bool write_file(Offset at, std::string_view bytes) override {
    return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(raw(at))) ==
           std::ssize(bytes);
  }

  bool barrier(const Persister& writer, Barrier why, Offset begin, Offset end) override {
    if (writer.durability() != Durability::Msync) {
      pmem_drain();
      if (why == Barrier::RunStatus || why == Barrier::Clean) drain_to_media();
      return true;
    }
    if (why == Barrier::Checkpoint || why == Barrier::Heartbeat)
      return sync_separately(raw(begin), raw(end));
    // The kernel writes only the dirty pages in a range, so one wide call beats many narrow ones.
    return pmem_msync(base_ + raw(begin), raw(end) - raw(begin)) == 0;
  }

  bool sync_all() override {
    drain_to_media();
    return traits_.is_device || sync_separately(0, size_);
  }

  void extend(std::uint64_t size) override {
    if (const int error = traits_.is_device ? 0 : fill_holes(file_.get()); error != 0)
      fail_as_sparse(error);
    if (size <= size_) return;
    if (traits_.is_device) fail(fmt::format("the device holds {} bytes, not {}", reach(), size));
    reserve(size_, size);
    lengthen(size);
  }

  bool try_extend(std::uint64_t size) override {
    if (size <= size_) return true;
    if (try_reserve(size_, size) != 0) return false;
    lengthen(size);
    return true;
  }

  void copy_on_write() override {
    if (mmap(base_, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
             file_.get(), 0) == MAP_FAILED) {
      fail("cannot map it: " + reason(errno));
    }
    madvise(base_, size_, MADV_DONTDUMP);
  }

  // The part that is not in use yet has no access, so that it does not count as committed memory.
  char* open_view(std::uint64_t size) override {
    if (view_ == nullptr) {
      view_space_ = AddressSpace(reach(), Growth::AtStartOnly);
      view_ = map_over(view_space_, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, file_);
      madvise(view_, reach(), MADV_RANDOM);
    }
    if (mprotect(view_, size, PROT_READ | PROT_WRITE) != 0) fail("cannot map it: " + reason(errno));
    view_bytes_ = size;
    return view_;
  }

  void refresh_view(Offset at, std::size_t size) override {
    advise(view_ + raw(at), size, MADV_DONTNEED);
  }

  void make_private() override {
    if (!traits_.is_device) fchmod(file_.get(), S_IRUSR | S_IWUSR);
  }

  void publish() override {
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

  void prefault(Offset at, std::size_t size) override {
    read_ahead(at, size);
    const std::size_t unit = traits_.is_device ? kHugePageBytes : traits_.page_bytes;
    const std::uint64_t begin = raw(at) / unit * unit;
    const std::uint64_t end = std::min<std::uint64_t>(round_up(raw(at) + size, unit), size_);
    const bool dax = traits_.is_pmem && !traits_.in_memory;
    // Populating a disk's pages for writing would have them all written back.
    madvise(used_mapping() + begin, end - begin, dax ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    // The file may be a copy, or from a time when the kernel had no huge pages to spare.
    const std::uint64_t huge_end = end / kHugePageBytes * kHugePageBytes;
    if (traits_.in_memory && !traits_.is_device && huge_end > begin)
      collapse_to_huge_page(base_ + huge_end - kHugePageBytes);
  }

  void read_ahead(Offset at, std::size_t size) const override {
    if (!on_disk()) return;
    const std::uint64_t end = raw(at) + size;
    for (std::uint64_t from = raw(at) - raw(at) % traits_.page_bytes; from < end;
         from += kReadAheadBytes)
      madvise(base_ + from, std::min<std::uint64_t>(kReadAheadBytes, end - from), MADV_WILLNEED);
  }

  [[nodiscard]] bool can_read(Offset at, std::size_t size) const override {
    read_ahead(at, size);
    if (advise(base_ + raw(at), size, MADV_POPULATE_READ)) return true;
    // Perhaps the kernel is older than 5.14.
    char byte = 0;
    for (std::uint64_t page = raw(at); page < raw(at) + size; page += kPageBytes) {
      if (pread(file_.get(), &byte, 1, static_cast<off_t>(page)) != 1) return false;
    }
    return true;
  }

  void find_resident(Offset at, std::span<std::uint8_t> pages) const override {
    char* const first = (raw(at) < view_bytes_ ? view_ : base_) + raw(at);
    const std::span<char> whole = whole_pages(first, pages.size() * kPageBytes);
    if (mincore(whole.data(), whole.size(), pages.data()) != 0)
      return Medium::find_resident(at, pages);
    // The kernel answers once for each of its own pages, which may be larger.
    for (std::size_t i = pages.size(); traits_.page_bytes != kPageBytes && i-- > 0;)
      pages[i] = pages[(first + i * kPageBytes - whole.data()) / traits_.page_bytes];
  }

  // The kernel keeps pages that are mapped. Only MADV_PAGEOUT spares the view's private ones.
  void drop_pages(Offset at, std::size_t size) override {
    const std::span<char> pages = whole_pages(base_ + raw(at), size);
    madvise(pages.data(), pages.size(), MADV_DONTNEED);
    if (view_ != nullptr) advise(view_ + raw(at), size, MADV_PAGEOUT);
    posix_fadvise(file_.get(), pages.data() - base_, std::ssize(pages), POSIX_FADV_DONTNEED);
  }

  [[nodiscard]] std::uint64_t disk_waits() const override {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_majflt;
  }

  [[nodiscard]] int descriptor() const override { return file_.get(); }

  [[nodiscard]] bool truncated() const override {
    struct stat about {};
    return !traits_.is_device && fstat(file_.get(), &about) == 0 &&
           static_cast<std::size_t>(about.st_size) < size_;
  }

  [[nodiscard]] bool is_at_its_path() const override {
    return traits_.is_device || is_named(file_.get(), traits_.path);
  }

  [[nodiscard]] bool lost_a_write() override { return watch_ && take_write_error(watch_.get()); }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw OpenError(fmt::format("pool {}: {}", traits_.path, cause));
  }

  [[nodiscard]] bool on_disk() const { return !traits_.is_pmem && !traits_.in_memory && !direct_; }

  [[nodiscard]] char* used_mapping() const { return view_ != nullptr ? view_ : base_; }

  // Empties the memory controller's queues, which an unsafe shutdown would lose. The kernel lets
  // only root do that, so a failure is no error.
  void drain_to_media() const {
    if (from_libpmem_) pmem_deep_drain(base_, size_);
  }

  // For a sync that may overlap a commit's. The kernel reports a failed write once to each open of
  // a file, so this one must not use the mapping's, or the commit might be told that all went well.
  [[nodiscard]] bool sync_separately(std::uint64_t begin, std::uint64_t end) const {
    const std::uint64_t from = begin - begin % traits_.page_bytes;
    void* view =
        mmap(nullptr, end - from, PROT_READ, MAP_SHARED, file_.get(), static_cast<off_t>(from));
    if (view == MAP_FAILED) return fdatasync(file_.get()) == 0;
    const bool synced = msync(view, end - from, MS_SYNC) == 0;
    munmap(view, end - from);
    return synced;
  }

  // This name leads to the file that was locked, even if it has no other.
  [[nodiscard]] std::string own_path() const {
    return fmt::format("/proc/self/fd/{}", file_.get());
  }

  [[nodiscard]] Descriptor open_again() const {
    Descriptor file(::open(own_path().c_str(), (writable_ ? O_RDWR : O_RDONLY) | O_CLOEXEC));
    if (!file) fail("cannot open it again through /proc: " + reason(errno));
    return file;
  }

  void open(Access access, std::uint64_t new_size) {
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

  void adopt_device(const struct stat& about) {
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
  void require_namespace() const {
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

  void adopt_file(Access access, std::uint64_t new_size) {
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

  [[noreturn]] void fail_to_open(const struct stat& about, int error) const {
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
  void create() {
    if (traits_.path.starts_with("/dev/") && folder_of(traits_.path) == "/dev") {
      fail("there is no such device (a container needs --device)");
    }
    unnamed_ = true;
    file_ =
        Descriptor(::open(folder_of(traits_.path).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (!file_ && (errno == EOPNOTSUPP || errno == EISDIR)) {
      std::string name = traits_.path + ".XXXXXX";
      file_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
      if (file_) temporary_ = name;
    }
    if (!file_) fail("cannot create it: " + reason(errno));
  }

  void lock(int kind) {
    const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
    while (flock(file_.get(), kind | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) fail("cannot lock it: " + reason(errno));
      if (std::chrono::steady_clock::now() > deadline) fail("it is in use by another process");
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  // Real blocks, so that a full disk shows now and not as a SIGBUS later.
  void reserve(std::uint64_t from, std::uint64_t to) {
    if (const int error = try_reserve(from, to); error != 0) {
      fail(fmt::format("cannot reserve {} bytes for it: {}; free some room or lower pool-size", to,
                       reason(error)));
    }
  }

  // Returns an error number.
  int try_reserve(std::uint64_t from, std::uint64_t to) {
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

  [[noreturn]] void fail_as_sparse(int error) const {
    fail("it is sparse, and its holes cannot be filled: " + reason(error));
  }

  char* map_over(const AddressSpace& space, int access, int flags, const Descriptor& file) const {
    if (space.size() == 0 ||
        mmap(space.data(), space.size(), access, flags | MAP_FIXED, file.get(), 0) == MAP_FAILED)
      fail("cannot map it: " + reason(errno));
    madvise(space.data(), space.size(), MADV_DONTDUMP);
    return space.data();
  }

  // The mapping goes on past the file's end, so it takes in whatever the file grows by.
  void map_file() {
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

  void lengthen(std::uint64_t size) {
    size_ = size;
    if (size > reach()) map_file();
  }

  // The kernel chooses an address that suits the device's alignment.
  void map_device() {
    if (writable_ && traits_.is_pmem) {
      require_namespace();
      base_ = static_cast<char*>(pmem_map_file(traits_.path.c_str(), 0, 0, 0, nullptr, nullptr));
      if (base_ == nullptr) fail(fmt::format("cannot map it: {}", pmem_errormsg()));
      from_libpmem_ = true;
    } else {
      void* address = mmap(nullptr, size_, PROT_READ | (writable_ ? PROT_WRITE : 0), MAP_SHARED,
                           file_.get(), 0);
      if (address == MAP_FAILED) fail("cannot map it: " + reason(errno));
      base_ = static_cast<char*>(address);
    }
    madvise(base_, size_, MADV_DONTDUMP);
  }

  void remove_temporary() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
    temporary_.clear();
  }

  void abandon() {
    if (traits_.is_device && base_ != nullptr)
      from_libpmem_ ? pmem_unmap(base_, size_) : munmap(base_, size_);
    remove_temporary();
  }

  const bool writable_;
  const Growth growth_;
  Descriptor file_;
  Descriptor watch_;  // for lost_a_write(), which must not take the error that a sync waits for
  bool unnamed_ = false;
  bool direct_ = false;
  bool synchronous_ = false;
  bool from_libpmem_ = false;
  std::string temporary_;
  AddressSpace space_;
  char* base_ = nullptr;
  Relaxed<std::uint64_t> size_;
  AddressSpace view_space_;
  char* view_ = nullptr;
  Relaxed<std::uint64_t> view_bytes_;
};

}  // namespace

std::unique_ptr<Medium> open_medium(const std::string& path, Access access, std::uint64_t new_size,
                                    Growth growth) {
  return std::make_unique<MappedMedium>(path, access, new_size, growth);
}

}  // namespace dewar::storage
