#include "storage/transactions/logged_values.h"

#include "storage/transactions/txn_core.h"

namespace dewar::storage {
namespace {

// A log may be twice its value's size, and this much more, before it is rewritten.
constexpr std::uint64_t kLogSlack = 256;
// Up to this size, a record that has run out of room moves to a larger slot.
constexpr std::uint64_t kMovedBytes = 4096;

}  // namespace

std::uint64_t LoggedValues::length_of(SlotRef head) {
  const Offset at = txn_.engine().map().offset(head) + kLengthOffset;
  return unseal_marked(txn_.session().commit().load(at), kLengthSalt).value_or(0);
}

bool LoggedValues::read_changes(const Item& item, std::string& changes) {
  Engine& engine = txn_.engine();
  const Place at = txn_.place(item.db_, item.key_.hash);
  const SlotRef head{item.slot_};
  const Record record(item.record_);
  const std::uint64_t length = length_of(head);
  const Body body(engine.map(), head, record.body_offset(), at.shard.extents_of(head));
  body.read_ahead(txn_.engine().pool().medium(), 0, length);
  if (body.read_frames(engine.base(), length, record.header().checksum, &changes)) return true;
  txn_.fail_as_damaged(KeyRef(item.key_.hash, at.keyspace.heap.number), head);
  return false;
}

Loaded& LoggedValues::loaded_for(const Item& item) {
  in_use_ = true;
  HotTier& hot = txn_.engine().hot();
  Shard& shard = txn_.engine().databases().keyspace(item.db_).shard(item.key_.hash);
  Loaded* loaded = shard.loaded_at(SlotRef{item.slot_});
  if (loaded == nullptr) {
    const std::int64_t before = dram::thread_balance();
    std::string changes;
    std::unique_ptr<LoggedObject> object =
        read_changes(item, changes) ? replay_object(item.type, changes) : nullptr;
    const KeyRef key(item.key_.hash, txn_.engine().databases().keyspace(item.db_).heap.number);
    if (!object) {
      txn_.fail_as_damaged(key, SlotRef{item.slot_});
      return placeholders_.emplace_back(Loaded{make_object(item.type)});
    }
    const std::int64_t bytes = dram::thread_balance() - before;
    for (Edit& edit : edits_) edit.balance += bytes;
    loaded = &hot.keep(shard, SlotRef{item.slot_}, Loaded{std::move(object), bytes});
    txn_.engine().convert_later(key);
  }
  hot.used(*loaded);
  last_used_ = loaded->object.get();
  return *loaded;
}

LoggedObject& LoggedValues::load(const Item& item) { return *loaded_for(item).object; }

LoggedValues::Edit& LoggedValues::add_edit(Db db, const Key& key) {
  in_use_ = true;
  if (open_edits_ == edits_.size()) edits_.emplace_back();
  Edit& edit = edits_[open_edits_];
  edit.name = key.name;
  ++open_edits_;
  edit.db = db;
  edit.hash = key.hash;
  edit.head = SlotRef::None;
  edit.balance = dram::thread_balance();
  return edit;
}

LoggedObject& LoggedValues::open(const Item& item) {
  LoggedObject& object = *loaded_for(item).object;
  for (std::size_t i = 0; i < open_edits_; ++i) {
    if (edits_[i].object == &object) return object;
  }
  txn_.before_logging(txn_.place(item.db_, item.key_.hash), SlotRef{item.slot_});
  Edit& edit = add_edit(item.db_, item.key_);
  edit.head = SlotRef{item.slot_};
  edit.object = &object;
  object.set_log(&edit.log);
  return object;
}

LoggedObject& LoggedValues::adopt(Db db, const Key& key, std::unique_ptr<LoggedObject> object,
                                  Millis expiry) {
  static_cast<void>(txn_.place(db, key.hash));
  Edit& edit = add_edit(db, key);
  edit.fresh = std::move(object);
  edit.object = edit.fresh.get();
  edit.expiry = expiry;
  return *edit.object;
}

void LoggedValues::copy(const Item& source, Db db, const Key& key) {
  std::string changes;
  NewRecord record;
  if (read_changes(source, changes))
    txn_.fail(txn_.write_logged(db, key, source.type, changes, 0, source.expiry, record));
  if (!txn_.ok()) return;
  txn_.install(db, key, std::move(record), source.expiry);
  txn_.engine().convert_later(KeyRef(key.hash, txn_.engine().databases().keyspace(db).heap.number));
}

void LoggedValues::store_edits() {
  for (std::size_t i = 0; i < open_edits_; ++i) store(edits_[i]);
  open_edits_ = 0;
  in_use_ = false;
  if (!placeholders_.empty()) placeholders_.clear();
}

void LoggedValues::store_edits_of(Db db, const Key& key) {
  for (std::size_t i = 0; i < open_edits_; ++i) {
    if (edits_[i].db == db && edits_[i].name == key.name) store(edits_[i]);
  }
}

void LoggedValues::store(Edit& edit) {
  if (edit.object == nullptr) return;
  edit.object->set_log(nullptr);
  const ScopeExit close([&] {
    txn_.keys().discard(Loaded{std::move(edit.fresh)});
    edit.object = nullptr;
    edit.log.clear();
  });
  if (txn_.ok()) {
    const Key key{edit.name, edit.hash};
    const Place at = txn_.place(edit.db, edit.hash);
    if (edit.object->value().empty()) {
      Entry* entry = edit.fresh ? txn_.locate(edit.db, key, at)
                                : txn_.keys().entry_for(at.shard, at.tag, edit.head);
      if (entry != nullptr) txn_.erase(at, *entry);
    } else if (edit.fresh) {
      store_fresh(edit, key);
    } else if (!edit.log.bytes().empty() && at.shard.loaded_at(edit.head) != nullptr) {
      store_changes(edit, key, at);
    }
  }
}

Status LoggedValues::write_snapshot(Db db, const Key& key, LoggedObject& object, Millis expiry,
                                    NewRecord& record) {
  if (const Status fit = txn_.could_fit(object.snapshot_bytes() / 2); fit != Status::Ok) return fit;
  const ScopeExit clear([this] { snapshot_.clear(); });
  object.snapshot(snapshot_);
  const std::uint64_t size = snapshot_.bytes().size();
  return txn_.write_logged(db, key, object.value().type(), snapshot_.bytes(),
                           size < kMovedBytes ? size / 4 + 16 : 0, expiry, record);
}

void LoggedValues::store_fresh(Edit& edit, const Key& key) {
  const std::int64_t bytes = dram::thread_balance() - edit.balance;
  NewRecord record;
  if (const Status status = write_snapshot(edit.db, key, *edit.fresh, edit.expiry, record);
      status != Status::Ok)
    return txn_.fail(status);
  const SlotRef head = record.head;
  txn_.install(edit.db, key, std::move(record), edit.expiry);
  HotTier& hot = txn_.engine().hot();
  last_used_ = edit.object;
  hot.used(
      hot.keep(txn_.place(edit.db, key.hash).shard, head, Loaded{std::move(edit.fresh), bytes}));
}

Status LoggedValues::rewrite(const Edit& edit, const Key& key, const Place& at) {
  const Millis expiry =
      expiry_of(txn_.session().commit().load(txn_.engine().map().offset(edit.head)));
  NewRecord record;
  if (const Status status = write_snapshot(edit.db, key, *edit.object, expiry, record);
      status != Status::Ok)
    return status;
  const SlotRef head = record.head;
  HotTier& hot = txn_.engine().hot();
  Loaded loaded = hot.take(at.shard, edit.head);
  loaded.rewrite_after = 0;
  txn_.install(edit.db, key, std::move(record), expiry);
  hot.used(hot.keep(at.shard, head, std::move(loaded)));
  return Status::Ok;
}

void LoggedValues::store_changes(Edit& edit, const Key& key, const Place& at) {
  const SlotMap& map = txn_.engine().map();
  Commit& commit = txn_.session().commit();
  Loaded& loaded = *at.shard.loaded_at(edit.head);
  loaded.bytes += dram::thread_balance() - edit.balance;
  txn_.engine().hot().used(loaded);

  const Record record(txn_.engine().base() + raw(map.offset(edit.head)));
  const auto body = [&] {
    return Body(map, edit.head, record.body_offset(), at.shard.extents_of(edit.head));
  };
  const Offset length_word = map.offset(edit.head) + kLengthOffset;
  const std::uint64_t length = length_of(edit.head);
  const std::uint64_t end = length + Body::frame_bytes(edit.log.bytes().size());
  const std::uint64_t value_bytes = edit.object->snapshot_bytes();
  const std::uint64_t capacity = body().capacity();

  const bool bloated = end > 2 * value_bytes + kLogSlack && end > loaded.rewrite_after;
  if (bloated || (end > capacity && value_bytes < kMovedBytes)) {
    if (rewrite(edit, key, at) == Status::Ok) return;
    loaded.rewrite_after = end + end / 8;
  }
  if (end > capacity) {
    // Room to grow into is worth having, but not worth a refusal.
    const std::uint64_t spare =
        std::min<std::uint64_t>(end / 8, std::uint64_t{64} * map.geometry().chunk_bytes());
    Status status = txn_.extend(at, edit.head, std::max(end - capacity, spare));
    if (status != Status::Ok && spare > end - capacity)
      status = txn_.extend(at, edit.head, end - capacity);
    if (status != Status::Ok) return txn_.fail(status);
  }
  commit.reserve(1);
  body().write_frame(txn_.session().persister(), length, record.header().checksum,
                     edit.log.bytes());
  commit.count_step();
  commit.set_in_place(length_word, seal_marked(end, kLengthSalt));
}

}  // namespace dewar::storage
