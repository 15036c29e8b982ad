// What a pool lives on. Tests put a simulated one under the real storage code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "storage/base/options.h"
#include "storage/pool/address_space.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

enum class Durability : std::uint8_t {
  Ordered,   // stores reach memory in order, which is enough for kill -9
  Deferred,  // see write_behind.h
  Msync,
  Flush,  // cache-line flush and fence
};

// Every persist in the protocol, by name, so that a test can leave each one out.
enum class Barrier : std::uint8_t {
  // persist_order.cpp
  Fill,
  Publish,
  Retire,
  LaneCommit,
  LaneApply,
  LaneRetire,
  Release,
  // redo_log.cpp
  LogCommit,
  Checkpoint,
  LogStart,
  // write_behind.cpp
  LogSync,
  // allocator.cpp
  ChunkFree,
  ChunkZero,
  ChunkPublish,
  // pool.cpp
  FormatBegin,
  FormatBody,
  LogInherit,
  LogDrop,
  DiscardBegin,
  DiscardWipe,
  RunIdentity,
  RunStatus,
  Feature,
  Clean,
  Heartbeat,
  Quarantine,
  // pool_growth.cpp
  GrowTables,
  GrowSize,
  // recovery.cpp, and a record's first use after it
  Inherit,
  Repair,
};
inline constexpr unsigned kBarrierCount = static_cast<unsigned>(Barrier::Repair) + 1;

class Persister;

class Medium {
 public:
  struct Traits {
    std::string name;  // StartReport::medium
    std::string path;
    bool is_pmem = false;
    bool is_device = false;     // locks do not exclude other containers, and its size is fixed
    bool is_volatile = false;   // gone with the process
    bool in_memory = false;     // gone with the host
    bool on_disk = false;       // its pages may leave memory, and are then slow to touch
    bool is_new = false;        // made just now, so blank
    bool observed = false;      // told of stores and barriers under Durability::Ordered too
    std::uint64_t boot_id = 0;  // zero if unreadable
    std::uint64_t file_id = 0;
    std::uint64_t device_id = 0;                    // the same in every container, until a reboot
    std::optional<std::uint64_t> unsafe_shutdowns;  // see hardware.h
    std::uint64_t page_bytes = kPageBytes;          // the unit in which the view becomes private
  };

  virtual ~Medium() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] virtual std::span<char> bytes() const = 0;
  // How long bytes() can become without moving.
  [[nodiscard]] virtual std::uint64_t reach() const { return bytes().size(); }

  // `writer` has stored to this range, or wants it persisted at its next barrier.
  virtual void stored(const Persister& writer, Offset at, std::size_t size) = 0;
  // Copies `parts` one after another, then as stored(). Persistent memory can do that around the
  // cache, and may then overwrite what follows them, up to `room`.
  virtual void copy(const Persister& writer, Offset at, std::span<const std::string_view> parts,
                    std::size_t room);
  // The same through the file instead of the mapping. False if the caller has to store them.
  [[nodiscard]] virtual bool write_file(Offset /*at*/, std::string_view /*bytes*/) { return false; }
  // Returns once all that `writer` has stored is durable. It lies in [begin, end).
  [[nodiscard]] virtual bool barrier(const Persister& writer, Barrier why, Offset begin,
                                     Offset end) = 0;
  // Every store by anyone, on a file.
  [[nodiscard]] virtual bool sync_all() = 0;

  // Makes bytes() at least this long, durably. Past reach(), it moves. Throws OpenError.
  virtual void extend(std::uint64_t size) = 0;
  // The same, but false if the file's disk has no room.
  [[nodiscard]] virtual bool try_extend(std::uint64_t size) {
    extend(size);
    return true;
  }
  // Whether either of those has thrown because its sync of the whole file failed.
  [[nodiscard]] bool failed_to_sync() const { return failed_to_sync_; }
  // Lets a file that is open read-only take stores, which only this process sees. Throws OpenError.
  virtual void copy_on_write() {}
  // A second mapping of the first `size` bytes. A page of it shows the medium until it is stored
  // to, and is private from then until refresh_view(). A later call lengthens it where it is.
  // Throws OpenError.
  [[nodiscard]] virtual char* open_view(std::uint64_t /*size*/) {
    throw OpenError("this medium cannot have pool-sync everysec");
  }
  virtual void refresh_view(Offset /*at*/, std::size_t /*size*/) {}
  // Keeps other users from reading it.
  virtual void make_private() {}
  // Gives a new file its name, once it is formatted. Throws OpenError.
  virtual void publish() {}
  // Maps pages ahead of their use.
  virtual void prefault(Offset /*at*/, std::size_t /*size*/) {}
  // Starts reading a range that is about to be touched. A disk's file has no other read-ahead.
  virtual void read_ahead(Offset /*at*/, std::size_t /*size*/) const {}
  // Whether touching the range is safe from SIGBUS, as far as can be told. It reads all of it.
  [[nodiscard]] virtual bool can_read(Offset /*at*/, std::size_t /*size*/) const { return true; }
  // These four are for a disk. The first sets the lowest bit for each page that is in memory.
  virtual void find_resident(Offset /*at*/, std::span<std::uint8_t> pages) const {
    std::fill(pages.begin(), pages.end(), 1);
  }
  // Takes clean pages out of memory.
  virtual void drop_pages(Offset /*at*/, std::size_t /*size*/) {}
  // A count that grows whenever a thread has had to wait for a page.
  [[nodiscard]] virtual std::uint64_t disk_waits() const { return 0; }
  // Reading from it brings pages into memory.
  [[nodiscard]] virtual int descriptor() const { return -1; }
  // Whether someone has cut the file short since it was mapped. Safe in a signal handler.
  [[nodiscard]] virtual bool truncated() const { return false; }
  // Whether its path still leads to it, so that the next start would find it.
  [[nodiscard]] virtual bool is_at_its_path() const { return true; }
  // Whether the kernel, writing pages back in its own time, has failed since the last call.
  [[nodiscard]] virtual bool lost_a_write() { return false; }

 protected:
  Traits traits_;
  bool failed_to_sync_ = false;
};

enum class Access : std::uint8_t {
  Serve,    // locks it, and creates it if there is none
  Modify,   // locks it
  Check,    // read-only, and keeps servers out
  Inspect,  // read-only, with no lock
};

// A file or a DAX device. `new_size` is for a file that is missing or empty. Throws OpenError.
std::unique_ptr<Medium> open_medium(const std::string& path, Access access, std::uint64_t new_size,
                                    Growth growth = Growth::AtStartOnly);
std::unique_ptr<Medium> volatile_medium(dram::Kind kind, std::uint64_t size, Growth growth);

// Whether a process holds the lock on `path`.
bool is_locked(const std::string& path);

}  // namespace dewar::storage
