// What a transaction does about the deadlines of hash fields.
#include "storage/transactions/txn_core.h"

namespace dewar::storage {
namespace {

// A command that finds more fields expired than this leaves them to the background.
constexpr std::uint64_t kErasedByCommand = 32;

}  // namespace

// A second call at the same time changes nothing, so it invalidates no view that a command has.
Entry* TxnCore::expire_fields(Db db, const Key& key, const Place& at, Entry* entry) {
  const Millis earliest = field_deadlines(Record(keys_.record_of(*entry))).earliest;
  if (earliest == kNoExpiry || earliest >= session_.now() || !ok()) return entry;
  if (!session_.may_expire()) return entry;
  note_expired(at, *entry);
  const Collections::FieldExpiry done =
      collections_.expire_fields(db, key, SlotRef{entry->target()}, std::nullopt);
  if (ok()) keys_.report_fields(db, key.name, done.expired, done.last, IndexOps::Finality::InTxn);
  return locate(db, key, at);
}

// A new head is written without these words, so they count as steps of the commit.
void TxnCore::set_field_deadlines(Db db, const Key& key, FieldDeadlines wanted) {
  const Entry* const entry = usable() ? locate(db, key, place(db, key.hash)) : nullptr;
  if (entry == nullptr) return;
  const FieldDeadlines stored = field_deadlines(Record(keys_.record_of(*entry)));
  if (stored == wanted) return;
  const SlotRef head{entry->target()};
  const SlotLocation where = engine_.map().locate(head);
  Commit& commit = session_.commit();
  commit.reserve(3);
  const auto store = [&](std::uint32_t offset, Millis before, Millis after) {
    if (before == after) return;
    commit.count_step();
    commit.set_in_place(where.offset + offset, expiry_word(after));
  };
  store(FieldDeadlines::kEarliestOffset, stored.earliest, wanted.earliest);
  store(FieldDeadlines::kExpiredBeforeOffset, stored.expired_before, wanted.expired_before);
  const int added = (wanted.earliest != kNoExpiry) - (stored.earliest != kNoExpiry);
  if (added != 0) {
    const CommitWord word(commit.load_pending(where.word));
    commit.count_step();
    commit.set(where.word, word.with_field_deadlines(where.word, added > 0));
  }
  commit.note_field_deadline(head, wanted.earliest, added);
}

ExpiringHash& Collections::create_expiring(Db db, const Key& key, Millis expiry) {
  return start(db, key, Type::Hash, expiry).make_expiring({});
}

ExpiringHash& Collections::edit_expiring(const Item& item) {
  if (Record(item.record_).logged()) {
    // A log has no place for deadlines, so the hash is written again in parts.
    const auto& logged = static_cast<const Hash&>(view(item));
    ExpiringHash& hash = create_expiring(item.db_, item.key_, item.expiry);
    logged.for_each(
        [&](std::string_view field, std::string_view value) { hash.set(field, value); });
    return hash;
  }
  edit(item);
  Handle& handle = *edit_of(item);
  return handle.expiring() != nullptr ? *handle.expiring() : handle.make_expiring({});
}

Collections::FieldExpiry Collections::expire_fields(Db db, const Key& key, SlotRef head,
                                                    std::optional<std::uint64_t> most) {
  Item item;
  item.type = Type::Hash;
  item.db_ = db;
  item.key_ = key;
  item.slot_ = raw(head);
  item.record_ = txn_.engine().base() + raw(txn_.engine().map().offset(head));
  if (edit_of(item) != nullptr) return {};  // this command has looked it up already

  Handle& handle = open(item);
  handle.db = db;
  handle.name = key.name;
  handle.hash = key.hash;
  handle.head = head;
  PartedExpiringHash& hash = *handle.expiring();
  const std::uint64_t hidden_before = hash.hidden();
  FieldExpiry done{hash.expire(txn_.session().now())};
  done.last = hash.empty();
  if (!done.last)
    hash.reclaim(most.value_or(hash.hidden() <= kErasedByCommand ? hash.hidden() : 0));
  done.erased = hidden_before + done.expired - hash.hidden();
  done.backlog = !done.last && hash.hidden() != 0;
  store(handle);
  release(hash);
  return done;
}

}  // namespace dewar::storage
