#include "server/replication/loader.h"

#include "proto/numbers.h"
#include "storage/base/no_fail.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"
#include "storage/types/stream.h"

namespace dewar::server::replication {
namespace {

using rdb::Kind;
using storage::Status;

constexpr std::size_t kStagedKeys = 32;
constexpr std::size_t kLongestStagedValue = 4096;
constexpr std::uint64_t kKeysPerBatch = 4096;
// A large collection is built in several transactions, so that its undo log stays small.
constexpr std::size_t kEntriesPerTxn = 16384;

std::string quoted(std::string_view key) {
  std::string text;
  append_quoted(text, key.substr(0, 64));
  return text;
}

}  // namespace

Loader::Loader(Applier& applier, rdb::FileReader& file)
    : applier_(applier), store_(applier.services().store), file_(file) {}

storage::Db Loader::load() {
  using Record = rdb::FileReader::Record;
  const ScopeExit leave([this] {
    txn_.reset();
    applier_.services().effects.discard();
    static_cast<void>(store_.end_batch());
  });
  std::int64_t selected = 0;
  for (Record record = file_.next(); record != Record::End; record = file_.next()) {
    if (record == Record::Key) {
      load_key();
    } else if (record == Record::Library) {
      applier_.run_unrecorded(
          std::array<std::string_view, 4>{"FUNCTION", "LOAD", "REPLACE", file_.text()});
    } else if (record == Record::ModuleKey) {
      throw CannotApply(fmt::format("the key {} belongs to the module {}, and Dewar has no modules",
                                    quoted(file_.name()), file_.text()));
    } else if (record == Record::Aux && file_.name() == "repl-stream-db") {
      selected = proto::parse_integer(file_.text()).value_or(0);
    }
  }
  store_staged();
  end_batch();
  return applier_.database(std::max<std::int64_t>(selected, 0));
}

void Loader::end_batch() {
  if (!store_.end_batch()) throw LinkError("the pool could not be synced");
}

void Loader::load_key() {
  db_ = applier_.database(file_.db());
  if (++keys_ % kKeysPerBatch == 0) end_batch();
  static_cast<void>(store_.enter());
  key_ = store_.session().key(file_.name());
  file_.read_value(*this);
  if (txn_) commit(key_.name);
}

void Loader::open_txn(storage::Db db, const storage::Key& key) {
  txn_.emplace(store_.session(), storage::Intent::Shrink);  // so that it may use the reserve
  txn_->declare(db, key);
}

void Loader::commit(std::string_view key) {
  const Status status = txn_->commit();
  txn_.reset();
  object_ = nullptr;
  if (status == Status::Ok) return;
  if (status == Status::SyncFailed) throw LinkError("the pool could not be synced");
  if (status == Status::NoRoom || status == Status::TooLarge) throw CannotApply(kPoolTooSmall);
  throw CannotApply(
      fmt::format("the key {} cannot be stored: {}", quoted(key), errors::describe(status)));
}

void Loader::put(storage::Db db, const storage::Key& key, std::string_view value,
                 storage::Millis expiry) {
  if (store_.session().try_put(db, key, value, expiry, [](bool /*created*/) {})) return;
  open_txn(db, key);
  txn_->put(db, key, value, expiry);
  commit(key.name);
}

void Loader::store_staged() {
  if (staged_.empty()) return;
  static_cast<void>(store_.enter());
  store_.session().prefetch(lookups_);
  for (std::size_t i = 0; i < staged_.size(); ++i) {
    const Staged& each = staged_[i];
    const std::string_view bytes = std::string_view(staged_bytes_).substr(each.offset);
    put(lookups_[i].db, {bytes.substr(0, each.key_size), lookups_[i].hash},
        bytes.substr(each.key_size, each.value_size), each.expiry);
  }
  staged_.clear();
  staged_bytes_.clear();
  lookups_.clear();
}

void Loader::begin(Kind kind) {
  kind_ = kind;
  if (kind == Kind::String) return;
  open_txn(db_, key_);
  uses_ = 0;
  const storage::Millis expiry = file_.expiry();
  switch (kind) {
    case Kind::String:
    case Kind::List: object_ = &txn_->create<storage::List>(db_, key_, expiry); break;
    case Kind::Set: object_ = &txn_->create<storage::Set>(db_, key_, expiry); break;
    case Kind::SortedSet: object_ = &txn_->create<storage::SortedSet>(db_, key_, expiry); break;
    case Kind::Hash: object_ = &txn_->create<storage::ExpiringHash>(db_, key_, expiry); break;
    case Kind::Stream: object_ = &txn_->create<storage::Stream>(db_, key_, expiry); break;
  }
}

storage::Object& Loader::object() {
  if (++uses_ % kEntriesPerTxn != 0 && txn_->status() == Status::Ok) return *object_;
  commit(key_.name);
  open_txn(db_, key_);
  const storage::Item item = txn_->find(db_, key_, storage::Touch::None);
  if (!item) throw LinkError("a key is damaged");
  object_ = kind_ == Kind::Hash ? &txn_->edit<storage::ExpiringHash>(item)
                                : &txn_->edit<storage::Object>(item);
  return *object_;
}

storage::Stream* Loader::stream() { return &static_cast<storage::Stream&>(object()); }

// After a write has failed, the next one reports it. It is no sign of a duplicate.
bool Loader::add(const Entry& entry) {
  bool added = true;
  switch (kind_) {
    case Kind::String:
      if (entry.text.size() > kLongestStagedValue) {
        put(db_, key_, entry.text, file_.expiry());
        return true;
      }
      staged_.push_back(
          {staged_bytes_.size(), key_.name.size(), entry.text.size(), file_.expiry()});
      staged_bytes_.append(key_.name).append(entry.text);
      lookups_.push_back({key_.hash, db_, true});
      if (staged_.size() == kStagedKeys) store_staged();
      return true;
    case Kind::List: static_cast<storage::List&>(object()).push_back(entry.text); break;
    case Kind::Set: added = static_cast<storage::Set&>(object()).add(entry.text); break;
    case Kind::SortedSet:
      added = !static_cast<storage::SortedSet&>(object()).set(entry.text, entry.score);
      break;
    case Kind::Hash:
      added = static_cast<storage::ExpiringHash&>(object()).set_with_deadline(
          entry.text, entry.value, std::min(entry.deadline, storage::kLatestFieldDeadline));
      break;
    case Kind::Stream: break;
  }
  return added || txn_->status() != Status::Ok;
}

}  // namespace dewar::server::replication
