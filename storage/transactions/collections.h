// The collections and long strings that the current command is using, and the writing of their
// heads.
#pragma once

#include <deque>
#include <variant>

#include "storage/base/item.h"
#include "storage/collections/parted_expiring_hash.h"
#include "storage/collections/parted_maps.h"
#include "storage/collections/parted_sorted_set.h"
#include "storage/collections/parted_stream.h"
#include "storage/collections/parted_string.h"
#include "storage/transactions/logged_values.h"

namespace dewar::storage {

class TxnCore;

class Collections {
 public:
  explicit Collections(TxnCore& txn) : txn_(txn), logged_(txn) {}

  // The objects last until store_edits().
  const Object& view(const Item& item);
  // The same, but it hides no field that the pool does not say has expired.
  const Object& view_as_stored(const Item& item);
  // A snapshot's copy of a large collection's directory.
  const Object& view_frozen(Type type, Directory& directory, FieldDeadlines deadlines);
  Object& edit(const Item& item);
  Object& create(Db db, const Key& key, Type type, Millis expiry);
  ExpiringHash& edit_expiring(const Item& item);
  ExpiringHash& create_expiring(Db db, const Key& key, Millis expiry);
  // Ends a view early, if it was the last object given out.
  void release(const Object& object);
  // Gives the target the item's value. With `moves`, the two keys share the parts, and the caller
  // must erase the source.
  void copy(const Item& source, Db db, const Key& key, bool moves);

  struct FieldExpiry {
    std::uint64_t expired = 0;  // fields that were visible until now
    std::uint64_t erased = 0;
    bool last = false;     // the key has gone with them
    bool backlog = false;  // some are hidden, and are yet to be erased
  };
  // Removes a hash's expired fields from view, and stores the result. It erases up to `most` of a
  // large hash's; or with no `most`, all of them if they are few, and otherwise none.
  FieldExpiry expire_fields(Db db, const Key& key, SlotRef head, std::optional<std::uint64_t> most);

  [[nodiscard]] bool in_use() const { return open_ != 0 || logged_.in_use(); }
  // Stores every edit, and removes the collections that are left empty. If the transaction has
  // failed, it only forgets them, and cannot throw.
  void store_edits();
  void store_edits(Db db, const Key& key) {
    if (in_use()) store_edits_of(db, key);
  }
  [[nodiscard]] LoggedValues& logged() { return logged_; }

 private:
  struct Handle {
    explicit Handle(PartHost& host) : entries(host) {}

    [[nodiscard]] PartedExpiringHash* expiring() { return std::get_if<PartedExpiringHash>(&typed); }
    PartedExpiringHash& make_expiring(FieldDeadlines deadlines) {
      object = &typed.emplace<PartedExpiringHash>(entries, deadlines, db, name);
      return *expiring();
    }

    Collection entries;
    std::variant<std::monostate, PartedString, PartedList, PartedSet, PartedSortedSet, PartedHash,
                 PartedExpiringHash, PartedStream>
        typed;
    Object* object = nullptr;
    // The rest is for an edit that is yet to be stored.
    Db db = 0;
    std::string name;
    KeyHash hash{};
    SlotRef head = SlotRef::None;  // none for a new collection
    Millis expiry = kNoExpiry;     // of a new collection
  };

  Handle& next_handle(Type type);
  Handle& open(const Item& item);
  Handle& start(Db db, const Key& key, Type type, Millis expiry);
  void begin_edit(Handle& handle, Db db, const Key& key, SlotRef head);
  [[nodiscard]] Handle* edit_of(const Item& item) const;
  void store_edits_of(Db db, const Key& key);
  void store(Handle& handle);
  void store_entries(Handle& handle);

  TxnCore& txn_;
  LoggedValues logged_;
  std::vector<std::unique_ptr<Handle>> handles_;  // reused; the first open_ are this command's
  std::size_t open_ = 0;
  std::vector<Handle*> edits_;
};

}  // namespace dewar::storage
