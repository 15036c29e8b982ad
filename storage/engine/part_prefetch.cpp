// Finding a member takes five loads, each of whose addresses comes from the one before: a block of
// the directory, the part's place in it, the part's tags, the entry, and for a sorted set all of
// that again in its other chain. So each step is a pass over all the lookups.
#include "storage/engine/part_prefetch.h"

#include <cmath>

#include "storage/engine/session_state.h"
#include "storage/types/set.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kMostHeadBytes = 16 * kCacheLine;
constexpr std::size_t kMostOrderedParts = 8;

// A search in one chain.
struct Probe {
  const MemberLookup* lookup;
  const Chain* chain;
  double key;  // a tag or a score
  bool whole;  // all of the part will be searched
  std::size_t block;
  PartPosition at;
};

struct Range {
  const char* first;
  std::size_t size;
};

// The value is not used, so it does not matter that another thread may be storing to it.
__attribute__((no_sanitize("thread"))) void touch(const char* byte) {
  static_cast<void>(*static_cast<const volatile char*>(byte));
}

class Prefetcher {
 public:
  explicit Prefetcher(SessionState& session) : session_(session), engine_(session.engine()) {}
  Prefetcher(const Prefetcher&) = delete;
  ~Prefetcher() {
    for (Shard* shard : std::span(locked_).first(locks_)) shard->lock.unlock();
  }

  void run(std::span<const MemberLookup> lookups) {
    std::array<Directory*, kMostLookups> directories;
    for (std::size_t i = 0; i < lookups.size(); ++i) directories[i] = find_directory(lookups[i]);
    fetch();
    for (std::size_t i = 0; i < lookups.size(); ++i) {
      if (directories[i] != nullptr) start(lookups[i], *directories[i]);
    }
    const std::span<Probe> by_member = std::span(probes_).first(count_);
    find_parts(by_member);
    for (const Probe& probe : by_member) find_entry(probe);
    fetch();
    for (const Probe& probe : by_member) start_in_order(probe);
    find_parts(std::span(probes_).first(count_).subspan(by_member.size()));
  }

 private:
  // Null unless it is a large collection. Then its shard stays locked, since the later passes keep
  // pointers into the directory.
  Directory* find_directory(const MemberLookup& lookup) {
    const Place place = engine_.databases().place(lookup.key.db, lookup.key.hash);
    Shard& shard = place.shard;
    const bool held = shard.lock.held_by(session_.holder());
    if (!held && !shard.lock.try_lock(session_.holder())) return nullptr;
    const Entry entry = *shard.index.seek(place.tag);
    Directory* directory = nullptr;
    if (entry.matches(place.tag) && !entry.has(Entry::kHot)) {
      const SlotRef head{entry.target()};
      if (engine_.map().size_class(engine_.map().class_of(head)).wide()) {
        directory = shard.directory_of(head);
      } else if (const SlotLocation where = engine_.map().locate(head);
                 where.capacity > 3 * kCacheLine) {
        want(bytes_at(where) + 3 * kCacheLine,
             std::min(where.capacity, kMostHeadBytes) - 3 * kCacheLine);
        want(bytes_at(where) + where.capacity - 1, 1);
      }
    }
    if (directory != nullptr) want(directory, 2 * sizeof(Chain));
    if (held) return directory;
    directory != nullptr ? void(locked_[locks_++] = &shard) : shard.lock.unlock();
    return directory;
  }

  void start(const MemberLookup& lookup, Directory& directory) {
    const Chain& ordered = directory.chain(ChainId::Ordered);
    const Chain& hashed = directory.chain(ChainId::Hashed);
    if (lookup.type == Type::List) {
      if (ordered.first()) fetch_front(lookup.at_back ? ordered.last() : ordered.first(), lookup);
    } else if (hashed.entries() != 0) {
      std::uint32_t tag = member_tag(lookup.member, engine_.pool().super().hash_seed);
      if (lookup.type == Type::Set) tag = (tag & ~1U) | (integer_member(lookup.member) ? 1 : 0);
      probes_[count_++] = {&lookup, &hashed, static_cast<double>(tag), false, 0, {}};
    } else {
      std::size_t parts = 0;
      for (PartPosition at = ordered.first(); at && parts++ < kMostOrderedParts;
           at = ordered.next(at))
        fetch_front(at, lookup);
    }
  }

  void find_parts(std::span<Probe> probes) {
    // A fence that no search has read yet sends the probe astray, which does no harm.
    const auto fence = [](PartPosition at) { return at->has_fence ? at->fence : NAN; };
    const auto never = [](PartPosition /*at*/) { return false; };
    for (Probe& probe : probes) {
      probe.block = probe.chain->find_block(probe.key, fence, never);
      want(probe.chain->block(probe.block), sizeof(Block));
    }
    fetch();
    for (const Probe& probe : probes) {
      constexpr std::size_t kEitherSide = 4;
      const PartPosition guess = probe.chain->guess(probe.block, probe.key);
      const std::size_t first = guess.offset - std::min(guess.offset, kEitherSide);
      const std::size_t end = std::min(guess.offset + kEitherSide + 1, guess.block->parts.size());
      want(&guess.block->parts[first], (end - first) * sizeof(PartRef));
    }
    fetch();
    for (Probe& probe : probes) {
      probe.at = probe.chain->find_part(probe.block, probe.key, fence, never);
      fetch_front(probe.at, *probe.lookup, probe.whole);
    }
    fetch();
  }

  void fetch_front(PartPosition at, const MemberLookup& lookup, bool whole = false) {
    const SlotLocation where = engine_.map().locate(at->slot);
    const char* const bytes = bytes_at(where);
    want(bytes, whole ? where.capacity
                      : Part::overhead(at->state.count, lookup.type != Type::List) + kCacheLine);
    const std::size_t cells =
        std::min<std::uint64_t>((at->state.tail + 1) * sizeof(TailCell), where.capacity);
    want(bytes + where.capacity - cells, cells);
    if (lookup.key.writes) want(engine_.base() + raw(where.word), 1);
  }

  // Reading a part is safe only once it has been verified.
  unsigned open_and_find(const Probe& probe, Part& part) {
    if (!probe.at->verified) return Part::kNone;
    const SlotLocation where = engine_.map().locate(probe.at->slot);
    part.open(bytes_at(where), static_cast<std::uint32_t>(where.capacity), probe.at->state);
    return part.find(static_cast<std::uint32_t>(probe.key), 0);
  }

  void find_entry(const Probe& probe) {
    Part part;
    const unsigned ordinal = open_and_find(probe, part);
    std::string_view& entry = entries_[&probe - probes_.data()];
    entry = ordinal != Part::kNone ? part.entry(ordinal).bytes : std::string_view();
    want(entry.data(), std::min<std::size_t>(entry.size(), 4 * kCacheLine));
    if (probe.lookup->added_bytes == 0 || part.room() == 0) return;
    const std::string_view touched = part.bytes_to_insert(probe.lookup->added_bytes);
    want(touched.data(), touched.size());
  }

  void start_in_order(const Probe& probe) {
    const MemberLookup& lookup = *probe.lookup;
    if (!lookup.uses_order) return;
    const Chain& ordered = probe.chain->directory().chain(ChainId::Ordered);
    if (!ordered.first()) return;
    if (const PartEntry found{entries_[&probe - probes_.data()]}; !found.bytes.empty())
      probes_[count_++] = {&lookup, &ordered, found.score(), false, 0, {}};
    if (!std::isnan(lookup.score))
      probes_[count_++] = {&lookup, &ordered, lookup.score, true, 0, {}};
  }

  void want(const void* first, std::size_t size) {
    if (wanted_count_ == wanted_.size()) fetch();
    if (size != 0) wanted_[wanted_count_++] = {static_cast<const char*>(first), size};
  }

  // A prefetch whose address has no translation yet is often dropped, so real loads of both ends go
  // first. They depend on nothing, and so overlap.
  void fetch() {
    const auto wanted = std::span(wanted_).first(std::exchange(wanted_count_, 0));
    for (const Range& range : wanted) {
      touch(range.first);
      touch(range.first + range.size - 1);
    }
    for (const Range& range : wanted) prefetch_lines(range.first, range.size);
  }

  [[nodiscard]] const char* bytes_at(const SlotLocation& where) const {
    return engine_.base() + raw(where.offset);
  }

  SessionState& session_;
  Engine& engine_;
  std::array<Shard*, kMostLookups> locked_;
  std::size_t locks_ = 0;
  std::array<Probe, 3 * kMostLookups> probes_;
  std::size_t count_ = 0;
  std::array<Range, 4 * kMostLookups> wanted_;
  std::size_t wanted_count_ = 0;
  std::array<std::string_view, kMostLookups> entries_;  // that the first probes have found
};

}  // namespace

void prefetch_members(SessionState& session, std::span<const MemberLookup> lookups) {
  if (session.engine().pool().paging().may_miss()) return;  // a load might wait for the disk
  Prefetcher(session).run(lookups.first(std::min(lookups.size(), kMostLookups)));
}

}  // namespace dewar::storage
