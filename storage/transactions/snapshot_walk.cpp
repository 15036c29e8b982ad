#include "storage/transactions/snapshot_walk.h"

#include "storage/types/long_string.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kKeysPerSnapshotStep = 64;
// A value is frozen if it is larger than this many parts. A step stops after about as much.
constexpr std::uint64_t kPartsReadLocked = 16;

// A plain string that lies in several slots.
class SpreadString final : public LongString {
 public:
  using Reader = Visitor<void(std::size_t offset, std::span<char> out)>;

  SpreadString(std::size_t size, Reader reader) : size_(size), reader_(reader) {}

  [[nodiscard]] std::size_t size() const override { return size_; }
  void read(std::size_t offset, std::span<char> out) const override { reader_(offset, out); }
  void write_at(std::size_t /*offset*/, std::string_view /*text*/) override {
    throw std::logic_error("a snapshot's string is read-only");
  }

 private:
  std::size_t size_;
  Reader reader_;
};

}  // namespace

SnapshotWalk::SnapshotWalk(Engine& engine, SnapshotSink& early, OnFlush on_flush)
    : SnapshotMarks(engine.databases()), engine_(engine), early_(early), on_flush_(on_flush) {
  static_cast<void>(engine.allocator().holds().take_loss());
}

void SnapshotWalk::throw_if_failed() const {
  if (const char* const why = failure_) throw SnapshotError(why);
}

void SnapshotWalk::read_before_write(TxnCore& txn, const Place& at) noexcept {
  // A transaction that has failed is going to change nothing, and cannot read a collection.
  if (!is_unread(at) || !txn.usable()) return;
  Marks& marks = *of(at.keyspace);
  const std::uint32_t bucket = marks.bucket_of(at.tag);
  marks.mark(&at.shard - at.keyspace.shards().data(), bucket);
  try {
    for (Entry& entry : at.shard.index.cells_from(marks.first_tag(bucket))) {
      if (entry.empty()) continue;
      if (marks.bucket_of(entry.tag()) != bucket || failure_ != nullptr) break;
      if (entry.has(Entry::kUnverified) && !txn.keys().verify(at.shard, entry)) continue;
      read_key(txn, marks.db(), at, entry, early_);
    }
    if (!txn.ok()) failure_ = "a value is damaged";
  } catch (const std::bad_alloc&) {
    failure_ = "there was no memory for a key that was about to change";
  } catch (const std::exception&) {
    failure_ = "a key that was about to change could not be set aside";
  }
}

bool SnapshotWalk::step(TxnCore& txn, SnapshotSink& sink) {
  txn.enter();
  throw_if_failed();
  if (keyspace_ == all().size()) return false;
  Marks& marks = all()[keyspace_];
  if (marks.keyspace() == nullptr) {
    if (on_flush_ == OnFlush::Fail) throw SnapshotError("a database was flushed meanwhile");
  } else {
    Db db = 0;
    while (&engine_.databases().keyspace(db) != marks.keyspace()) ++db;
    walk_shard(txn, marks, db, sink);
    if (!txn.ok()) throw SnapshotError("a value is damaged");
    if (shard_ < marks.keyspace()->shards().size()) return true;
  }
  ++keyspace_;
  shard_ = 0;
  return true;
}

void SnapshotWalk::walk_shard(TxnCore& txn, Marks& marks, Db db, SnapshotSink& sink) {
  Keyspace& keyspace = engine_.databases().keyspace(db);
  Shard& shard = keyspace.shards()[shard_];
  txn.declare(shard);
  txn.lock();
  const ScopeExit commit_removals([&] { txn.reclaimer().finish(); });
  std::uint32_t& walked = marks.walked(shard_);
  std::uint32_t next = marks.buckets();
  batch_.clear();
  for (const Entry entry : shard.index.cells_from(marks.first_tag(walked))) {
    if (entry.empty()) continue;
    const std::uint32_t bucket = marks.bucket_of(entry.tag());
    if (batch_.size() >= kKeysPerSnapshotStep && bucket != marks.bucket_of(batch_.back().tag())) {
      next = bucket;
      break;
    }
    if (!marks.is_unread(shard_, bucket)) continue;
    const char* const record = txn.keys().record_of(entry);
    for (std::size_t line = 0; line < 3; ++line) prefetch_line(record + line * kCacheLine);
    batch_.push_back(entry);
  }

  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < batch_.size() && txn.ok(); ++i) {
    const Entry seen = batch_[i];
    const std::uint32_t bucket = marks.bucket_of(seen.tag());
    if (bytes > kPartsReadLocked * engine_.parts().part_bytes() &&
        bucket != marks.bucket_of(batch_[i - 1].tag())) {
      next = bucket;
      break;
    }
    if (seen.has(Entry::kUnverified)) {
      Entry& entry = *txn.keys().entry_for(shard, seen.tag(), SlotRef{seen.target()});
      if (!txn.keys().verify(shard, entry)) {
        txn.reclaimer().remove(db, shard, entry, Removal::Damaged);
        continue;
      }
    }
    bytes += read_key(txn, marks.db(), {keyspace, shard, seen.tag(), db}, seen, sink);
  }
  walked = next;
  if (next == marks.buckets()) ++shard_;
}

// Returns about how many bytes it has read.
std::uint64_t SnapshotWalk::read_key(TxnCore& txn, Db then, const Place& at, Entry entry,
                                     SnapshotSink& sink) {
  const Record record(txn.keys().record_of(entry));
  const Word expiry = txn.keys().expiry_word_of(entry);
  SnapshotKey key{then, record.key(), expiry == 0 ? kNoExpiry : expiry_of(expiry)};
  if (record.compact()) {
    key.text = record.compact_value();
    sink.add(key);
    return key.text.size();
  }
  const SlotRef head = engine_.hot().slot_of(entry);
  const std::uint64_t bytes = engine_.footprint(at.shard, head);
  const bool large = bytes > kPartsReadLocked * engine_.parts().part_bytes();
  if (large && (record.plain() || record.parted())) {
    freeze(key, record, txn.field_deadlines(record), at.shard, head);
  } else if (record.plain()) {
    const Body body(engine_.map(), head, record.body_offset(), at.shard.extents_of(head));
    const auto read = [&](std::size_t offset, std::span<char> out) {
      body.read(engine_.base(), offset, out);
    };
    const SpreadString text(record.header().value_bytes, read);
    key.object = &text;
    sink.add(key);
  } else {
    Item item;
    item.type = record.header().type;
    item.db_ = at.db;
    item.key_ = {key.name, engine_.hasher()(key.name)};
    item.slot_ = raw(head);
    item.record_ = record.bytes();
    key.object = &txn.collections().view_as_stored(item);
    const ScopeExit release_view([&] { txn.collections().release(*key.object); });
    sink.add(key);
  }
  return bytes;
}

void SnapshotWalk::freeze(const SnapshotKey& key, const Record& record, FieldDeadlines deadlines,
                          const Shard& shard, SlotRef head) {
  Frozen value{key.db, std::string(key.name), key.expiry, record.header().type, deadlines};
  if (Directory* const original = shard.directory_of(head)) {
    value.directory = std::make_unique<Directory>();
    value.directory->bytes = original->bytes;
    original->for_each_part([&](PartPosition part) {
      PartRef copy = *part;
      copy.frozen = true;
      value.directory->chain(part.block->chain->id()).push_back(copy);
      value.held.push_back(copy.slot);
    });
  } else {
    value.extents = *shard.extents_of(head);
    value.body_offset = record.body_offset();
    value.size = record.header().value_bytes;
    value.held.push_back(head);
    for (const Extent& extent : value.extents) value.held.push_back(extent.slot);
  }
  const std::lock_guard guard(frozen_mutex_);
  engine_.allocator().holds().hold(frozen_.emplace_back(std::move(value)).held);
}

bool SnapshotWalk::read_frozen(TxnCore& txn, SnapshotSink& sink) {
  std::unique_lock guard(frozen_mutex_);
  throw_if_failed();
  if (frozen_.empty()) return false;
  Frozen& value = frozen_.front();
  guard.unlock();

  SnapshotKey key{value.db, value.name, value.expiry};
  if (value.directory) {
    txn.begin_reading_frozen();
    key.object = &txn.collections().view_frozen(value.type, *value.directory, value.deadlines);
    sink.add(key);
    if (!txn.ok()) throw SnapshotError("a value is damaged");
  } else {
    // A flush frees a string's slots even though they are held, so each read excludes flushes.
    const auto read = [&](std::size_t offset, std::span<char> out) {
      txn.session().lock_shared();
      const ScopeExit unlock([&] { txn.session().unlock(); });
      if (engine_.allocator().holds().take_loss())
        throw SnapshotError("a database was flushed meanwhile");
      const Body body(engine_.map(), value.held[0], value.body_offset, &value.extents);
      body.read_ahead(engine_.pool().medium(), offset, out.size());
      body.read(engine_.base(), offset, out);
    };
    const SpreadString text(value.size, read);
    key.object = &text;
    sink.add(key);
  }
  release(txn.session(), value);
  guard.lock();
  const Frozen done = std::move(value);
  frozen_.pop_front();
  guard.unlock();
  return true;
}

// It lets the store go now and then, since a value may have a million slots.
void SnapshotWalk::release(SessionState& session, const Frozen& value) noexcept {
  constexpr std::size_t kSlotsAtOnce = 1024;
  for (std::span<const SlotRef> rest = value.held; !rest.empty();) {
    const std::span<const SlotRef> some = rest.first(std::min(rest.size(), kSlotsAtOnce));
    rest = rest.subspan(some.size());
    session.lock_shared();
    engine_.allocator().holds().release(some, [&](SlotRef slot) {
      engine_.allocator().give(session.slot_cache(), session.persister(), slot);
    });
  }
}

void SnapshotWalk::abandon(SessionState& session) noexcept {
  for (const Frozen& value : frozen_) release(session, value);
  frozen_.clear();
}

}  // namespace dewar::storage
