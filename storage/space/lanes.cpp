#include "storage/space/lanes.h"

#include "storage/base/hashing.h"

namespace dewar::storage {
namespace {

std::size_t words_in_lane(const Geometry& geometry) {
  return (geometry.lane_bytes() - sizeof(LaneHeader)) / sizeof(Word);
}
std::size_t words_in_chunk(const Geometry& geometry) {
  return geometry.chunk_bytes() / sizeof(Word) - 1;
}

Word lane_commit_word(Offset lane, std::span<const Word> words) {
  return seal_marked(xxh3({reinterpret_cast<const char*>(words.data()), words.size_bytes()}),
                     raw(lane));
}

std::optional<ChunkId> chunk_containing(const Geometry& geometry, Word offset) {
  if (offset < raw(geometry.chunk(0)) || offset >= raw(geometry.chunk(geometry.chunks())))
    return std::nullopt;
  return static_cast<ChunkId>((offset - raw(geometry.chunk(0))) / geometry.chunk_bytes());
}

}  // namespace

std::size_t Lanes::overflow_chunks(std::size_t changes, std::size_t zeros) const {
  const std::size_t words = 2 * changes - zeros;
  if (words <= words_in_lane(geometry_)) return 0;
  return (words - words_in_lane(geometry_) + words_in_chunk(geometry_) - 1) /
         words_in_chunk(geometry_);
}

std::uint32_t Lanes::acquire(unsigned session_id) {
  for (Backoff backoff;; backoff.wait()) {
    for (std::uint32_t step = 0; step < geometry_.lanes(); ++step) {
      const std::uint32_t lane = (session_id + step) % geometry_.lanes();
      if (locks_[lane].lock.try_lock()) return lane;
    }
  }
}

Word Lanes::write(Persister& out, std::uint32_t lane, std::span<const WordChange> changes,
                  std::span<const ChunkId> overflow, std::vector<Word>& scratch) const {
  scratch.clear();
  for (const WordChange& change : changes) {
    scratch.push_back(raw(change.at) + (change.word == 0 ? 1 : 0));
    if (change.word != 0) scratch.push_back(change.word);
  }
  const Offset header = geometry_.lane(lane);
  out.store(header + offsetof(LaneHeader, length), scratch.size());
  Offset link = header + offsetof(LaneHeader, next);
  std::size_t room = words_in_lane(geometry_);
  for (std::span<const Word> rest = scratch;; room = words_in_chunk(geometry_)) {
    const std::size_t count = std::min(room, rest.size());
    out.write(link + sizeof(Word), rest.data(), count * sizeof(Word));
    rest = rest.subspan(count);
    if (rest.empty()) break;
    const Offset next = geometry_.chunk(overflow.front());
    overflow = overflow.subspan(1);
    out.store(link, raw(next));
    link = next;
  }
  return lane_commit_word(header, scratch);
}

std::optional<std::vector<WordChange>> read_lane(const char* base, const Geometry& geometry,
                                                 const std::vector<bool>& quarantined,
                                                 std::uint32_t lane) {
  const Offset at = geometry.lane(lane);
  LaneHeader header{};
  std::memcpy(&header, base + raw(at), sizeof header);
  if (!unseal_marked(header.commit, raw(at)) ||
      header.length > words_in_lane(geometry) + words_in_chunk(geometry) * geometry.chunks()) {
    return std::nullopt;
  }
  std::vector<Word> words;
  const auto* link = reinterpret_cast<const Word*>(base + raw(at) + offsetof(LaneHeader, next));
  for (std::size_t room = words_in_lane(geometry);; room = words_in_chunk(geometry)) {
    words.insert(words.end(), link + 1,
                 link + 1 + std::min<Word>(room, header.length - words.size()));
    if (words.size() == header.length) break;
    const std::optional<ChunkId> next = chunk_containing(geometry, *link);
    if (!next || quarantined[*next] || raw(geometry.chunk(*next)) != *link) return std::nullopt;
    link = reinterpret_cast<const Word*>(base + *link);
  }
  if (lane_commit_word(at, words) != header.commit) return std::nullopt;

  std::vector<WordChange> changes;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool zero = (words[i] & 1) != 0;
    const Word offset = words[i] - (zero ? 1 : 0);
    const std::optional<ChunkId> chunk = chunk_containing(geometry, offset);
    if (offset % sizeof(Word) != 0 || (!chunk && !is_database_word(Offset{offset})) ||
        (!zero && ++i == words.size()))
      return std::nullopt;
    if (!chunk || !quarantined[*chunk]) changes.push_back({Offset{offset}, zero ? 0 : words[i]});
  }
  return changes;
}

}  // namespace dewar::storage
