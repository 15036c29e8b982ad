// The public transaction, in terms of TxnCore.
#include "storage/txn.h"

#include "storage/session.h"
#include "storage/transactions/field_expirer.h"
#include "storage/transactions/key_scanner.h"
#include "storage/transactions/txn_core.h"

namespace dewar::storage {
namespace {

// Up to this size an edited string is simply written again.
constexpr std::size_t kRewrittenBytes = 512;

}  // namespace

Txn::Txn(Session& session, Intent intent) : core_(session.txn_core()) { core_.begin(intent); }

Txn::~Txn() {
  if (!open_) return;
  core_.abort();
  FieldExpirer(core_).repeat_after_rollback();
}

void Txn::declare(Db db, const Key& key) { core_.declare(db, key.hash); }
void Txn::declare_all() { core_.declare_all(); }
void Txn::lock() { core_.lock(); }
void Txn::make_tentative() { core_.session().hold_counts(); }

bool Txn::has_locked(Db db, const Key& key) {
  core_.lock();
  const SessionState& session = core_.session();
  return session.exclusive() ||
         core_.engine().databases().place(db, key.hash).shard.lock.held_by(session.holder());
}

void Txn::set_intent(Intent intent) { core_.set_intent(intent); }
Millis Txn::now() { return core_.session().now(); }
Millis Txn::expiry_clock() { return core_.session().expiry_clock(); }
Status Txn::status() const { return core_.status(); }
void Txn::end_command() { core_.end_command(); }

Txn::Role Txn::role() {
  core_.enter();
  const BacklogRing& backlog = core_.engine().backlog();
  return backlog.records() ? Role::Primary : backlog.follows() ? Role::Replica : Role::Alone;
}

BacklogText& Txn::backlog_text() { return core_.session().commit().text(); }

void Txn::relay(std::string_view bytes, Db selected) {
  core_.enter();
  Commit& commit = core_.session().commit();
  commit.reserve(1);
  const WordChange change = core_.engine().backlog().database_change(selected);
  commit.set(change.at, change.word);
  commit.text().relay(bytes, selected);
}

void Txn::expect(std::uint64_t bytes) {
  if (core_.ok()) core_.fail(core_.could_fit(bytes));
}

Status Txn::commit(Visitor<void()> before_unlock) {
  core_.prepare();
  open_ = false;
  const Status status = core_.commit(before_unlock);
  if (status != Status::Ok) FieldExpirer(core_).repeat_after_rollback();
  return status;
}

Item Txn::find(Db db, const Key& key, Touch touch) {
  SessionState& session = core_.session();
  const Place at = core_.place(db, key.hash);
  Entry* entry = core_.locate_and_expire_fields(db, key, at);
  Item item;
  if (entry == nullptr || core_.keys().is_hidden(*entry)) {
    if (touch == Touch::Read) session.read_counters().misses += 1;
    return item;
  }
  const Record record(core_.keys().record_of(*entry));
  const Word expiry = core_.keys().expiry_word_of(*entry);
  item.type = record.header().type;
  item.expiry = expiry == 0 ? kNoExpiry : expiry_of(expiry);
  item.frequency = entry->frequency();
  item.db_ = db;
  item.key_ = key;
  item.slot_ = raw(core_.engine().hot().slot_of(*entry));
  item.record_ = record.bytes();
  if (record.may_have_field_deadlines() && has_only_hidden_fields(item)) [[unlikely]] {
    if (touch == Touch::Read) session.counters().misses += 1;
    return {};
  }
  if (touch == Touch::Read) core_.keys().count_read(at, key.hash, *entry, record, expiry);
  if (touch != Touch::None) entry->touch();
  return item;
}

// That can be only where nothing may expire.
bool Txn::has_only_hidden_fields(const Item& item) {
  const Millis earliest = core_.field_deadlines(Record(item.record_)).earliest;
  if (earliest == kNoExpiry || earliest >= expiry_clock()) return false;
  if (core_.session().may_expire()) return false;
  const Object& hash = view_object(item);
  const bool empty = hash.empty();
  release(hash);
  return empty;
}

bool Txn::erase(Db db, const Key& key) {
  core_.collections().store_edits(db, key);
  const Place at = core_.place(db, key.hash);
  Entry* entry = core_.locate_and_expire_fields(db, key, at);
  if (entry != nullptr && core_.ok()) core_.erase(at, *entry);
  return entry != nullptr;
}

bool Txn::set_expiry(Db db, const Key& key, Millis expiry) {
  core_.collections().store_edits(db, key);
  const Place at = core_.place(db, key.hash);
  Entry* entry = core_.locate(db, key, at);
  if (entry != nullptr && core_.ok()) core_.set_expiry(at, key.hash, *entry, expiry);
  return entry != nullptr;
}

bool Txn::copy(Db from_db, const Key& from, Db to_db, const Key& to) {
  return transfer(from_db, from, to_db, to, false);
}

bool Txn::move(Db from_db, const Key& from, Db to_db, const Key& to) {
  return transfer(from_db, from, to_db, to, true) && erase(from_db, from);
}

bool Txn::transfer(Db from_db, const Key& from, Db to_db, const Key& to, bool moves) {
  core_.collections().store_edits(from_db, from);
  core_.collections().store_edits(to_db, to);
  const Item source = find(from_db, from, Touch::Write);
  if (!source || !core_.ok()) return static_cast<bool>(source);
  if (Record(source.record_).plain()) {
    put(to_db, to, string(source), source.expiry);
  } else {
    core_.collections().copy(source, to_db, to, moves);
  }
  return true;
}

std::uint64_t Txn::footprint(const Item& item) {
  return core_.engine().footprint(core_.place(item.db_, item.key_.hash).shard,
                                  SlotRef{item.slot_}) +
         sizeof(Word);
}

std::size_t Txn::string_size(const Item& item) {
  const Record record(item.record_);
  if (record.plain()) return record.header().value_bytes;
  const auto& text = view<LongString>(item);
  const std::size_t size = text.size();
  release(text);
  return size;
}

std::string_view Txn::string(const Item& item) {
  const Record record(item.record_);
  if (record.compact()) return record.compact_value();
  std::string& gathered = core_.buffer();
  gathered.resize(string_size(item));
  read(item, 0, gathered);
  return gathered;
}

void Txn::read(const Item& item, std::size_t offset, std::span<char> out) {
  const Record record(item.record_);
  if (out.empty()) return;
  if (record.compact()) {
    if (offset + out.size() <= record.header().value_bytes)
      record.compact_value().copy(out.data(), out.size(), offset);
    return;
  }
  if (!record.plain()) {
    const auto& text = view<LongString>(item);
    text.read(offset, out);
    return release(text);
  }
  const SlotRef head{item.slot_};
  const Extents* extents = core_.place(item.db_, item.key_.hash).shard.extents_of(head);
  const Body body(core_.engine().map(), head, record.body_offset(), extents);
  if (PageWatch& pages = core_.session().pages(); pages.active()) {
    bool ready = true;
    body.for_each(offset, out.size(),
                  [&](Offset at, std::uint64_t size) { ready &= pages.ready(at, size); });
    if (pages.missed()) return core_.fail(Status::NotInMemory);
    const Heap& heap = core_.engine().databases().keyspace(item.db_).heap;
    if (!ready) return core_.fail_as_damaged(KeyRef(item.key_.hash, heap.number), head);
  } else {
    body.read_ahead(core_.engine().pool().medium(), offset, out.size());
  }
  body.read(core_.engine().base(), offset, out);
}

bool Txn::put(Db db, const Key& key, std::string_view value, Millis expiry) {
  core_.collections().store_edits(db, key);
  if (!core_.ok()) return false;
  NewRecord record;
  core_.fail(core_.write_string(db, key, value, expiry, record));
  return core_.ok() && core_.install(db, key, std::move(record), expiry);
}

void Txn::write_at(Db db, const Key& key, std::size_t offset, std::string_view bytes) {
  if (offset > kMaxStringBytes || bytes.size() > kMaxStringBytes - offset)
    core_.fail(Status::StringTooLong);
  if (!core_.ok()) return;
  const Item item = find(db, key, Touch::None);
  const std::size_t size_before = item ? string_size(item) : 0;
  const std::size_t size = std::max(size_before, offset + bytes.size());
  const bool in_place = item && !Record(item.record_).plain();
  expect(in_place ? size - size_before : size);
  if (!core_.ok()) return;
  if (in_place) {
    edit<LongString>(item).write_at(offset, bytes);
    return core_.collections().store_edits(db, key);
  }
  const std::string_view before = item ? string(item) : std::string_view();
  if (size <= kRewrittenBytes) {
    std::array<char, kRewrittenBytes> value{};
    std::copy(before.begin(), before.end(), value.begin());
    std::copy(bytes.begin(), bytes.end(), value.begin() + static_cast<std::ptrdiff_t>(offset));
    put(db, key, {value.data(), size}, item.expiry);
    return;
  }
  auto& text = create<LongString>(db, key, item.expiry);
  text.write_at(0, before);
  text.write_at(offset, bytes);
  core_.collections().store_edits(db, key);
}

const Object& Txn::view_object(const Item& item) { return core_.collections().view(item); }
Object& Txn::edit_object(const Item& item) { return core_.collections().edit(item); }
void Txn::release(const Object& view) { core_.collections().release(view); }

Object& Txn::create_object(Db db, const Key& key, Type type, Millis expiry) {
  return core_.collections().create(db, key, type, expiry);
}

template <>
ExpiringHash& Txn::edit<ExpiringHash>(const Item& item) {
  return core_.collections().edit_expiring(item);
}

template <>
ExpiringHash& Txn::create<ExpiringHash>(Db db, const Key& key, Millis expiry) {
  return core_.collections().create_expiring(db, key, expiry);
}

std::uint64_t Txn::size(Db db) { return KeyScanner(core_, db).size(); }

std::uint64_t Txn::scan(Db db, std::uint64_t cursor, std::size_t count,
                        const std::function<void(std::string_view, Type)>& visit) {
  return KeyScanner(core_, db).scan(cursor, count, visit);
}

std::optional<std::string> Txn::random_key(Db db) { return KeyScanner(core_, db).random_key(); }

std::vector<SizedKey> Txn::largest_keys(std::size_t count) {
  constexpr std::size_t kLooksPerShard = 32;  // in all databases together
  std::vector<Db> used;
  for (Db db = 0; db < kDatabases; ++db) {
    if (size(db) != 0) used.push_back(db);
  }
  std::vector<SizedKey> keys;
  for (const Db db : used)
    KeyScanner(core_, db).add_largest(keys, count, (kLooksPerShard - 1) / used.size() + 1);
  std::sort(keys.begin(), keys.end(),
            [](const SizedKey& a, const SizedKey& b) { return a.bytes > b.bytes; });
  keys.resize(std::min(keys.size(), count));
  return keys;
}

void Txn::flush(Db db) {
  core_.collections().store_edits();
  if (core_.ok()) core_.flush(db);
}

void Txn::flush_all() {
  for (Db db = 0; db < kDatabases; ++db) flush(db);
}

void Txn::swap(Db a, Db b) {
  core_.collections().store_edits();
  if (core_.ok() && a != b) core_.swap(a, b);
}

}  // namespace dewar::storage
