#include "storage/pool/pool.h"

#include <fmt/core.h>

#include "storage/base/hashing.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kLogShare = 16;
constexpr std::uint64_t kLeastLogBytes = std::uint64_t{1} << 20;

// About 4,096 chunks: few enough to recover fast, and enough for every size class to have some.
std::uint32_t chunk_shift_for(std::uint64_t pool_bytes) {
  return std::clamp<std::uint32_t>(std::bit_width(pool_bytes / 4096 | 1) - 1, 16, 20);
}

Superblock make_superblock(const Options::Shape& shape, std::uint64_t pool_bytes) {
  Random random(shape.seed ? *shape.seed : system_entropy());
  Superblock super{};
  super.signature = kSignature;
  super.version = kFormatVersion;
  super.hash_algorithm = kHashXxh3;
  std::strcpy(super.layout_name.data(), "dewar-slots");
  super.hash_seed = random.next();
  Random name(shape.seed ? *shape.seed + 1 : system_entropy());
  for (std::uint8_t& byte : super.uuid) byte = static_cast<std::uint8_t>(name.next());
  super.hash_bits = shape.hash_bits;
  super.chunk_shift =
      shape.chunk_bytes != 0 ? std::countr_zero(shape.chunk_bytes) : chunk_shift_for(pool_bytes);
  super.lanes = shape.lanes;
  super.lane_bytes = shape.lane_bytes;
  super.checksum = superblock_checksum(super);
  return super;
}

PoolStatus dirty_status(Durability durability) {
  switch (durability) {
    case Durability::Msync: return PoolStatus::DirtyMsync;
    case Durability::Flush: return PoolStatus::DirtyFlush;
    default: return PoolStatus::DirtyOrdered;
  }
}

Durability strongest_on(const Medium& medium) {
  const Medium::Traits& traits = medium.traits();
  if (traits.is_pmem) return Durability::Flush;
  return traits.is_volatile || traits.is_device ? Durability::Ordered : Durability::Msync;
}

// The first databases get the lowest ids, and the later ones their implied ones.
void reset_databases(Persister& out) {
  for (unsigned word = 0; word <= kDatabases; ++word) {
    const State state = State::Databases + word;
    for (unsigned copy = 0; copy < kStatePages.size(); ++copy)
      out.store(state_offset(state, copy),
                word <= kFirstDatabases ? state_word(state, word + 1) : 0);
  }
}

}  // namespace

Pool::Pool(std::unique_ptr<Medium> medium, const Options& options)
    : medium_(std::move(medium)),
      clock_(*options.clock),
      given_log_bytes_(options.log_bytes),
      known_features_(kKnownFeatures | options.extra_features) {
  base_ = medium_->bytes().data();
  // With everysec, begin_run() changes this once there is a redo log.
  const bool syncs =
      options.sync_always || (options.sync_every_second && !medium_->traits().in_memory);
  durability_ = strongest() == Durability::Msync && !syncs ? Durability::Ordered : strongest();
  durable_heartbeat_ = durability_ == Durability::Flush || options.max_downtime > 0;
  try {
    if (is_blank(*medium_)) {
      format(options, options.size);
    } else {
      reopen(options);
    }
    if (failed()) refuse(*medium_, "the medium failed to sync");
    medium_->publish();
  } catch (...) {
    if (medium_->failed_to_sync()) durable().fail();
    watch_for_sigbus(nullptr, this);
    if (claim_) claim_->release();
    throw;
  }
}

Pool::~Pool() { watch_for_sigbus(nullptr, this); }

Durability Pool::strongest() const { return strongest_on(*medium_); }

void Pool::adopt_size(std::uint64_t size) {
  base_ = medium_->bytes().data();
  adopt_size(size, quarantined_chunks(base_, Geometry(super_, size)));
}

void Pool::adopt_size(std::uint64_t size, std::vector<bool> quarantined) {
  size_ = size;
  geometry_ = Geometry(super_, size);
  quarantined_ = std::move(quarantined);
  quarantined_bytes_ = std::count(quarantined_.begin(), quarantined_.end(), true) *
                       std::uint64_t{geometry_.chunk_bytes()};
  watch_for_sigbus(this, nullptr);
}

void Pool::clear_tables(Persister& out, ChunkId from) const {
  for (ChunkId id = from; id < geometry_.chunks();
       id = geometry_.table_of(id) + geometry_.chunks_per_table()) {
    const ChunkId end =
        std::min(geometry_.table_of(id) + geometry_.chunks_per_table(), geometry_.chunks());
    if (!quarantined_[geometry_.table_of(id)])
      out.zero(geometry_.format_word(id), (end - id) * sizeof(ChunkEntry));
  }
}

void Pool::erase(Medium& medium) {
  std::atomic<bool> failed{false};
  Persister out(medium, strongest_on(medium), failed);
  out.store(kSuperblocks[0], kUnfinishedSignature);
  out.barrier(Barrier::FormatBegin);
  if (failed) refuse(medium, "the medium failed to sync");
}

// The unfinished signature comes first, so that a crash leaves something known to be blank.
void Pool::format(const Options& options, std::uint64_t size) {
  if (size == 0) size = std::min<std::uint64_t>(medium_->bytes().size(), kMaxPoolBytes);
  if (size < kMinPoolBytes && options.shape.chunk_bytes == 0) {
    refuse(*medium_,
           fmt::format("it has {} bytes, and a pool needs at least {}", size, kMinPoolBytes));
  }
  medium_->extend(size);
  medium_->make_private();
  Persister out = durable();
  if (medium_->traits().is_device) {
    // Another container may have formatted it since it was found blank.
    static_cast<void>(out.exchange(kSuperblocks[0], 0, kUnfinishedSignature));
    out.include(kSuperblocks[0], sizeof(Word));
    out.barrier(Barrier::FormatBegin);
    claim_ = std::make_unique<DeviceClaim>(*medium_);
    if (word(kSuperblocks[0]) == kSignature)
      refuse(*medium_, "another process formatted it just now; start again");
  } else {
    erase(*medium_);
  }

  super_ = make_superblock(options.shape, size);
  const Offset after_owner = kOwnerOffset + (claim_ ? sizeof(Word) : 0);
  out.zero(Offset{sizeof(Word)}, raw(kOwnerOffset) - sizeof(Word));
  out.zero(after_owner, raw(Geometry(super_, size).lane(super_.lanes)) - raw(after_owner));
  adopt_size(size);
  clear_tables(out, 0);
  write_state(out, State::Size, size);
  write_state(out, State::Features, 0);
  write_state(out, State::LogBytes, 0);
  write_status(out, PoolStatus::Clean);
  reset_databases(out);
  const auto* bytes = reinterpret_cast<const char*>(&super_);
  out.write(kSuperblocks[1], bytes, sizeof super_);
  out.write(kSuperblocks[0] + sizeof(Word), bytes + sizeof(Word), sizeof super_ - sizeof(Word));
  out.barrier(Barrier::FormatBody);
  out.store(kSuperblocks[0], kSignature);

  begin_run(options, false);
}

// Nothing is erased until the new pool is sure of its room.
void Pool::start_afresh(const Options& options, const DamagedPool& damage) {
  std::uint64_t size = options.size;
  if (medium_->traits().is_device) {
    if (DeviceClaim::is_held(*medium_)) refuse(*medium_, "it is in use by another process");
  } else if (size == 0) {
    const bool sound = damage.size >= kMinPoolBytes && damage.size <= kMaxPoolBytes;
    size = sound ? damage.size : options.size_if_new;
  }
  medium_->extend(size);
  erase(*medium_);
  format(options, size);
  start_ = Start::Discarded;
  discard_reason_ = damage.finding + ", and pool-on-damage is format";
}

void Pool::reopen(const Options& options) {
  std::uint64_t own_size = 0;
  try {
    own_size = Header(*medium_, Header::Log::Skip, known_features_).size;
  } catch (const DamagedPool& damage) {
    if (!options.format_if_damaged) throw;
    return start_afresh(options, damage);
  }
  // After CONFIG SET, the configuration file may still have the size from before.
  const Word grown_from = read_state(base_, State::GrownFrom).value_or(0);
  if (options.size != 0 && options.size < own_size &&
      (grown_from == 0 || options.size < grown_from)) {
    refuse(*medium_,
           fmt::format("it has {} bytes and cannot shrink to pool-size {}; leave pool-size out "
                       "and lower maxmemory, or start afresh with `dewar pool format`",
                       own_size, options.size));
  }
  medium_->extend(options.size);
  if (medium_->traits().is_device) claim_ = std::make_unique<DeviceClaim>(*medium_);

  // It is read again, now that nobody else can change it.
  const Header header(*medium_, Header::Log::Read, known_features_);
  super_ = header.super;
  features_ = header.features;
  adopt_size(header.size);
  discard_reason_ = header.distrust(*medium_);
  if (discard_reason_.empty() && options.max_downtime > 0)
    discard_reason_ = Header::excess_downtime(*medium_, clock_, options.max_downtime);
  start_ = header.status == PoolStatus::Clean ? Start::Clean : Start::Recovered;

  const bool trusted = discard_reason_.empty();
  // Resuming the old log saves this start from syncing every page changed since the last
  // checkpoint.
  const bool resumes_log = trusted && header.log && !header.log_condition.ragged &&
                           header.status == PoolStatus::DirtyMsync && options.size <= size_ &&
                           header.log->bytes == wanted_log_bytes();
  if (trusted) {
    if (header.status == PoolStatus::SyncFailed) rewrite_every_page();
    if (header.log) redo(*header.log, header.log_condition.end);
    if (!resumes_log) sync_last_run(header);
  }

  if (header.damaged_superblock) {
    durable().write(*header.damaged_superblock, &super_, sizeof super_);
    repaired_superblock_ = true;
  }
  if (!trusted) discard();
  Persister out = durable();
  if (grown_from != 0 && options.size >= size_) write_state(out, State::GrownFrom, 0);
  if (options.size > size_)
    add_chunks(out, options.size, quarantined_chunks(base_, Geometry(super_, options.size)));
  begin_run(options, resumes_log);
}

// The log is synced before it is replayed, so that no word is durable before its entry. The last
// entries of a killed process may not be durable yet. If its sync failed, the kernel regards their
// pages as written, so they are dirtied again first.
void Pool::redo(const LogRing& log, std::uint64_t end) {
  Persister in_place(*medium_, Durability::Ordered, failed_);
  for (std::uint64_t position = log.done; position < end && Header::same_boot(*medium_);) {
    const Offset at = log.offset(position);
    in_place.store(at, word(at));
    position += std::min(kPageBytes - raw(at) % kPageBytes, log.left_in_lap(position));
  }
  Persister out = durable();
  if (!medium_->barrier(out, Barrier::LogInherit, log.at, log.at + log.bytes)) out.fail();
  if (failed()) return;
  log.redo(*medium_, in_place, end, geometry_, quarantined_);
  write_state(in_place, State::LogDone, end / kLogUnit);
}

// Makes the last run's stores durable, and then drops its log. This must happen before this run
// promises more durability than the last, or stores anything that a redo would overwrite. A start
// that was killed may have dropped the log only in the page cache.
void Pool::sync_last_run(const Header& header) {
  const bool left_unsynced =
      header.status != PoolStatus::Clean &&
      (header.status != PoolStatus::DirtyFlush || durability_ != Durability::Flush);
  const bool logged = read_state(base_, State::LogBytes) != Word{0};
  if (left_unsynced && (durability_ != Durability::Ordered || logged)) static_cast<void>(sync());
  Persister out = durable();
  write_state(out, State::LogBytes, 0);
  out.barrier(Barrier::LogDrop);
}

void Pool::rewrite_every_page() {
  Persister out(*medium_, Durability::Ordered, failed_);
  for (std::uint64_t page = 0; page + sizeof(Word) <= size_; page += kPageBytes) {
    const bool in_chunks =
        page >= raw(geometry_.chunk(0)) && page < raw(geometry_.chunk(geometry_.chunks()));
    if (in_chunks && quarantined_[(page - raw(geometry_.chunk(0))) / geometry_.chunk_bytes()])
      continue;
    out.store(Offset{page}, word(Offset{page}));
  }
}

void Pool::discard() {
  Persister out = durable();
  write_status(out, PoolStatus::Discarding);
  out.barrier(Barrier::DiscardBegin);
  write_state(out, State::LogBytes, 0);
  clear_tables(out, 0);
  for (std::uint32_t lane = 0; lane < geometry_.lanes(); ++lane) out.store(geometry_.lane(lane), 0);
  reset_databases(out);
  out.barrier(Barrier::DiscardWipe);
  start_ = Start::Discarded;
}

std::uint64_t Pool::log_bytes_for(std::uint64_t size) const {
  if (given_log_bytes_) return *given_log_bytes_;
  if (medium_->traits().in_memory) return 0;  // a sync there costs nothing
  return std::clamp(std::bit_floor(size / kLogShare), kLeastLogBytes, kMostLogBytes);
}

std::uint64_t Pool::make_room_for_log(const Options& options) {
  const std::uint64_t bytes = wanted_log_bytes();
  if (bytes == 0) return 0;
  const Offset at = LogRing::after(size_);
  const bool reserved = medium_->try_extend(raw(at) + bytes);
  base_ = medium_->bytes().data();
  if (reserved && medium_->can_read(at, bytes)) return bytes;
  if (options.log) {
    options.log(Severity::Warning,
                fmt::format("the pool's disk has {} redo log of {} bytes, so the pool itself is "
                            "synced before each reply, which is several times slower",
                            reserved ? "a bad page in the" : "no room for a", bytes));
  }
  return 0;
}

// The first barrier covers the whole header: a new signature or size, and whatever a start that was
// killed left visible but not durable. The status is judged with the identity, so it goes last.
void Pool::begin_run(const Options& options, bool resumes_log) {
  const Millis now = options.clock->now();
  const std::uint64_t log_bytes = resumes_log ? wanted_log_bytes() : make_room_for_log(options);
  Persister out = durable();
  for (const Offset superblock : kSuperblocks) {
    out.store(superblock, kSignature);  // a failed sync may have left its page marked clean
    out.include(superblock, sizeof super_);
  }
  // A crash or a flipped bit may have left two copies that differ. Both get the value that
  // read_state() returns.
  for (unsigned i = 0; i < static_cast<unsigned>(State::Quarantine) + kQuarantineRanges; ++i) {
    if (state_offset(State{i}, 0) == kOwnerOffset) continue;
    const std::optional<Word> value = read_state(base_, State{i});
    const Word agreed = value ? state_word(State{i}, *value) : 0;
    for (unsigned copy = 0; copy < kStatePages.size(); ++copy) {
      const Offset at = state_offset(State{i}, copy);
      if (value || word(at) != 0) out.store(at, agreed);
    }
  }
  write_state(out, State::BootId, medium_->traits().boot_id);
  write_state(out, State::FileId, medium_->traits().file_id);
  const std::optional<std::uint64_t> unsafe_shutdowns = medium_->traits().unsafe_shutdowns;
  write_state(out, State::UnsafeShutdowns, unsafe_shutdowns ? *unsafe_shutdowns + 1 : 0);
  const Word starts = read_state(base_, State::Starts).value_or(0) + 1;
  write_state(out, State::Starts, starts);
  if (log_bytes != 0 && !resumes_log) {
    write_state(out, State::LogSalt, mix(starts) + static_cast<Word>(now));
    write_state(out, State::LogStart, 0);
    write_state(out, State::LogDone, 0);
  }
  // Keys from an earlier run go on ageing until this one serves them: it may die in recovery.
  if (start_ == Start::Fresh || start_ == Start::Discarded) write_heartbeat(out, now);
  out.barrier(Barrier::RunIdentity);
  write_state(out, State::LogBytes, log_bytes);
  write_status(out, dirty_status(durability_));
  out.barrier(Barrier::RunStatus);
  const std::optional<LogRing> ring = LogRing::of(*medium_, super_, size_);
  if (ring && options.sync_every_second) {
    behind_ = std::make_unique<WriteBehind>(*medium_, failed_, *ring, *options.clock);
    durability_ = Durability::Deferred;
  } else if (ring) {
    log_ = std::make_unique<RedoLog>(*medium_, failed_, *ring);
  }
}

// The barrier syncs the header itself, whatever pool-sync says, because an older release judges the
// pool by that alone. features_ changes last, so no other thread goes ahead of the barrier.
bool Pool::record_features(Word features) {
  if ((features & ~known_features_) != 0) throw std::logic_error("no such pool feature");
  const std::lock_guard guard(features_mutex_);
  const Word all = features_.load() | features;
  if (all == features_.load()) return true;
  Persister out = durable();
  write_state(out, State::Features, all);
  out.barrier(Barrier::Feature);
  if (failed()) return false;
  features_.store(all);
  return true;
}

void Pool::write_heartbeat(Persister& out, Millis now) const {
  write_state(out, State::Heartbeat, static_cast<Word>(now));
  write_state(out, State::BootTime, static_cast<Word>(std::max<Millis>(clock_.boot_time(), 0)));
}

bool Pool::check_for_lost_writes() {
  if (durability_ != Durability::Ordered || failed() || !medium_->lost_a_write()) return false;
  persister().fail();
  return true;
}

// Findings come in thousands, so one that follows an unseen one costs no sync.
void Pool::count_loss() {
  if ((features_.load() & kFeatureBacklog) == 0) return;
  const std::lock_guard guard(losses_mutex_);
  if (std::exchange(loss_unseen_, true)) return;
  Persister out = durable();
  write_state(out, State::Losses, read_state(base_, State::Losses).value_or(0) + 1);
  out.barrier(Barrier::Quarantine);
}

Word Pool::losses() {
  const std::lock_guard guard(losses_mutex_);
  loss_unseen_ = false;
  return read_state(base_, State::Losses).value_or(0) + quarantined_bytes_;
}

void Pool::heartbeat(Millis now) {
  const Durability durable = behind_ ? Durability::Msync : durability_;
  Persister out(*medium_, durable_heartbeat_ ? durable : Durability::Ordered, failed_);
  write_heartbeat(out, now);
  out.barrier(Barrier::Heartbeat);
}

bool Pool::sync() {
  if (behind_) behind_->sync();
  if (!medium_->sync_all()) persister().fail();
  return !failed();
}

bool Pool::close(Millis now) {
  if (!sync()) return false;
  Persister out = durable();
  write_heartbeat(out, now);
  write_status(out, PoolStatus::Clean);
  out.barrier(Barrier::Clean);
  if (claim_) claim_->release();
  return !failed();
}

bool Pool::quarantine(Offset begin, unsigned shift) {
  if (begin < geometry_.chunk(0)) return false;
  std::atomic<bool> ignored{false};
  Persister out(*medium_, strongest(), ignored);
  for (unsigned i = 0; i < kQuarantineRanges; ++i) {
    if (read_state(base_, State::Quarantine + i)) continue;
    write_state(out, State::Quarantine + i, raw(begin) / kPageBytes << 6 | shift);
    out.barrier(Barrier::Quarantine);
    return true;
  }
  return false;
}

}  // namespace dewar::storage
