// A file or a DAX device. libpmem flushes and syncs it. Others get one from open_medium().
#pragma once

#include <sys/stat.h>

#include "storage/base/descriptor.h"
#include "storage/base/locks.h"
#include "storage/pool/file_system.h"
#include "storage/pool/medium.h"

namespace dewar::storage {

class MappedMedium final : public Medium {
 public:
  MappedMedium(const std::string& path, Access access, std::uint64_t new_size, Growth growth);
  ~MappedMedium() override { abandon(); }

  [[nodiscard]] std::span<char> bytes() const override { return {base_, size_}; }
  [[nodiscard]] std::uint64_t reach() const override {
    return traits_.is_device ? size_.get() : space_.size();
  }
  void stored(const Persister& writer, Offset at, std::size_t size) override;
  void copy(const Persister& writer, Offset at, std::span<const std::string_view> parts,
            std::size_t room) override;
  bool write_file(Offset at, std::string_view bytes) override;
  bool barrier(const Persister& writer, Barrier why, Offset begin, Offset end) override;
  bool sync_all() override;
  void extend(std::uint64_t size) override;
  bool try_extend(std::uint64_t size) override;
  void copy_on_write() override;
  char* open_view(std::uint64_t size) override;
  void refresh_view(Offset at, std::size_t size) override;
  void make_private() override;
  void publish() override;
  void prefault(Offset at, std::size_t size) override;
  void read_ahead(Offset at, std::size_t size) const override;
  [[nodiscard]] bool can_read(Offset at, std::size_t size) const override;
  void find_resident(Offset at, std::span<std::uint8_t> pages) const override;
  void drop_pages(Offset at, std::size_t size) override;
  [[nodiscard]] std::uint64_t disk_waits() const override;
  [[nodiscard]] int descriptor() const override { return file_.get(); }
  [[nodiscard]] bool truncated() const override;
  [[nodiscard]] bool is_at_its_path() const override;
  [[nodiscard]] bool lost_a_write() override { return watch_ && take_write_error(watch_.get()); }

 private:
  [[noreturn]] void fail(const std::string& cause) const;
  [[nodiscard]] bool on_disk() const { return !traits_.is_pmem && !traits_.in_memory && !direct_; }
  [[nodiscard]] char* used_mapping() const { return view_ != nullptr ? view_ : base_; }
  void drain_to_media() const;
  [[nodiscard]] bool sync_separately(std::uint64_t begin, std::uint64_t end) const;
  [[nodiscard]] std::string own_path() const;
  [[nodiscard]] Descriptor open_again() const;
  void open(Access access, std::uint64_t new_size);
  void adopt_device(const struct stat& about);
  void require_namespace() const;
  void adopt_file(Access access, std::uint64_t new_size);
  [[noreturn]] void fail_to_open(const struct stat& about, int error) const;
  void create();
  void lock(int kind);
  void reserve(std::uint64_t from, std::uint64_t to);
  int try_reserve(std::uint64_t from, std::uint64_t to);
  [[noreturn]] void fail_as_sparse(int error) const;
  char* map_over(const AddressSpace& space, int access, int flags, const Descriptor& file) const;
  void map_file();
  void lengthen(std::uint64_t size);
  void map_device();
  void remove_temporary();
  void abandon();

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

}  // namespace dewar::storage
