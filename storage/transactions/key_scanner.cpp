#include "storage/transactions/key_scanner.h"

#include <set>

#include "storage/eviction/reclaimer.h"

namespace dewar::storage {
namespace {

Keyspace& enter_keyspace(TxnCore& txn, Db db) {
  txn.enter_to_scan();
  return txn.engine().databases().keyspace(db);
}

}  // namespace

// Locks one shard, and commits the removals made in it before unlocking. It does nothing if the
// session holds the store lock exclusively.
class KeyScanner::ShardLock {
 public:
  ShardLock(KeyScanner& scanner, Shard& shard)
      : txn_(scanner.txn_), shard_(txn_.session().exclusive() ? nullptr : &shard) {
    if (shard_ != nullptr) shard_->lock.lock(txn_.session().holder());
  }
  ShardLock(const ShardLock&) = delete;
  ~ShardLock() {
    if (shard_ == nullptr) return;
    txn_.reclaimer().finish();
    shard_->index.shrink_if_sparse(txn_.engine().databases().arena());
    shard_->lock.unlock();
  }

 private:
  TxnCore& txn_;
  Shard* shard_;
};

KeyScanner::KeyScanner(TxnCore& txn, Db db)
    : txn_(txn), session_(txn.session()), db_(db), keyspace_(enter_keyspace(txn, db)) {}

std::uint64_t KeyScanner::size() const {
  return session_.exclusive() ? keyspace_.size() : keyspace_.committed_size();
}

// True also if the key has to be passed over, because it is not in memory.
bool KeyScanner::remove_if_dead(Shard& shard, Entry& entry) {
  if (!txn_.keys().is_ready(shard, entry)) [[unlikely]] {
    if (session_.pages().missed()) txn_.fail(Status::NotInMemory);
    return true;
  }
  if (session_.exclusive()) return txn_.remove_if_dead({keyspace_, shard, entry.tag(), db_}, entry);
  const std::optional<Removal> why = txn_.keys().reason_to_remove(shard, entry);
  if (why) txn_.reclaimer().remove(db_, shard, entry, *why);
  return why.has_value();
}

// A cursor is a shard's number and a tag. Keys that share a tag are visited in the same call.
std::uint64_t KeyScanner::scan(std::uint64_t cursor, std::size_t count,
                               Visitor<void(std::string_view, Type)> visit) {
  if (!keyspace_.used) return 0;
  std::vector<Entry> batch;
  auto tag = static_cast<Tag>(cursor & low_bits(kTagBits));
  count = std::max<std::size_t>(count, 1);
  for (std::uint64_t number = cursor >> kTagBits; number < keyspace_.shards().size();
       ++number, tag = 0) {
    Shard& shard = keyspace_.shards()[number];
    // Even a shard that looks empty is locked: a transaction may be about to put its key back.
    const ShardLock lock(*this, shard);
    std::optional<Tag> next;
    batch.clear();
    for (const Entry entry : shard.index.cells_from(tag)) {
      if (entry.empty()) continue;
      if (batch.size() >= count && (batch.empty() || entry.tag() != batch.back().tag())) {
        next = entry.tag();
        break;
      }
      prefetch_line(txn_.keys().record_of(entry));
      batch.push_back(entry);
    }
    for (const Entry seen : batch) {
      Entry& entry = *txn_.keys().entry_for(shard, seen.tag(), txn_.engine().hot().slot_of(seen));
      if (remove_if_dead(shard, entry) || txn_.keys().is_hidden(entry)) continue;
      const Record record(txn_.keys().record_of(entry));
      visit(record.key(), record.header().type);
    }
    if (next) return number << kTagBits | *next;
    count -= std::min(count, batch.size());
  }
  return 0;
}

// Picks a shard with a probability in proportion to its number of keys. Null if the sizes changed
// while they were being read.
Shard* KeyScanner::random_shard() const {
  std::uint64_t rank = session_.random().below(std::max<std::uint64_t>(keyspace_.size(), 1));
  for (Shard& shard : keyspace_.shards()) {
    const std::uint32_t keys = shard.index.size();
    if (rank < keys) return &shard;
    rank -= keys;
  }
  return nullptr;
}

// A try that misses a page leaves the generator as it was, so that the next picks the same key.
std::optional<std::string> KeyScanner::random_key() {
  const ScopeExit repeat([this, before = session_.random()] {
    if (session_.pages().missed()) session_.random() = before;
  });
  // On a replica every key may be hidden. As in Redis, one of those is then returned.
  unsigned hidden_left = 100;
  for (Backoff backoff; size() > 0 && txn_.ok();) {
    Shard* shard = random_shard();
    if (shard == nullptr) {
      backoff.wait();  // another thread's transaction has removed them, and has yet to commit
      continue;
    }
    const ShardLock lock(*this, *shard);
    if (shard->index.size() == 0) continue;
    const std::span<Entry> cells = shard->index.cells();
    Entry* entry = nullptr;
    do {
      entry = &cells[session_.random().below(cells.size())];
    } while (entry->empty());
    if (!remove_if_dead(*shard, *entry) && (!txn_.keys().is_hidden(*entry) || --hidden_left == 0))
      return std::string(Record(txn_.keys().record_of(*entry)).key());
  }
  return std::nullopt;
}

// A shard lists its values that take several slots, so these are found however rare they are. Of
// the others, which are all small, a few will do.
void KeyScanner::sample_heads(const Shard& shard, std::size_t looks,
                              Visitor<void(SlotRef)> visit) const {
  const auto sample = [&](const auto& heads) {
    if (heads.size() <= looks) {
      for (const auto& head : heads) visit(head.first);
      return;
    }
    const std::size_t first = session_.random().below(heads.bucket_count());
    for (std::size_t i = first; i < first + looks; ++i) {
      const std::size_t bucket = i % heads.bucket_count();
      for (auto head = heads.begin(bucket); head != heads.end(bucket); ++head) visit(head->first);
    }
  };
  if (shard.large) {
    sample(shard.large->extents);
    sample(shard.large->directories);
  }
  const std::span<Entry> cells = shard.index.cells();
  const std::size_t width = std::min(cells.size(), looks);
  for (const Entry entry :
       cells.subspan(session_.random().below(cells.size() - width + 1), width)) {
    if (!entry.empty()) visit(txn_.engine().hot().slot_of(entry));
  }
}

// Sizes are known in DRAM, so only the winners' records are read.
void KeyScanner::add_largest(std::vector<SizedKey>& keys, std::size_t count, std::size_t looks) {
  struct Candidate {
    std::uint64_t bytes;
    SlotRef head;
    Shard* shard;
    bool operator<(const Candidate& other) const {
      return bytes != other.bytes ? bytes > other.bytes : raw(head) < raw(other.head);
    }
  };
  Engine& engine = txn_.engine();
  const std::size_t kept = count + 8;  // since some may turn out to be gone
  std::set<Candidate> largest;
  for (Shard& shard : keyspace_.shards()) {
    if (shard.index.size() == 0) continue;
    const ShardLock lock(*this, shard);
    sample_heads(shard, looks, [&](SlotRef head) {
      const std::uint64_t bytes = engine.footprint(shard, head) + sizeof(Word);
      if (largest.size() == kept && bytes <= largest.rbegin()->bytes) return;
      largest.insert({bytes, head, &shard});
      if (largest.size() > kept) largest.erase(std::prev(largest.end()));
    });
  }
  for (const Candidate& candidate : largest) {
    if (count == 0) return;
    Shard& shard = *candidate.shard;
    const ShardLock lock(*this, shard);
    // If the slot has been reused meanwhile, the shard has no entry for it, or has one for the key
    // that is there now.
    const CommitWord word(session_.commit().load(engine.map().word_offset(candidate.head)));
    Entry* entry = txn_.keys().entry_for(shard, keyspace_.tag(word.hash()), candidate.head);
    if (entry == nullptr || remove_if_dead(shard, *entry)) continue;
    --count;
    keys.push_back({db_, std::string(Record(txn_.keys().record_of(*entry)).key()),
                    engine.footprint(shard, candidate.head) + sizeof(Word)});
  }
}

}  // namespace dewar::storage
