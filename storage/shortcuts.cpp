// GET and SET without a transaction. Each decides under the key's lock, before it changes anything,
// whether the case is simple enough. So nothing is ever undone, and no room is made.
#include "storage/engine/prefetch.h"
#include "storage/loan.h"
#include "storage/session_parts.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kLongValueBytes = 3 * kCacheLine;
constexpr std::uint64_t kMostBytesAhead = 8192;
// Less is quicker to copy than to send apart from the rest of its reply.
constexpr std::uint64_t kLeastLentBytes = std::uint64_t{128} << 10;

struct Match {
  bool simple = true;
  Entry* entry = nullptr;  // null for a miss
  const char* record = nullptr;
  Word expiry = 0;
  bool spread = false;  // it is simple but for that
};

// No word is pending, so the expiry can be read where it lies.
template <bool kReadsValue>
[[gnu::always_inline]] inline Match look_for(SessionState& session, const Place& at,
                                             std::string_view key) {
  Engine& engine = session.engine();
  for (Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag); ++entry) {
    if (entry->has(Entry::kUnverified)) return {false};
    if (session.pages().active() && (!kReadsValue || !entry->has(Entry::kHot)) &&
        !session.slot_ready(engine.hot().slot_of(*entry), !kReadsValue)) [[unlikely]] {
      return {false};
    }
    const char* bytes = nullptr;
    if (entry->has(Entry::kHot)) {
      bytes = engine.hot().record(*entry);
    } else {
      const SlotLocation location = engine.map().locate(SlotRef{entry->target()});
      bytes = engine.base() + raw(location.offset);
      // Prefetching a long value along with its header is faster than missing on it during the
      // copy.
      if (kReadsValue && location.capacity > kLongValueBytes) {
        for (std::uint64_t i = 0; i < std::min(location.capacity, kMostBytesAhead); i += kCacheLine)
          prefetch_line(bytes + i);
      }
    }
    const Record record(bytes);
    if (record.key() != key) continue;
    const Word expiry = load_word(record.bytes());
    const bool alive = expiry == 0 || expiry_of(expiry) >= engine.clock().now();
    return {alive && record.compact(), entry, record.bytes(), expiry,
            alive && record.header().flags == RecordHeader::kSpread};
  }
  return {};
}

// The lines that hold only the value go first. While they are on their way to the medium, there is
// time for the checksum, and to load the old record if no batch has prefetched it.
void fill_long(SessionState& session, SlotLocation location, Db db, const Key& key,
               std::string_view value, Millis expiry) {
  prefetch_before_write(session, {key.hash, db, true}, location);
  const std::uint64_t prefix = kPlainKeyOffset + key.name.size();
  const std::uint64_t front = std::min(round_up(prefix, kCacheLine), location.capacity);
  const std::string_view first = value.substr(0, front - prefix);
  session.persister().fill(location.offset + front, location.capacity - front,
                           value.substr(first.size()));
  prefetch_record(session, {key.hash, db, true});
  location.capacity = front;
  write_head<kPlainKeyOffset>(session.persister(), location, string_header(key, value, 0), key.name,
                              expiry, first);
}

// Readies the session's commit for a SET that replicas are to be told of. False if there is no
// memory for that.
bool describe_put(Commit& commit, Db db, const Key& key, std::string_view value, Millis expiry) {
  const bool described = best_effort([&] {
    commit.reserve(3);
    commit.reserve_lane_words(3);
    BacklogText& text = commit.text();
    text.begin(db, expiry == kNoExpiry ? 3 : 5);
    for (const std::string_view word : {std::string_view("SET"), key.name, value}) text.word(word);
    if (expiry == kNoExpiry) return;
    text.word("PXAT");
    text.word(std::to_string(expiry));
  });
  if (!described) commit.text().roll_back();
  return described;
}

// The record's words and the backlog's end go through a lane, which always has room for them.
void commit_described_put(SessionState& session, SlotRef head, WordChange word, Millis expiry,
                          SlotRef old) {
  Commit& commit = session.commit();
  commit.include_text();
  commit.set(word.at, word.word);
  commit.note_deadline(head, expiry);
  if (old != SlotRef::None) commit.retire(old, nullptr);
  session.finish_txn();
}

}  // namespace

bool Session::try_get(Db db, const Key& key, TextVisitor found) {
  SessionState& session = parts_->state;
  Engine& engine = session.engine();
  if (session.exclusive()) return false;  // it has a batch of writes to commit
  session.lock_shared();
  const Place at = engine.databases().place(db, key.hash);
  at.shard.lock.lock(session.holder());
  const std::lock_guard guard(at.shard.lock, std::adopt_lock);
  const Match seen = look_for<true>(session, at, key.name);
  if (!seen.simple) return false;
  if (seen.entry == nullptr) {
    session.counters().misses += 1;
    return true;
  }
  const Record record(seen.record);
  found(record.compact_value());
  parts_->keys.count_read(at, key.hash, *seen.entry, record, seen.expiry);
  seen.entry->touch();
  return true;
}

bool Session::try_get_pieces(Db db, const Key& key, Visitor<void(std::size_t, std::size_t)> found,
                             TextVisitor piece, Visitor<void(Loan&)> lent) {
  SessionState& session = parts_->state;
  Engine& engine = session.engine();
  if (session.exclusive() || engine.pool().paging().may_miss()) return false;
  session.lock_shared();
  const Place at = engine.databases().place(db, key.hash);
  at.shard.lock.lock(session.holder());
  const std::lock_guard guard(at.shard.lock, std::adopt_lock);
  const Match seen = look_for<false>(session, at, key.name);
  if (!seen.spread) return false;
  const Record record(seen.record);
  const SlotRef head{seen.entry->target()};
  const SlotMap& map = engine.map();
  const Extents& extents = *at.shard.extents_of(head);
  const std::uint64_t size = record.header().value_bytes;
  const std::uint64_t in_head = map.capacity(head) - record.body_offset();

  // A value's runs come straight after its head. Unlike its other slots, they are never moved.
  Loan loan(engine.allocator());
  for (const Extent& extent : extents) {
    const std::uint64_t left = size - in_head - loan.size_;
    if (size < kLeastLentBytes || left == 0 || map.class_of(extent.slot) != kRunClass) break;
    reserve_more(loan.runs_);
    if (!engine.allocator().lend_run(extent.slot)) break;
    const std::uint64_t bytes = std::min(left, map.capacity(extent.slot));
    loan.runs_.push_back({raw(extent.slot), {engine.base() + raw(map.offset(extent.slot)), bytes}});
    loan.size_ += bytes;
  }
  std::reverse(loan.runs_.begin(), loan.runs_.end());

  const Body body(map, head, record.body_offset(), &extents);
  const auto give = [&](Offset from, std::uint64_t bytes) {
    piece({engine.base() + raw(from), bytes});
  };
  const std::uint64_t after_loan = in_head + loan.size();
  found(size, size - loan.size());
  body.for_each(0, in_head, give);
  if (!loan.empty()) lent(loan);
  body.for_each(after_loan, size - after_loan, give);
  parts_->keys.count_read(at, key.hash, *seen.entry, record, seen.expiry);
  seen.entry->touch();
  return true;
}

bool Session::try_put(Db db, const Key& key, std::string_view value, Millis expiry,
                      Visitor<void(bool created)> before_unlock) {
  SessionState& session = parts_->state;
  Engine& engine = session.engine();
  const std::uint64_t bytes = kPlainKeyOffset + key.name.size() + value.size();
  if (engine.commits_in_groups() || bytes > engine.map().piece_bytes() ||
      key.name.size() > engine.max_key_bytes() || engine.databases().full()) {
    return false;
  }
  session.lock_shared();
  const BacklogRing& backlog = engine.backlog();
  if (backlog.follows() && !session.applies_primary()) return false;
  const Place at = engine.databases().place(db, key.hash);
  const SlotRef head =
      engine.allocator().take(session.slot_cache(), session.persister(), at.keyspace.heap,
                              engine.map().class_for(bytes), Reserve::Keep);
  if (head == SlotRef::None) return false;
  const SlotLocation location = engine.map().locate(head);
  if (location.capacity < kUncachedFillBytes) {
    write_head<kPlainKeyOffset>(session.persister(), location, string_header(key, value, 0),
                                key.name, expiry, value);
  } else {
    fill_long(session, location, db, key, value, expiry);
  }

  at.shard.lock.lock(session.holder());
  const std::lock_guard guard(at.shard.lock, std::adopt_lock);
  const bool described = backlog.records();
  const auto decline = [&] {
    if (described) session.commit().text().roll_back();
    engine.allocator().give(session.slot_cache(), session.persister(), head);
    return false;
  };
  const Match seen = look_for<false>(session, at, key.name);
  if (!seen.simple || (engine.snapshot() != nullptr && engine.snapshot()->is_unread(at)) ||
      (described && !describe_put(session.commit(), db, key, value, expiry))) {
    return decline();
  }
  SlotRef old = SlotRef::None;
  if (seen.entry != nullptr) {
    old = engine.hot().slot_of(*seen.entry);
    parts_->keys.repoint(at.shard, *seen.entry, head);
  } else {
    try {
      parts_->keys.add_key(at, head, parts_->reclaimer.admit(at, key.hash));
    } catch (const std::bad_alloc&) {
      return decline();
    }
  }
  if (const int expiring = (expiry != kNoExpiry) - (seen.expiry != 0); expiring != 0)
    at.shard.expiring += expiring;
  const Word word = CommitWord::head(location.word, key.hash, expiry);
  if (described) [[unlikely]] {
    commit_described_put(session, head, {location.word, word}, expiry, old);
  } else {
    session.commit().persist_one(at.keyspace.heap, head, location.word, word, expiry, old);
  }
  if (old == SlotRef::None) at.keyspace.count_committed(session.id(), 1);
  before_unlock(old == SlotRef::None);
  return true;
}

}  // namespace dewar::storage
