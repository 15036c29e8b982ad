#include "storage/pool/log_ring.h"

#include "storage/base/hashing.h"
#include "storage/pool/header.h"

namespace dewar::storage {
namespace {

Word header_checksum(const LogRing& ring, std::uint64_t position, Word what) {
  return mix(mix(ring.salt + position) + what);
}

// What lies at a position, if it was written for that position. Its payload may be anything.
std::optional<LogEntry> header_at(const LogRing& ring, const char* bytes, std::uint64_t position) {
  LogEntry entry{};
  std::memcpy(&entry, bytes, sizeof entry);
  if ((entry.checksum ^ header_checksum(ring, position, entry.what)) >> 32 != 0 ||
      LogEntry::room_for(entry.bytes()) > ring.left_in_lap(position)) {
    return std::nullopt;
  }
  return entry;
}

bool is_whole(const LogRing& ring, const char* bytes, std::uint64_t position, LogEntry entry) {
  return entry.checksum ==
         ring.checksum(position, entry.what, {bytes + sizeof entry, entry.bytes()});
}

// The position after the last entry that counts.
std::uint64_t find_end(const LogRing& ring, const char* base) {
  std::uint64_t position = ring.start;
  while (position < ring.start + ring.bytes) {
    const char* bytes = base + raw(ring.offset(position));
    const std::optional<LogEntry> entry = header_at(ring, bytes, position);
    if (!entry || !is_whole(ring, bytes, position, *entry)) break;
    position = ring.next(position, *entry);
  }
  return position;
}

bool may_redo(Offset at, std::size_t size, const Geometry& geometry,
              const std::vector<bool>& quarantined) {
  if (at < kLanesOffset) return size == sizeof(Word) && is_database_word(at);
  const std::uint64_t first = raw(geometry.chunk(0));
  const std::uint64_t end = raw(geometry.chunk(geometry.chunks()));
  if (raw(at) >= end || size > end - raw(at)) return false;
  for (std::uint64_t byte = std::max(raw(at), first); byte < raw(at) + size;
       byte = round_up(byte + 1, geometry.chunk_bytes())) {
    if (quarantined[(byte - first) / geometry.chunk_bytes()]) return false;
  }
  return true;
}

void read_ahead(const Medium& medium, std::vector<std::uint64_t>& pages) {
  std::sort(pages.begin(), pages.end());
  for (std::size_t first = 0, end = 1; first < pages.size(); first = end++) {
    while (end < pages.size() && pages[end] <= pages[end - 1] + 1) ++end;
    medium.read_ahead(Offset{pages[first] * kPageBytes},
                      (pages[end - 1] + 1 - pages[first]) * kPageBytes);
  }
}

}  // namespace

std::optional<LogRing> LogRing::of(const Medium& medium, const Superblock& super,
                                   std::uint64_t pool_bytes) {
  const char* base = medium.bytes().data();
  const std::uint64_t bytes = read_state(base, State::LogBytes).value_or(0);
  const std::optional<Word> salt = read_state(base, State::LogSalt);
  const std::optional<Word> start = read_state(base, State::LogStart);
  if (bytes == 0 || bytes % kLogUnit != 0 || !salt || !start ||
      raw(after(pool_bytes)) + bytes > medium.bytes().size()) {
    return std::nullopt;
  }
  const Word done = std::max(*start, read_state(base, State::LogDone).value_or(0));
  return LogRing{after(pool_bytes), bytes, mix(super.hash_seed + *salt), *start * kLogUnit,
                 done * kLogUnit};
}

Word LogRing::checksum(std::uint64_t position, Word what, std::string_view payload) const {
  const Word header = header_checksum(*this, position, what);
  return (header & ~low_bits(32)) | (mix(header + xxh3(payload)) & low_bits(32));
}

// The checksum goes last, so that kill -9 leaves no part of an entry for a later one to complete.
std::uint64_t LogRing::write_entry(Persister& out, std::uint64_t position, LogEntry::Kind kind,
                                   std::uint64_t place,
                                   std::span<const std::string_view> payload) const {
  const Offset entry = offset(position);
  std::size_t size = 0;
  for (const std::string_view part : payload) {
    out.write(entry + sizeof(LogEntry) + size, part);
    size += part.size();
  }
  const Word what = LogEntry::describe(kind, place, size);
  out.store(entry + offsetof(LogEntry, what), what);
  out.store(entry, checksum(position, what, {out.at(entry + sizeof(LogEntry)), size}));
  return LogEntry::room_for(size);
}

void LogRing::for_each_store(const Medium& medium, std::uint64_t from, std::uint64_t to,
                             StoreVisitor visit) const {
  const char* const base = medium.bytes().data();
  for (std::uint64_t position = from; position < to;) {
    const char* const first = base + raw(offset(position));
    LogEntry entry{};
    std::memcpy(&entry, first, sizeof entry);
    std::string_view payload(first + sizeof entry, entry.bytes());
    if (entry.kind() == LogEntry::Kind::Bytes) visit(entry.target(), payload, position);
    for (; entry.kind() == LogEntry::Kind::Words && payload.size() >= sizeof(WordChange);
         payload.remove_prefix(sizeof(WordChange))) {
      visit(Offset{load_word(payload.data())}, payload.substr(sizeof(Offset), sizeof(Word)),
            position);
    }
    position = next(position, entry);
  }
}

LogRing::Condition LogRing::examine(const Medium& medium) const {
  if (!medium.can_read(at, bytes)) return {.damaged = true};
  const char* base = medium.bytes().data();
  Condition found;
  found.end = find_end(*this, base);
  found.damaged = found.end < done;
  for (std::uint64_t position = found.end; position < start + bytes && !found.damaged;
       position += kLogUnit) {
    const char* unit = base + raw(offset(position));
    const std::optional<LogEntry> entry = header_at(*this, unit, position);
    if (!entry) continue;
    found.ragged = true;
    found.damaged = entry->kind() != LogEntry::Kind::Bytes &&
                    position - found.end > entry->unsynced() &&
                    is_whole(*this, unit, position, *entry);
    position += LogEntry::room_for(entry->bytes()) - kLogUnit;
  }
  return found;
}

void LogRing::redo(const Medium& medium, Persister& out, std::uint64_t end,
                   const Geometry& geometry, const std::vector<bool>& quarantined) const {
  const auto for_each_allowed = [&](auto visit) {
    for_each_store(medium, start, end,
                   [&](Offset to, std::string_view stored, std::uint64_t /*position*/) {
                     if (may_redo(to, stored.size(), geometry, quarantined)) visit(to, stored);
                   });
  };
  // After a reboot, each page would otherwise be waited for in turn.
  std::vector<std::uint64_t> pages;
  for_each_allowed([&](Offset to, std::string_view stored) {
    for (std::uint64_t page = raw(to) / kPageBytes; page * kPageBytes < raw(to) + stored.size();
         ++page)
      pages.push_back(page);
  });
  read_ahead(medium, pages);
  for_each_allowed([&](Offset to, std::string_view stored) { out.write(to, stored); });
}

void move_log_start(Persister& header, std::uint64_t position) {
  // Of two syncs that overlap, only one is told of a failed write. This barrier always is.
  header.include(state_offset(State::LogStart, 0), sizeof(Word));
  header.barrier(Barrier::LogStart);
  write_state(header, State::LogStart, position / kLogUnit);
  header.barrier(Barrier::LogStart);
}

}  // namespace dewar::storage
