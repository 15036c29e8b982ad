// Logged values inside a transaction: loading them, and turning their edits into frames.
#pragma once

#include <deque>

#include "storage/base/item.h"
#include "storage/index/keyspace.h"

namespace dewar::storage {

class TxnCore;
struct NewRecord;

class LoggedValues {
 public:
  explicit LoggedValues(TxnCore& txn) : txn_(txn) {}

  LoggedObject& load(const Item& item);
  LoggedObject& open(const Item& item);
  LoggedObject& adopt(Db db, const Key& key, std::unique_ptr<LoggedObject> object, Millis expiry);
  void copy(const Item& source, Db db, const Key& key);

  [[nodiscard]] bool in_use() const { return in_use_; }
  void store_edits();
  void store_edits(Db db, const Key& key) {
    if (open_edits_ != 0) store_edits_of(db, key);
  }
  // Only to be compared with.
  [[nodiscard]] const LoggedObject* last_used() const { return last_used_; }
  // The committed bytes of a record's log.
  [[nodiscard]] std::uint64_t length_of(SlotRef head);

 private:
  struct Edit {
    Db db = 0;
    std::string name;
    KeyHash hash{};
    SlotRef head = SlotRef::None;         // of the record being edited
    std::unique_ptr<LoggedObject> fresh;  // or the value that is to replace it
    LoggedObject* object = nullptr;       // null once stored
    Millis expiry = kNoExpiry;
    std::int64_t balance = 0;
    ChangeWriter log;
  };

  // All the changes in the item's record, joined. False if they are damaged.
  bool read_changes(const Item& item, std::string& changes);
  Loaded& loaded_for(const Item& item);
  Edit& add_edit(Db db, const Key& key);
  void store_edits_of(Db db, const Key& key);
  void store(Edit& edit);
  void store_fresh(Edit& edit, const Key& key);
  void store_changes(Edit& edit, const Key& key, const Place& at);
  Status rewrite(const Edit& edit, const Key& key, const Place& at);
  Status write_snapshot(Db db, const Key& key, LoggedObject& object, Millis expiry,
                        NewRecord& record);

  TxnCore& txn_;
  std::deque<Edit> edits_;  // reused; the first open_edits_ are this command's
  std::size_t open_edits_ = 0;
  bool in_use_ = false;
  const LoggedObject* last_used_ = nullptr;
  std::deque<Loaded> placeholders_;  // empty values, for those that would not load
  ChangeWriter snapshot_;
};

}  // namespace dewar::storage
