#include "storage/transactions/collections.h"

#include "storage/transactions/txn_core.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kKeptHandles = 8;

}  // namespace

Collections::Handle& Collections::next_handle(Type type) {
  if (open_ == handles_.size()) handles_.push_back(std::make_unique<Handle>(txn_));
  Handle& handle = *handles_[open_++];
  Collection& entries = handle.entries;
  switch (type) {
    case Type::List: handle.object = &handle.typed.emplace<PartedList>(entries); break;
    case Type::Set: handle.object = &handle.typed.emplace<PartedSet>(entries); break;
    case Type::SortedSet: handle.object = &handle.typed.emplace<PartedSortedSet>(entries); break;
    case Type::Hash: handle.object = &handle.typed.emplace<PartedHash>(entries); break;
    case Type::Stream: handle.object = &handle.typed.emplace<PartedStream>(entries); break;
    default: handle.object = &handle.typed.emplace<PartedString>(entries); break;
  }
  return handle;
}

Collections::Handle& Collections::open(const Item& item) {
  Handle& handle = next_handle(item.type);
  const Record record(item.record_);
  const SlotRef head{item.slot_};
  const Place at = txn_.engine().databases().place(item.db_, item.key_.hash);
  if (!txn_.usable()) {
    handle.entries.chains().create(item.type, 0);
  } else if (record.parted()) {
    handle.entries.chains().open_parted(item.type, *at.shard.directory_of(head));
  } else {
    handle.entries.chains().open_packed(item.type, {item.key_.hash, at.keyspace.heap.number, head},
                                        record.body_offset());
  }
  if (const FieldDeadlines deadlines = txn_.field_deadlines(record);
      deadlines.earliest != kNoExpiry)
    handle.make_expiring(deadlines);
  return handle;
}

Collections::Handle* Collections::edit_of(const Item& item) const {
  const auto found = std::find_if(edits_.begin(), edits_.end(), [&](const Handle* edit) {
    return raw(edit->head) == item.slot_;
  });
  return found != edits_.end() ? *found : nullptr;
}

void Collections::begin_edit(Handle& handle, Db db, const Key& key, SlotRef head) {
  handle.db = db;
  handle.name = key.name;
  handle.hash = key.hash;
  handle.head = head;
  edits_.push_back(&handle);
}

const Object& Collections::view(const Item& item) {
  const std::size_t opened = open_;
  const Object& object = view_as_stored(item);
  PartedExpiringHash* const hash = open_ != opened ? handles_[opened]->expiring() : nullptr;
  SessionState& session = txn_.session();
  if (hash != nullptr && !session.may_expire()) hash->hide_before(session.expiry_clock());
  return object;
}

const Object& Collections::view_as_stored(const Item& item) {
  if (Record(item.record_).logged()) return logged_.load(item).value();
  const Handle* edited = edit_of(item);
  return *(edited != nullptr ? edited : &open(item))->object;
}

const Object& Collections::view_frozen(Type type, Directory& directory, FieldDeadlines deadlines) {
  Handle& handle = next_handle(type);
  handle.entries.chains().open_parted(type, directory);
  if (deadlines.earliest != kNoExpiry) handle.make_expiring(deadlines);
  return *handle.object;
}

Object& Collections::edit(const Item& item) {
  if (Record(item.record_).logged()) return logged_.open(item).value();
  if (const Handle* edited = edit_of(item)) return *edited->object;
  Handle& handle = open(item);
  begin_edit(handle, item.db_, item.key_, SlotRef{item.slot_});
  return *handle.object;
}

Collections::Handle& Collections::start(Db db, const Key& key, Type type, Millis expiry) {
  static_cast<void>(txn_.place(db, key.hash));
  if (key.name.size() > txn_.engine().max_key_bytes()) txn_.fail(Status::KeyTooLong);
  const Word features = kFeatureParts | (type == Type::Stream ? kFeatureStreams : 0);
  if (txn_.ok() && !txn_.engine().pool().use_features(features)) txn_.fail(Status::SyncFailed);
  Handle& handle = next_handle(type);
  handle.entries.chains().create(type,
                                 static_cast<std::uint32_t>(kLoggedKeyOffset + key.name.size()));
  handle.expiry = expiry;
  begin_edit(handle, db, key, SlotRef::None);
  return handle;
}

Object& Collections::create(Db db, const Key& key, Type type, Millis expiry) {
  if (type == Type::Stream) {
    auto& stream = std::get<PartedStream>(start(db, key, type, expiry).typed);
    stream.start();
    return stream;
  }
  if (!txn_.engine().writes_parts())
    return logged_.adopt(db, key, make_object(type), expiry).value();
  return *start(db, key, type, expiry).object;
}

void Collections::release(const Object& object) {
  if (open_ == 0) return;
  const Handle* last = handles_[open_ - 1].get();
  if (last->object == &object && std::find(edits_.begin(), edits_.end(), last) == edits_.end())
    --open_;
}

void Collections::copy(const Item& source, Db db, const Key& key, bool moves) {
  const Record record(source.record_);
  if (!txn_.usable()) return;
  if (record.logged()) return logged_.copy(source, db, key);
  const Place from = txn_.place(source.db_, source.key_.hash);
  const FieldDeadlines deadlines = txn_.field_deadlines(record);
  if (record.parted() && moves) {
    txn_.install_parted(db, key, source.type,
                        from.shard.large->directories.at(SlotRef{source.slot_}), source.expiry);
    if (deadlines.earliest != kNoExpiry) txn_.set_field_deadlines(db, key, deadlines);
    return;
  }
  txn_.fail(txn_.could_fit(txn_.engine().footprint(from.shard, SlotRef{source.slot_})));
  Chains& original = open(source).entries.chains();
  Chains& copy = start(db, key, source.type, source.expiry).entries.chains();
  std::vector<PartEntry> entries;
  if (record.parted()) copy.make_large();
  for (const ChainId id : {ChainId::Ordered, ChainId::Hashed, ChainId::Spilled}) {
    const Chain& chain = original.chain(id);
    for (PartPosition at = chain.first(); at; at = chain.next(at)) {
      Part* const part = original.open(at);
      if (part == nullptr) return;
      entries.clear();
      part->append_to(entries);
      if (id == ChainId::Hashed) sort_by_tag(entries);
      record.parted() ? copy.append(id, entries) : copy.assign_small(entries);
    }
  }
  store_edits_of(db, key);
  if (deadlines.earliest != kNoExpiry) txn_.set_field_deadlines(db, key, deadlines);
}

void Collections::store_edits() {
  if (logged_.in_use()) logged_.store_edits();
  for (Handle* edit : edits_) store(*edit);
  edits_.clear();
  open_ = 0;
  if (handles_.size() > kKeptHandles) handles_.resize(kKeptHandles);
}

void Collections::store_edits_of(Db db, const Key& key) {
  logged_.store_edits(db, key);
  for (auto edit = edits_.begin(); edit != edits_.end();) {
    const bool matches = (*edit)->db == db && (*edit)->name == key.name;
    if (matches) store(**edit);
    edit = matches ? edits_.erase(edit) : edit + 1;
  }
}

void Collections::store(Handle& handle) {
  store_entries(handle);
  if (const PartedExpiringHash* hash = handle.expiring())
    txn_.set_field_deadlines(handle.db, {handle.name, handle.hash}, hash->deadlines());
}

void Collections::store_entries(Handle& handle) {
  if (!txn_.usable()) return;
  const Key key{handle.name, handle.hash};
  Chains& chains = handle.entries.chains();
  if (chains.chain(ChainId::Ordered).entries() + chains.chain(ChainId::Hashed).entries() == 0 ||
      (handle.expiring() != nullptr && handle.object->empty())) {
    const Place at = txn_.place(handle.db, key.hash);
    Entry* const entry = handle.head == SlotRef::None
                             ? txn_.locate(handle.db, key, at)
                             : txn_.keys().entry_for(at.shard, at.tag, handle.head);
    if (entry == nullptr) return;
    // Replicas still have the fields that are hidden here.
    if (handle.expiring() != nullptr && handle.expiring()->hidden() != 0 &&
        txn_.engine().backlog().records()) {
      txn_.keys().describe_removal(txn_.session().commit().text(), handle.db, *entry);
    }
    txn_.erase(at, *entry);
    return;
  }
  const Chains::Pending pending = chains.finish();
  if (pending == Chains::Pending::Nothing || !txn_.ok()) return;
  if (pending == Chains::Pending::State && !chains.prefers_new_head()) return chains.store_state();
  const Millis expiry =
      handle.head == SlotRef::None
          ? handle.expiry
          : expiry_of(txn_.session().commit().load(txn_.engine().map().offset(handle.head)));
  if (pending == Chains::Pending::PartedHead) {
    txn_.install_parted(handle.db, key, chains.type(), chains.take_directory(), expiry);
  } else if (!txn_.install_packed(handle.db, key, chains, expiry,
                                  pending == Chains::Pending::State) &&
             txn_.ok()) {
    chains.store_state();
  }
}

}  // namespace dewar::storage
