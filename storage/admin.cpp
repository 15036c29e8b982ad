#include "storage/admin.h"

#include <fmt/core.h>
#include <unistd.h>

#include <unordered_map>
#include <unordered_set>

#include "storage/logged/logged_object.h"
#include "storage/parts/chain_reader.h"
#include "storage/parts/part.h"
#include "storage/pool/pool.h"
#include "storage/space/lanes.h"
#include "storage/space/table_scan.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kFindingsKept = 100;

// A pool that is mapped read-only, with its tables scanned.
struct PoolView {
  PoolView(const std::string& path, Access access)
      : medium(open_medium(path, access, 0)),
        base(medium->bytes().data()),
        // A running server keeps changing its log, and the page cache already has those changes.
        header(*medium, access == Access::Inspect && is_locked(path) ? Header::Log::Skip
                                                                     : Header::Log::Read),
        geometry(header.super, header.size),
        quarantined(quarantined_chunks(base, geometry)),
        map(geometry),
        tables(redo_in_a_copy(), quarantined, map) {}

  // Replays the redo log in a private mapping, to show what the next start would see without
  // changing the file.
  [[nodiscard]] const char* redo_in_a_copy() const {
    if (!header.log || header.log_condition.end == header.log->start ||
        !header.distrust(*medium).empty())
      return base;
    medium->copy_on_write();
    std::atomic<bool> never_failed{false};
    Persister out(*medium, Durability::Ordered, never_failed);
    header.log->redo(*medium, out, header.log_condition.end, geometry, quarantined);
    return base;
  }

  template <class Visit>
  void for_each_live_word(ChunkId chunk, Visit visit) const {
    if (tables.db_of[chunk] <= kSystemDb) for_each_word(base, map, chunk, visit);
  }

  std::unique_ptr<Medium> medium;
  const char* base;
  Header header;
  Geometry geometry;
  std::vector<bool> quarantined;
  SlotMap map;
  TableScan tables;
};

class Checker {
 public:
  explicit Checker(const PoolView& pool) : pool_(pool) {}

  CheckReport run(const std::function<void(std::uint64_t, std::uint64_t)>& progress) {
    check_header();
    check_lanes();
    for (const std::string& finding : pool_.tables.damage) found(finding);
    collect_extents();
    const KeyHasher hasher(pool_.header.super);
    for (ChunkId id = 0; id < pool_.geometry.chunks(); ++id) {
      if (progress) progress(id, pool_.geometry.chunks());
      pool_.for_each_live_word(id, [&](SlotRef slot, Offset at, CommitWord word) {
        if (!word.intact(at) || !word.is_head() || pool_.map.class_of(id) == kRunClass) return;
        ++report_.records;
        if (being_changed_.contains(at)) return;
        const auto extents = extents_.find(slot);
        const Extents* own = extents != extents_.end() ? &extents->second : nullptr;
        if (!is_sound(pool_.base, pool_.map, hasher, slot, own) || !replays(slot, own) ||
            !parts_are_sound(slot)) {
          found(fmt::format("the record at offset {} in database {} is bad",
                            raw(pool_.map.offset(slot)), pool_.tables.db_of[id]));
        }
      });
    }
    if (progress) progress(pool_.geometry.chunks(), pool_.geometry.chunks());
    return std::move(report_);
  }

 private:
  void found(const std::string& finding) {
    if (++report_.damaged <= kFindingsKept) report_.findings.push_back(finding);
  }

  // For a record whose checksums are right.
  [[nodiscard]] bool replays(SlotRef head, const Extents* extents) const {
    const Record record(pool_.base + raw(pool_.map.offset(head)));
    if (!record.logged()) return true;
    const Word length = load_word(record.bytes() + kLengthOffset) & low_bits(55);
    std::string changes;
    return Body(pool_.map, head, record.body_offset(), extents)
               .read_frames(pool_.base, length, record.header().checksum, &changes) &&
           replay_object(record.header().type, changes) != nullptr;
  }

  // Likewise.
  [[nodiscard]] bool parts_are_sound(SlotRef head) const {
    if (!Record(pool_.base + raw(pool_.map.offset(head))).parted())
      return packed_part_is_sound(pool_.base, pool_.map, head);
    std::unordered_set<SlotRef> seen;
    return follow_chains(pool_.base, pool_.map, pool_.tables.db_of, head,
                         [&](ChainId /*chain*/, SlotRef part, PartState state) {
                           const SlotLocation where = pool_.map.locate(part);
                           return seen.insert(part).second &&
                                  Part::is_sound(pool_.base + raw(where.offset),
                                                 static_cast<std::uint32_t>(where.capacity), state);
                         });
  }

  void check_header() {
    if (pool_.header.damaged_superblock)
      found(
          fmt::format("the superblock at offset {} is bad", raw(*pool_.header.damaged_superblock)));
    for (const std::string& finding : damaged_state_words(pool_.medium->bytes())) found(finding);
    if (pool_.header.log_condition.damaged) found("the redo log is bad");
  }

  // Notes the words that committed lanes have yet to change. Until recovery redoes those lanes,
  // such a record may disagree with its commit word without being damaged.
  void check_lanes() {
    for (std::uint32_t lane = 0; lane < pool_.geometry.lanes(); ++lane) {
      if (load_word(pool_.base + raw(pool_.geometry.lane(lane))) == 0) continue;
      const auto changes = read_lane(pool_.base, pool_.geometry, pool_.quarantined, lane);
      if (!changes) found(fmt::format("lane {} is bad", lane));
      for (const WordChange& change : changes.value_or(std::vector<WordChange>()))
        being_changed_.insert(change.at);
    }
  }

  void collect_extents() {
    std::vector<FoundExtent> all;
    for (ChunkId id = 0; id < pool_.geometry.chunks(); ++id) {
      pool_.for_each_live_word(id, [&](SlotRef slot, Offset at, CommitWord word) {
        if (!word.intact(at)) {
          found(fmt::format("the commit word at offset {} is bad", raw(at)));
        } else if (word.is_extent()) {
          all.push_back({word.owner(), word.sequence(), slot});
        }
      });
    }
    link_extents(
        all, [](const FoundExtent& /*extent*/) { return true; },
        [this](const FoundExtent& extent) {
          append_extent(extents_[extent.owner], extent.slot, pool_.map);
        },
        [](const FoundExtent& /*extent*/) {});
  }

  const PoolView& pool_;
  CheckReport report_;
  std::unordered_set<Offset> being_changed_;
  std::unordered_map<SlotRef, Extents> extents_;
};

std::string durability_name(std::optional<PoolStatus> status) {
  if (status == PoolStatus::Clean) return "synced at a clean stop";
  if (status == PoolStatus::DirtyMsync) return "msync";
  return status == PoolStatus::DirtyFlush ? "cache flush" : "ordered stores";
}

bool is_claimed(const Medium& medium) {
  return medium.traits().is_device && DeviceClaim::is_held(medium);
}

void refuse_if_claimed(const Medium& medium) {
  if (is_claimed(medium))
    refuse(medium, "it is in use by another process, perhaps in another container");
}

void check_size(std::uint64_t size) {
  if (size < kMinPoolBytes || size > kMaxPoolBytes) {
    throw OpenError(fmt::format("size {} is out of range: a pool has from 4mb to 2tb", size));
  }
}

// A file may be longer than its pool by a redo log, or by the room that one left.
std::uint64_t size_without_log(const Medium& medium) {
  const std::span<const char> bytes = medium.bytes();
  if (medium.traits().is_device || bytes.size() < raw(kLanesOffset)) return bytes.size();
  const bool ours = load_word(bytes.data()) == kSignature;
  const std::optional<Word> size = ours ? read_state(bytes.data(), State::Size) : std::nullopt;
  return std::min(size.value_or(bytes.size()), bytes.size());
}

// It stands at the pool's last heartbeat.
struct StoppedClock final : Clock {
  explicit StoppedClock(const char* base)
      : time(static_cast<Millis>(read_state(base, State::Heartbeat).value_or(0))),
        booted(static_cast<Millis>(read_state(base, State::BootTime).value_or(0))) {}
  [[nodiscard]] Millis now() const override { return time; }
  [[nodiscard]] Millis boot_time() const override { return booted; }
  Millis time;
  Millis booted;
};

// Opens the pool, which formats or grows it as needed, and then stops it cleanly.
void open_and_close(std::unique_ptr<Medium> medium, std::uint64_t size, const Clock& clock) {
  Options options;
  options.clock = &clock;
  options.path = medium->traits().path;
  options.size = size;
  options.sync_always = true;
  options.log_bytes = 0;
  Store store(options, std::move(medium));
  if (!store.close())
    throw OpenError(fmt::format("pool {}: the medium failed to sync", options.path));
}

}  // namespace

PoolInfo inspect_pool(const std::string& path) {
  const PoolView pool(path, Access::Inspect);
  PoolInfo info;
  info.medium = pool.medium->traits().name;
  for (std::size_t i = 0; i < pool.header.super.uuid.size(); ++i) {
    info.uuid += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                             pool.header.super.uuid[i]);
  }
  info.format_version = pool.header.super.version;
  info.size = pool.header.size;
  info.chunk_bytes = pool.geometry.chunk_bytes();
  info.lanes = pool.geometry.lanes();
  info.clean = pool.header.status == PoolStatus::Clean;
  info.in_use = is_locked(path) || is_claimed(*pool.medium);
  info.last_durability = durability_name(pool.header.status);
  info.distrust = pool.header.distrust(*pool.medium);
  info.last_heartbeat = static_cast<Millis>(read_state(pool.base, State::Heartbeat).value_or(0));
  info.starts = read_state(pool.base, State::Starts).value_or(0);
  info.chunks = pool.geometry.chunks();
  for (ChunkId id = 0; id < pool.geometry.chunks(); ++id) {
    const Db db = pool.tables.db_of[id];
    info.quarantined_chunks += pool.quarantined[id] ? 1 : 0;
    if (db != TableScan::kNoDb)
      info.used_chunks += pool.map.class_of(id) == kRunClass ? pool.map.run_chunks(id) : 1;
    pool.for_each_live_word(id, [&](SlotRef /*slot*/, Offset at, CommitWord word) {
      if (db < kDatabases && word.intact(at) && word.is_head()) ++info.keys[db];
    });
  }
  return info;
}

void check_can_take_over(const std::string& path) {
  const std::unique_ptr<Medium> medium = open_medium(path, Access::Inspect, 0);
  static_cast<void>(Header(*medium, Header::Log::Skip));
  if (!is_locked(path) && !is_claimed(*medium))
    refuse(*medium, "it is not the pool that is being served, which has been moved or replaced");
}

CheckReport check_pool(const std::string& path,
                       const std::function<void(std::uint64_t, std::uint64_t)>& progress) {
  const PoolView pool(path, Access::Check);
  refuse_if_claimed(*pool.medium);
  return Checker(pool).run(progress);
}

void format_pool(const std::string& path, std::uint64_t size) {
  if (size != 0) check_size(size);
  std::unique_ptr<Medium> medium =
      open_medium(path, Access::Serve, size != 0 ? size : kDefaultPoolBytes);
  const std::uint64_t present = medium->bytes().size();
  if (size == 0) size = std::clamp(size_without_log(*medium), kMinPoolBytes, kMaxPoolBytes);
  refuse_if_claimed(*medium);
  medium->extend(size);
  Pool::erase(*medium);
  if (size < present && !medium->traits().is_device) {
    medium.reset();
    if (truncate(path.c_str(), static_cast<off_t>(size)) != 0)
      throw OpenError(fmt::format("pool {}: cannot shorten it", path));
    medium = open_medium(path, Access::Modify, 0);
  }
  open_and_close(std::move(medium), size, system_clock());
}

void grow_pool(const std::string& path, std::uint64_t size) {
  check_size(size);
  std::unique_ptr<Medium> medium = open_medium(path, Access::Modify, 0);
  if (const std::string reason = Header(*medium).distrust(*medium); !reason.empty()) {
    refuse(
        *medium,
        fmt::format(
            "its keys cannot be kept, because {}; start the server with the new pool-size instead",
            reason));
  }
  // Nothing is served here, so the pool's downtime goes on.
  const StoppedClock last_alive(medium->bytes().data());
  open_and_close(std::move(medium), size, last_alive);
}

}  // namespace dewar::storage
