#include "storage/engine/backlog_ring.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kDatabaseWordAt = 8;
constexpr std::uint64_t kRestartWordAt = 16;
constexpr std::uint64_t kChecksumsAt = 64;
constexpr std::uint64_t kLargestBlockBytes = 4096;
// The start moves on this far at a time, so that writers seldom look at the readers.
constexpr std::uint64_t kLargestStepBytes = std::uint64_t{256} << 10;

void store_marked(Persister& out, Offset at, Word value) {
  out.store(at, seal_marked(value, raw(at)));
}

}  // namespace

WordChange BacklogRing::database_change(Db db) const {
  const Offset at = chunks_[0] + kDatabaseWordAt;
  return {at, seal_marked(db, raw(at))};
}

void BacklogRing::set_follows(bool follows) noexcept {
  follows_ = follows;
  records_ = !follows && exists();
  forget_database();
}

void BacklogRing::forget_database() noexcept {
  const std::lock_guard guard(lock_);
  selected_ = kAnyDb;
}

std::vector<Offset> BacklogRing::chunks_of(const Extents& runs) const {
  std::vector<Offset> chunks;
  const Geometry& geometry = map_.geometry();
  for (const Extent& run : runs) {
    const ChunkId first = geometry.chunk_of(run.slot);
    if (map_.class_of(first) != kRunClass) return {};
    for (ChunkId i = 0; i < map_.run_chunks(first); ++i)
      chunks.push_back(geometry.chunk(first + i));
  }
  return chunks;
}

void BacklogRing::format(Persister& out, Offset first_chunk, std::uint64_t end, Db db) {
  store_marked(out, first_chunk, end);
  store_marked(out, first_chunk + kDatabaseWordAt, db);
  store_marked(out, first_chunk + kRestartWordAt, end);
}

bool BacklogRing::adopt(std::vector<Offset> chunks, std::uint64_t salt) noexcept {
  if (chunks.empty()) return false;
  const auto read = [this](Offset at) {
    return unseal_marked(load_word(base_ + raw(at)), raw(at));
  };
  const std::optional<Word> end = read(chunks[0]);
  const std::optional<Word> db = read(chunks[0] + kDatabaseWordAt);
  const std::optional<Word> restart = read(chunks[0] + kRestartWordAt);
  if (!end || !restart || !db || *db >= kDatabases) return false;

  drop();
  const std::lock_guard guard(lock_);
  const std::uint64_t chunk_bytes = map_.geometry().chunk_bytes();
  const std::uint64_t bytes = chunks.size() * chunk_bytes;
  chunks_ = std::move(chunks);
  chunk_shift_ = std::countr_zero(chunk_bytes);
  block_bytes_ = std::min(kLargestBlockBytes, chunk_bytes / 8);
  first_block_ = round_up(kChecksumsAt + bytes / block_bytes_ * sizeof(Word), block_bytes_);
  capacity_ = bytes - first_block_;
  salt_ = salt;
  relayed_db_ = static_cast<Db>(*db);
  restart_at(*end);
  const std::uint64_t past_last_block = block_start(*end) + block_bytes_;
  start_ =
      std::max(std::min(*restart, *end), past_last_block - std::min(past_last_block, capacity()));
  unverified_end_ = block_start(*end);
  end_.store(*end, std::memory_order_release);
  chunk_count_ = static_cast<ChunkId>(chunks_.size());
  records_ = !follows_;
  return true;
}

void BacklogRing::drop() noexcept {
  const std::lock_guard guard(lock_);
  if (exists()) hand_over_until(end());
  start_ = end();
  selected_ = kAnyDb;
  records_ = false;
  chunk_count_ = 0;
  capacity_ = 0;
}

void BacklogRing::restart_at(std::uint64_t offset) noexcept {
  start_ = written_ = offset;
  write_at_ = offset % capacity();
}

std::string_view BacklogRing::stretch(std::uint64_t from, std::uint64_t to) const {
  const std::uint64_t position = first_block_ + from % capacity();
  const std::uint64_t left_in_chunk =
      low_bits(chunk_shift_) + 1 - (position & low_bits(chunk_shift_));
  return {base_ + raw(locate(position)), std::min(to - from, left_in_chunk)};
}

Offset BacklogRing::checksum_word(std::uint64_t block) const {
  return locate(kChecksumsAt + block % capacity() / block_bytes_ * sizeof(Word));
}

Word BacklogRing::checksum(std::uint64_t block) const {
  return mix(xxh3(stretch(block, block + block_bytes_)) + mix(salt_ + block));
}

void BacklogRing::append(Persister& out, const BacklogText::Finished& text,
                         Visitor<void(Word)> persist) noexcept {
  const std::lock_guard guard(lock_);
  std::optional<SelectCommand> select;
  if (!follows_ && text.first_db != kAnyDb && text.first_db != selected_)
    select.emplace(text.first_db);
  const std::string_view prefix = select ? select->bytes() : std::string_view();
  const std::uint64_t new_end = written_ + prefix.size() + text.bytes.size();
  // A longer text could overwrite the last block, which has no checksum to show it. It goes
  // straight to the readers, and the ring starts again after it.
  const bool fits = new_end - written_ <= capacity() / 2;
  if (fits) {
    if (new_end > block_start(start_) + capacity()) make_way(new_end);
    write(out, prefix);
    write(out, text.bytes);
  } else {
    // If the commit does not follow, this only makes the ring offer less after a restart.
    store_marked(out, chunks_[0] + kRestartWordAt, new_end);
  }
  persist(seal_marked(new_end, raw(end_word())));
  if (out.failed()) return;
  if (!fits) {
    hand_over_until(written_);
    for (BacklogReader* reader : readers_) {
      const std::lock_guard reading(reader->mutex);
      reader->keep(prefix);
      reader->keep(text.bytes);
      reader->next = new_end;
    }
    restart_at(new_end);
  }
  if (text.last_db != kAnyDb) selected_ = text.last_db;
  if (follows_) relayed_db_ = text.last_db;
  end_.store(new_end, std::memory_order_release);
  if (any_asleep_) wake_readers();
}

void BacklogRing::make_way(std::uint64_t new_end) noexcept {
  const std::uint64_t step = std::clamp(capacity() / 8, block_bytes_, kLargestStepBytes);
  const std::uint64_t start = block_start(new_end + step) - capacity();
  hand_over_until(start);
  start_ = start;
}

void BacklogRing::hand_over_until(std::uint64_t offset) noexcept {
  for (BacklogReader* reader : readers_) {
    if (reader->next >= offset) continue;
    const std::lock_guard reading(reader->mutex);
    while (reader->next < offset) {
      const std::string_view bytes = stretch(reader->next, offset);
      reader->keep(bytes);
      reader->next += bytes.size();
    }
  }
}

void BacklogRing::write(Persister& out, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, block_start(written_) + block_bytes_ - written_);
    out.write(locate(first_block_ + write_at_), piece);
    bytes.remove_prefix(piece.size());
    written_ += piece.size();
    write_at_ += piece.size();
    if (written_ != block_start(written_)) continue;
    if (write_at_ == capacity()) write_at_ = 0;
    out.store(checksum_word(written_ - block_bytes_), checksum(written_ - block_bytes_));
    if (written_ % kLargestStepBytes == 0) read_ahead(written_ + kLargestStepBytes);
  }
}

// On a disk, the ring's pages may have left memory since its last lap.
void BacklogRing::read_ahead(std::uint64_t from) const noexcept {
  for (const std::uint64_t to = from + kLargestStepBytes; from < to;) {
    const std::size_t size = stretch(from, to).size();
    medium_.read_ahead(locate(first_block_ + from % capacity()), size);
    from += size;
  }
}

void BacklogRing::wake_readers() noexcept {
  any_asleep_ = false;
  for (BacklogReader* reader : readers_) {
    if (std::exchange(reader->asleep_, false)) reader->wake();
  }
}

// Going backwards leaves the verified blocks in one piece. Each is read under the lock, because
// writers are overwriting the oldest.
bool BacklogRing::verify_from(std::uint64_t offset) {
  while (unverified_end_ > block_start(offset)) {
    const std::uint64_t block = unverified_end_ - block_bytes_;
    const std::lock_guard guard(lock_);
    if (offset < start_) return false;
    if (load_word(base_ + raw(checksum_word(block))) != checksum(block)) return false;
    unverified_end_ = block;
  }
  return true;
}

bool BacklogRing::attach(BacklogReader& reader, std::uint64_t offset) {
  if (!exists() || offset < start_ || offset > end() || !verify_from(offset)) return false;
  const std::lock_guard guard(lock_);
  if (offset < start_) return false;
  readers_.push_back(&reader);
  reader.next = offset;
  reader.asleep_ = false;
  return true;
}

void BacklogRing::detach(BacklogReader& reader) noexcept {
  const std::lock_guard guard(lock_);
  std::erase(readers_, &reader);
}

std::string_view BacklogRing::peek(const BacklogReader& reader) const {
  const std::uint64_t last = end();
  return reader.next < last ? stretch(reader.next, last) : std::string_view();
}

bool BacklogRing::sleep(BacklogReader& reader) {
  const std::lock_guard guard(lock_);
  if (reader.next < end()) return false;
  return reader.asleep_ = any_asleep_ = true;
}

}  // namespace dewar::storage
