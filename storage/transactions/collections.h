// Logged values inside a transaction: loading them, and turning their edits into frames.
#pragma once

#include <deque>

#include "storage/base/item.h"
#include "storage/index/keyspace.h"

namespace dewar::storage {

class TxnCore;
struct NewRecord;

class Collections {
 public:
  explicit Collections(TxnCore& txn) : txn_(txn) {}

  const Object& load(const Item& item);
  Object& open(const Item& item);
  Object& adopt(Db db, const Key& key, std::unique_ptr<Object> object, Millis expiry);
  // All the changes in the item's record, joined. False if they are damaged.
  bool read_changes(const Item& item, std::string& changes);

  [[nodiscard]] bool in_use() const { return in_use_; }
  void store_edits();
  void store_edits(Db db, const Key& key) {
    if (open_edits_ != 0) store_edits_of(db, key);
  }
  // Only to be compared with.
  [[nodiscard]] const Object* last_used() const { return last_used_; }

 private:
  struct Edit {
    Db db = 0;
    std::string name;
    KeyHash hash{};
    SlotRef head = SlotRef::None;   // of the record being edited
    std::unique_ptr<Object> fresh;  // or the value that is to replace it
    Object* object = nullptr;       // null once stored
    Millis expiry = kNoExpiry;
    std::int64_t balance = 0;
    ChangeWriter log;
  };

  Loaded& loaded_for(const Item& item);
  Edit& add_edit(Db db, const Key& key);
  void store_edits_of(Db db, const Key& key);
  void store(Edit& edit);
  void store_fresh(Edit& edit, const Key& key);
  void store_changes(Edit& edit, const Key& key, const Place& at);
  Status rewrite(const Edit& edit, const Key& key, const Place& at);
  Status write_snapshot(Db db, const Key& key, const Object& object, Millis expiry,
                        NewRecord& record);

  TxnCore& txn_;
  std::deque<Edit> edits_;  // reused; the first open_edits_ are this command's
  std::size_t open_edits_ = 0;
  bool in_use_ = false;
  const Object* last_used_ = nullptr;
  std::deque<Loaded> placeholders_;  // empty values, for those that would not load
  ChangeWriter snapshot_;
};

}  // namespace dewar::storage
