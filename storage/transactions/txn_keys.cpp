// Finding, replacing and removing keys and databases, each with its undo step.
#include "storage/transactions/txn_core.h"

namespace dewar::storage {

void TxnCore::note_expired(const Place& at, Entry entry) {
  expired_.push_back({KeyRef(at.keyspace.hash_of(at.shard, entry.tag()), at.keyspace.heap.number),
                      engine_.hot().slot_of(entry)});
}

bool TxnCore::remove_if_dead(const Place& at, Entry& entry) {
  const std::optional<Removal> why = keys_.reason_to_remove(at.shard, entry);
  if (!why) return false;
  if (why == Removal::Expired) note_expired(at, entry);
  // Its word is zeroed before anyone is told, so a clock that steps back cannot revive it.
  const std::optional<std::string_view> key =
      entry.has(Entry::kHot)
          ? Record(keys_.record_of(entry)).key()
          : unverified_key(engine_.base(), engine_.map(), SlotRef{entry.target()});
  if (engine_.backlog().records() && why == Removal::Expired)
    keys_.describe_removal(session_.commit().text(), at.db, entry);
  remove(at, entry);
  keys_.report(at.db, key, *why, IndexOps::Finality::InTxn);
  expired_keys_ += why == Removal::Expired ? 1 : 0;
  return true;
}

bool TxnCore::remove_if_unreadable(const Place& at, Entry& entry) {
  const SlotRef head{entry.target()};
  // Without its word, which is in another page, the key cannot be removed.
  if (!session_.word_ready(head) || session_.pages().missed()) {
    fail(session_.pages().missed() ? Status::NotInMemory : Status::Damaged);
    return false;
  }
  keys_.report_bad_record(head);
  remove(at, entry);
  return true;
}

Entry* TxnCore::locate(Db db, const Key& key, const Place& at) {
  for (Entry* entry = at.shard.index.seek(at.tag); entry->matches(at.tag);) {
    if (!keys_.is_ready(at.shard, *entry)) [[unlikely]] {
      if (!remove_if_unreadable(at, *entry)) return nullptr;
      keys_.report(db, key.name, Removal::Damaged, IndexOps::Finality::InTxn);
      entry = at.shard.index.seek(at.tag);
      continue;
    }
    const bool unverified = entry->has(Entry::kUnverified);
    const bool found =
        (unverified ? unverified_key(engine_.base(), engine_.map(), SlotRef{entry->target()})
                    : Record(keys_.record_of(*entry)).key()) == key.name;
    if (found) return remove_if_dead(at, *entry) ? nullptr : entry;
    // A record whose key is damaged looks like another key's.
    if (unverified && !keys_.verify(at.shard, *entry)) {
      remove(at, *entry);
      keys_.report(db, key.name, Removal::Damaged, IndexOps::Finality::InTxn);
      entry = at.shard.index.seek(at.tag);
    } else {
      ++entry;
    }
  }
  return nullptr;
}

// Like locate(), but avoids verifying a value that is about to be replaced.
Entry* TxnCore::locate_to_replace(Db db, const Key& key, const Place& at) {
  Entry* entry = at.shard.index.seek(at.tag);
  if (!entry->matches(at.tag)) return nullptr;
  if (entry->has(Entry::kUnverified) && session_.slot_ready(SlotRef{entry->target()}, true) &&
      !keys_.expires(*entry) &&
      unverified_key(engine_.base(), engine_.map(), SlotRef{entry->target()}) == key.name) {
    return entry;
  }
  return locate(db, key, at);
}

void TxnCore::remove(const Place& at, Entry& entry) {
  reserve_change(1);
  // A record that is not in memory is removed only because it cannot be read.
  const bool readable =
      entry.has(Entry::kHot) || !session_.pages().active() ||
      session_.pages().resident(engine_.map().offset(SlotRef{entry.target()}), sizeof(Word));
  const std::int8_t expiring =
      (readable ? keys_.expires(entry) : keys_.word_expires(entry)) ? -1 : 0;
  keys_.drop_from_dram(at.shard, entry);
  undo_.push_back(
      {.kind = Undo::Kind::Entry, .expiring = expiring, .shard = &at.shard, .removed = entry});
  session_.commit().retire(SlotRef{entry.target()}, &at.shard);
  at.shard.expiring += expiring;
  at.shard.index.erase(&entry);
  keys_.count_keys(-1);
  key_count(at.db) -= 1;
}

bool TxnCore::install(Db db, const Key& key, NewRecord record, Millis expiry) {
  const Place at = place(db, key.hash);
  Entry* old = locate_to_replace(db, key, at);
  int expiring = expiry != kNoExpiry ? 1 : 0;
  Entry removed;

  reserve_change(2);
  if (!record.extents.empty()) at.shard.add_extents(record.head) = std::move(record.extents);
  if (record.directory) at.shard.add_directory(record.head, std::move(record.directory));
  if (old == nullptr) {
    ScopeExit on_failure([&] { at.shard.detach(record.head); });
    keys_.add_key(at, record.head, reclaimer_.admit(at, key.hash));
    key_count(db) += 1;
    on_failure.cancel();
  }

  const Offset word = engine_.map().word_offset(record.head);
  session_.commit().count_step();
  session_.commit().set(word, CommitWord::head(word, key.hash, expiry));
  session_.commit().note_deadline(record.head, expiry);
  if (old != nullptr) {
    const SlotRef replaced = engine_.hot().slot_of(*old);
    expiring -= keys_.expires(*old) ? 1 : 0;
    removed = *old;
    removed.point_at_slot(replaced);
    session_.commit().retire(replaced, &at.shard);
    keys_.repoint(at.shard, *old, record.head);
  }
  if (expiring != 0) at.shard.expiring += expiring;
  // Built in place: copying it would have to wait for every store before it, the record's included.
  Undo& step = undo_.emplace_back();
  step.expiring = static_cast<std::int8_t>(expiring);
  step.tag = at.tag;
  step.shard = &at.shard;
  step.head = record.head;
  step.removed = removed;
  return old != nullptr;
}

void TxnCore::set_expiry(const Place& at, KeyHash hash, Entry& entry, Millis expiry) {
  const Millis before = expiry_of(keys_.expiry_word_of(entry));
  if (before == expiry) return;
  reserve_change(2);
  const SlotRef head = engine_.hot().slot_of(entry);
  const Offset word = engine_.map().word_offset(head);
  session_.commit().count_step();
  session_.commit().set_in_place(engine_.map().offset(head), expiry_word(expiry));
  if (CommitWord::head(word, hash, expiry) != CommitWord::head(word, hash, before)) {
    const bool fields = field_deadlines(Record(keys_.record_of(entry))).earliest != kNoExpiry;
    session_.commit().count_step();
    session_.commit().set(
        word, CommitWord(CommitWord::head(word, hash, expiry)).with_field_deadlines(word, fields));
  }
  session_.commit().note_deadline(head, expiry);
  if (entry.has(Entry::kHot)) engine_.hot().set_expiry(entry, expiry_word(expiry));
  const auto expiring = static_cast<std::int8_t>((expiry != kNoExpiry) - (before != kNoExpiry));
  at.shard.expiring += expiring;
  undo_.push_back({.kind = Undo::Kind::Expiry,
                   .expiring = expiring,
                   .tag = at.tag,
                   .shard = &at.shard,
                   .head = head});
}

void TxnCore::before_logging(const Place& at, SlotRef head) {
  const Extents* extents = at.shard.extents_of(head);
  const auto count = static_cast<std::uint32_t>(extents != nullptr ? extents->size() : 0);
  undo_.push_back(
      {.kind = Undo::Kind::Log, .tag = at.tag, .count = count, .shard = &at.shard, .head = head});
}

void TxnCore::publish_database(Db db) {
  // After a failed sync the commit fails too.
  if (is_later_database(db)) static_cast<void>(engine_.pool().use_features(kFeatureMoreDatabases));
  const State state = database_state(db);
  for (unsigned copy = 0; copy < kStatePages.size(); ++copy) {
    session_.commit().count_step();
    session_.commit().set(state_offset(state, copy),
                          state_word(state, engine_.databases().keyspace(db).heap.keyspace));
  }
}

void TxnCore::flush(Db db) {
  if (!session_.exclusive()) undeclared();
  if (engine_.databases().keyspace(db).size() == 0) return;
  reserve_change(kStatePages.size());
  session_.commit().reserve_keyspace();
  reserve_more(abandoned_, ++flushes_);
  session_.commit().retire(engine_.databases().replace(db, engine_.databases().make_keyspace()));
  key_count(db) = 0;
  undo_.push_back({.kind = Undo::Kind::Flush, .tag = db});
  publish_database(db);
}

void TxnCore::swap(Db a, Db b) {
  if (!session_.exclusive()) undeclared();
  reserve_change(2 * kStatePages.size());
  session_.note_swap(a, b);
  engine_.databases().swap(a, b);
  std::swap(key_count(a), key_count(b));
  undo_.push_back({.kind = Undo::Kind::Swap, .tag = a, .count = b});
  publish_database(a);
  publish_database(b);
}

}  // namespace dewar::storage
