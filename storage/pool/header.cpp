#include "storage/pool/header.h"

#include <fmt/core.h>

#include "storage/base/hashing.h"
#include "storage/base/options.h"

namespace dewar::storage {
namespace {

// A clock that is being kept in step may be set back by this much.
constexpr Millis kClockSlack = 1000;

bool all_zero(std::span<const char> bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

bool plausible(const Superblock& super) {
  return super.chunk_shift >= 10 && super.chunk_shift <= 20 && super.lanes >= 1 &&
         super.lanes <= 1024 && super.lane_bytes >= 64 && super.lane_bytes <= (1U << 20) &&
         super.lane_bytes % 64 == 0 && super.hash_bits >= 1 && super.hash_bits <= 64;
}

// The bytes that are missing from a file that has been cut short read as zeros.
std::optional<Word> read_state_if_there(std::span<const char> bytes, State state) {
  if (bytes.size() >= raw(kLanesOffset)) return read_state(bytes.data(), state);
  std::vector<Word> padded(raw(kLanesOffset) / sizeof(Word));
  std::memcpy(padded.data(), bytes.data(), bytes.size());
  return read_state(reinterpret_cast<const char*>(padded.data()), state);
}

}  // namespace

DamagedPool::DamagedPool(const Medium& medium, const std::string& what_is_wrong,
                         std::uint64_t own_size)
    : OpenError(fmt::format("pool {}: {}; restore it, or start afresh with `dewar pool format` or "
                            "pool-on-damage format",
                            medium.traits().path, what_is_wrong)),
      finding(what_is_wrong),
      size(own_size) {}

void refuse(const Medium& medium, const std::string& cause) {
  throw OpenError(fmt::format("pool {}: {}", medium.traits().path, cause));
}

std::uint64_t superblock_checksum(const Superblock& super) {
  return xxh3({reinterpret_cast<const char*>(&super), offsetof(Superblock, checksum)});
}

std::optional<Word> read_state(const char* base, State state) {
  for (unsigned copy = 0; copy < kStatePages.size(); ++copy) {
    const Word word = load_word(base + raw(state_offset(state, copy)));
    if (const auto value = unseal_marked(word, static_cast<Word>(state))) return value;
  }
  return std::nullopt;
}

void write_state(Persister& out, State state, Word value) {
  for (unsigned copy = 0; copy < kStatePages.size(); ++copy) {
    out.store(state_offset(state, copy), state_word(state, value));
  }
}

void write_status(Persister& out, PoolStatus status) {
  write_state(out, State::Status, static_cast<Word>(status));
}

bool is_blank(const Medium& medium) {
  const std::span<const char> bytes = medium.bytes();
  if (medium.traits().is_new) return true;
  if (bytes.size() < raw(kLanesOffset)) return false;
  if (load_word(bytes.data()) == kUnfinishedSignature) return true;
  // Reading terabytes would take minutes, so a large device is only sampled between its two ends.
  // Other formats put their labels at one end or the other.
  constexpr std::size_t kEnd = std::size_t{256} << 20;
  constexpr std::size_t kStride = std::size_t{16} << 20;
  if (!medium.traits().is_device || bytes.size() <= 2 * kEnd) return all_zero(bytes);
  for (std::size_t at = kEnd; at < bytes.size() - kEnd; at += kStride) {
    if (!all_zero(bytes.subspan(at, kPageBytes))) return false;
  }
  return all_zero(bytes.first(kEnd)) && all_zero(bytes.last(kEnd));
}

Header::Header(const Medium& medium, Log reading, Word known_features) {
  const std::span<const char> bytes = medium.bytes();
  bool signed_by_us = false;
  bool has_known_version = false;
  bool found = false;
  for (const Offset at : kSuperblocks) {
    Superblock copy{};
    if (raw(at) < bytes.size()) {
      std::memcpy(&copy, bytes.data() + raw(at), std::min(sizeof copy, bytes.size() - raw(at)));
    }
    signed_by_us |= copy.signature == kSignature;
    has_known_version |= copy.signature == kSignature && copy.version <= kFormatVersion &&
                         copy.incompatible_features == 0;
    if (copy.signature != kSignature || copy.checksum != superblock_checksum(copy)) {
      damaged_superblock = at;
      continue;
    }
    if (copy.version != kFormatVersion || copy.incompatible_features != 0 ||
        copy.hash_algorithm != kHashXxh3) {
      refuse(medium,
             fmt::format("it is in a newer format (version {}, features {:#x}) than this release "
                         "reads (version {}); upgrade Dewar",
                         copy.version, copy.incompatible_features, kFormatVersion));
    }
    if (!found) super = copy;
    found = true;
  }
  if (!signed_by_us) {
    refuse(medium,
           "it is not a Dewar pool and is not blank; choose another pool-path, or erase it "
           "with `dewar pool format`");
  }
  const std::optional<Word> recorded_features = read_state_if_there(bytes, State::Features);
  features = recorded_features.value_or(0);
  if ((features & ~known_features) != 0) {
    refuse(medium, fmt::format("it holds records of a newer format (features {:#x}); upgrade Dewar",
                               features & ~known_features));
  }
  const std::optional<Word> recorded_size = read_state_if_there(bytes, State::Size);
  const auto damaged = [&](const std::string& finding) {
    return DamagedPool(medium, finding, recorded_size.value_or(0));
  };
  if (!has_known_version || (found && !plausible(super))) {
    refuse(medium,
           "both superblocks are damaged, so it may hold a newer format; `dewar pool format` makes "
           "it an empty pool");
  }
  if (bytes.size() < raw(kLanesOffset))
    throw damaged(fmt::format("it is truncated to {} bytes", bytes.size()));
  if (!recorded_features) {
    refuse(
        medium,
        "both copies of its feature word are damaged, so it may hold a newer format; `dewar pool "
        "format` makes it an empty pool");
  }
  if (!found) throw damaged("both superblocks are damaged");

  const Word log_bytes = read_state(bytes.data(), State::LogBytes).value_or(0);
  size = recorded_size.value_or(bytes.size() - std::min<Word>(log_bytes, bytes.size()));
  if (size > bytes.size())
    throw damaged(fmt::format("it is truncated: {} bytes of {}", bytes.size(), size));
  if (size > kMaxPoolBytes || Geometry(super, size).chunks() < 2)
    throw damaged("its size is damaged");
  const Word recorded = read_state(bytes.data(), State::Status).value_or(0);
  if (recorded >= static_cast<Word>(PoolStatus::Clean) &&
      recorded <= static_cast<Word>(PoolStatus::SyncFailed)) {
    status = static_cast<PoolStatus>(recorded);
  }
  if (status == PoolStatus::Clean || reading == Log::Skip) return;
  log = LogRing::of(medium, super, size);
  if (log) {
    log_condition = log->examine(medium);
  } else if (status == PoolStatus::DirtyMsync || status == PoolStatus::SyncFailed) {
    log_condition.damaged = read_state(bytes.data(), State::LogBytes) != Word{0};
  }
}

bool Header::same_boot(const Medium& medium) {
  const std::uint64_t boot_id = medium.traits().boot_id;
  return boot_id != 0 &&
         read_state(medium.bytes().data(), State::BootId) == (boot_id & low_bits(55));
}

std::string Header::excess_downtime(const Medium& medium, const Clock& clock, Millis most) {
  const auto time_in = [&](State state) {
    return static_cast<Millis>(read_state(medium.bytes().data(), state).value_or(0));
  };
  Millis gap = clock.now() - time_in(State::Heartbeat);
  // Setting the clock back takes as much off the boot time as off the gap.
  if (same_boot(medium)) gap += std::max<Millis>(time_in(State::BootTime) - clock.boot_time(), 0);
  const double seconds = static_cast<double>(std::abs(gap)) / 1000;
  if (gap > most)
    return fmt::format("it was down for {:.1f} s, longer than pool-max-downtime", seconds);
  if (gap >= -kClockSlack) return {};
  return fmt::format(
      "it was last served {:.1f} s ahead of this clock, so it may have been down for longer than "
      "pool-max-downtime",
      seconds);
}

std::string Header::distrust(const Medium& medium) const {
  const char* base = medium.bytes().data();
  const Medium::Traits& traits = medium.traits();
  if (traits.is_device && traits.in_memory && !same_boot(medium))
    return "it is from before a reboot, which this device is not sure to survive";
  if (status == PoolStatus::Clean) return {};
  if (status == PoolStatus::Discarding) return "an earlier start had begun to empty it";
  if (status == PoolStatus::SyncFailed && read_state(base, State::BootId) == Word{0})
    return "the disk failed to write some of its pages, and the kernel may have dropped them";
  if (read_state(base, State::FileId) != (traits.file_id & low_bits(55))) {
    return "it is a copy of a pool that was not stopped cleanly";
  }
  // Even in the same boot: a volume that was pulled out has lost its page cache too.
  if (log_condition.damaged) return "it was not stopped cleanly, and its redo log is damaged";
  if (const Word counted = read_state(base, State::UnsafeShutdowns).value_or(0);
      counted != 0 && traits.unsafe_shutdowns != counted - 1 && !same_boot(medium)) {
    return traits.unsafe_shutdowns
               ? "its device had an unsafe shutdown while it was in use, and may have lost writes"
               : "it was not stopped cleanly, and its device's count of unsafe shutdowns is "
                 "unreadable";
  }
  if (status == PoolStatus::DirtyMsync || status == PoolStatus::DirtyFlush || same_boot(medium))
    return {};
  if (traits.boot_id == 0) {
    return "it was not stopped cleanly, and the boot id is unreadable, so the host may have "
           "crashed";
  }
  if (status == PoolStatus::SyncFailed) return "the host went down after a sync had failed";
  return "the host went down while it was in use with pool-sync no, so its pages may be of any age";
}

std::vector<bool> quarantined_chunks(const char* base, const Geometry& geometry) {
  std::vector<bool> lost(geometry.chunks());
  const std::uint64_t data = raw(geometry.chunk(0));
  for (unsigned i = 0; i < kQuarantineRanges; ++i) {
    const std::optional<Word> range = read_state(base, State::Quarantine + i);
    if (!range) continue;
    const std::uint64_t begin = std::min(*range >> 6, kMaxPoolBytes / kPageBytes) * kPageBytes;
    const std::uint64_t end = begin + (std::uint64_t{1} << std::min<Word>(*range & 63, 40));
    for (std::uint64_t id = (std::max(begin, data) - data) / geometry.chunk_bytes();
         id < lost.size() && raw(geometry.chunk(static_cast<ChunkId>(id))) < end; ++id) {
      lost[id] = true;
    }
  }
  for (ChunkId id = 0; id < geometry.chunks(); ++id) {
    if (lost[geometry.table_of(id)]) lost[id] = true;
  }
  return lost;
}

}  // namespace dewar::storage
