// A simulated medium, to put under the real storage code.
//
// The failure model. A store is visible at once, and pending until it is made durable.
//
// Persistent memory. Aligned 8-byte stores are atomic, and nothing orders them. A store is pending
//   until its own writer's barrier, or that of a writer who has since include()d the word. A power
//   cut keeps any subset of the pending stores. sync_all() does nothing, as on a DAX device.
// A file. A barrier writes the dirty pages in its range, whoever dirtied them. A power cut leaves
//   each dirty page, or each 512-byte sector of one, as it was at any moment since it was last
//   written. A sync that fails writes nothing and, as on Linux, leaves its pages marked clean: no
//   later sync writes them unless they are stored to again, and the kernel may drop them and read
//   the old bytes back.
// Both. Barriers under Durability::Ordered make nothing durable. A power cut changes the boot id,
//   and a copy changes the file's identity. kill -9 loses nothing, but what was pending stays so,
//   with no writer left to fence it: a later power cut can still lose it.
//
// Durable bytes never change by themselves; damage is for other tests.
#pragma once

#include <optional>
#include <vector>

#include "storage/base/hashing.h"
#include "storage/pool/persister.h"

namespace dewar::test::sim {

using namespace storage;

// What outlives a process.
class Disk {
 public:
  enum class Kind : std::uint8_t { Pmem, File };

  struct Pending {
    std::uint32_t index;  // of the word
    bool abandoned;       // by a sync that failed
    Word value;
    const Persister* writer;  // null if no fence will cover it
  };

  // All zeros.
  Disk(Kind kind, std::uint64_t bytes) : kind_(kind), visible_(bytes / sizeof(Word)) {}
  // Junk under the mark that `dewar pool format` begins with.
  static Disk erased(Kind kind, std::uint64_t bytes);

  [[nodiscard]] Disk after_kill() const;
  [[nodiscard]] Disk after_power_cut(Random& random) const;
  [[nodiscard]] Disk after_losing_all_pending() const;
  [[nodiscard]] Disk copied() const;
  // The page cache is lost, but the host stays up: the volume was pulled out and put back.
  [[nodiscard]] Disk in_the_boot_of(const Disk& other) const;
  // As after_kill(), but some of the pages that a failed sync left clean have been dropped.
  [[nodiscard]] Disk after_dropping_failed_pages(Random& random) const;
  // As after_kill(), but with all that was pending written back.
  [[nodiscard]] Disk written_back() const;

  // What the device and the kernel say of it.
  std::optional<std::uint64_t> unsafe_shutdowns;
  std::uint64_t page_bytes = kPageBytes;

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] std::span<const Word> words() const { return visible_; }
  [[nodiscard]] std::span<const Pending> pending() const { return pending_; }
  // Equal for two disks that would look the same to a process.
  [[nodiscard]] std::uint64_t fingerprint() const;
  // Whether any byte has changed without the medium being told.
  [[nodiscard]] bool bypassed() const { return !told_.empty() && told_ != visible_; }

 private:
  friend class SimulatedMedium;

  [[nodiscard]] Disk holding(const std::vector<Word>& words) const;
  void keep_some_stores(Random& random, std::vector<Word>& words) const;
  void keep_some_pages(Random& random, std::vector<Word>& words) const;

  void track();
  void note(const Persister* writer, std::uint64_t at, std::size_t size);
  void fence(const Persister* writer);
  void sync(std::uint64_t begin, std::uint64_t end, bool fails);
  void extend(std::uint64_t bytes);

  Kind kind_;
  std::uint64_t boot_id_ = 1;
  std::uint64_t file_id_ = 1;
  std::vector<Word> visible_;
  // These are empty until a medium tracks the disk.
  std::vector<Word> durable_;
  std::vector<Word> told_;
  std::vector<bool> has_pending_;  // by word: whether it has a pending store
  std::vector<Pending> pending_;   // oldest first
  bool any_abandoned_ = false;
};

// Sees every moment at which the power could fail, and decides what barriers do.
class Observer {
 public:
  enum class Verdict : std::uint8_t { Hold, LeaveOut, Fail };

  virtual ~Observer() = default;
  virtual void after_store() {}
  [[nodiscard]] virtual bool can_read() const { return true; }
  // `why` is empty for a sync of the whole pool, which has no writer.
  virtual Verdict before_barrier(const Persister* writer, std::optional<Barrier> why) = 0;
};

// One process's view of a disk, which must outlive it.
class SimulatedMedium final : public Medium {
 public:
  // A disk that will not be crashed again is faster untracked.
  enum class Tracking : bool { Off, On };

  explicit SimulatedMedium(Disk& disk, Observer* observer = nullptr,
                           Tracking tracking = Tracking::On);

  [[nodiscard]] std::span<char> bytes() const override;
  [[nodiscard]] std::uint64_t reach() const override {
    return disk_.visible_.capacity() * sizeof(Word);
  }
  void stored(const Persister& writer, Offset at, std::size_t size) override;
  bool barrier(const Persister& writer, Barrier why, Offset begin, Offset end) override;
  bool sync_all() override;
  void extend(std::uint64_t size) override;
  // The view is a copy, so a page that is refreshed too early loses its stores.
  [[nodiscard]] char* open_view(std::uint64_t size) override;
  void refresh_view(Offset at, std::size_t size) override;
  [[nodiscard]] bool can_read(Offset /*at*/, std::size_t /*size*/) const override {
    return observer_ == nullptr || observer_->can_read();
  }

 private:
  Disk& disk_;
  Observer* observer_;
  Tracking tracking_;
  std::vector<Word> view_;
};

}  // namespace dewar::test::sim
