// A transaction: reads and writes that are isolated from other threads, and that reach the pool
// whole or not at all. It sees its own writes.
//
// Failure is sticky. After a write fails, later ones do nothing, status() says why, and commit()
// undoes everything. So a caller need not check each write.
//
// Any call, and any change to a collection, may throw std::bad_alloc. The transaction must then be
// destroyed, which rolls it back. A rollback needs no memory.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/base/backlog_text.h"
#include "storage/base/item.h"
#include "storage/types/object.h"

namespace dewar::storage {

class ExpiringHash;
class Session;
class TxnCore;

class Txn {
 public:
  Txn(Session& session, Intent intent);
  ~Txn();  // rolls back unless committed
  Txn(const Txn&) = delete;
  Txn& operator=(const Txn&) = delete;

  // Before anything else, name every key that will be used, or take the whole store.
  void declare(Db db, const Key& key);
  void declare_all();
  // Takes the locks now. Otherwise the first use of a key does.
  void lock();
  // Whether the key may be used, which it may also if it shares a lock with a declared one.
  [[nodiscard]] bool has_locked(Db db, const Key& key);
  // Its hits and misses then count only if it commits. Call it before the first lookup.
  void make_tentative();
  // For a transaction of several commands: whether the next ones may use the reserve.
  void set_intent(Intent intent);

  // Fails now, before anything is evicted, if this many more bytes can never fit.
  void expect(std::uint64_t bytes);

  // The clock is read once, so nothing expires halfway through.
  [[nodiscard]] Millis now();
  // What to compare a deadline with, to tell whether it has passed. That is now(), except in a
  // replica's own session, for which no deadline passes.
  [[nodiscard]] Millis expiry_clock();
  [[nodiscard]] Status status() const;

  // Replication (see backlog.h). The role stays the same to the end of the transaction.
  enum class Role : std::uint8_t { Alone, Primary, Replica };
  [[nodiscard]] Role role();
  // For a primary: the commands that have its effect, which reach the backlog if it commits.
  [[nodiscard]] BacklogText& backlog_text();
  // For a replica: the primary's bytes that this transaction applies.
  void relay(std::string_view bytes, Db selected);

  // Ends one command of several: stores edited collections and removes those left empty.
  void end_command();
  // Ends the command, makes everything durable and unlocks; or undoes everything and says why.
  // `before_unlock` runs on success only, and must not throw or call into storage.
  [[nodiscard]] Status commit(Visitor<void()> before_unlock);
  [[nodiscard]] Status commit() {
    return commit([] {});
  }

  // Any key. A deadline must be positive; erase a key rather than give it one in the past.
  // The fields of a hash that have expired are removed first, and the key too if none is left.
  Item find(Db db, const Key& key, Touch touch = Touch::Read);
  bool erase(Db db, const Key& key);
  bool set_expiry(Db db, const Key& key, Millis expiry);
  // Replaces the target with the source's value and deadline. False if there is no source.
  // The two must differ.
  bool copy(Db from_db, const Key& from, Db to_db, const Key& to);
  // The same, and erases the source. A large collection's parts stay where they are.
  bool move(Db from_db, const Key& from, Db to_db, const Key& to);
  // Bytes that the key takes in the pool.
  [[nodiscard]] std::uint64_t footprint(const Item& item);

  // Strings. string() is free for a small value, and may gather a large one into a buffer.
  [[nodiscard]] std::size_t string_size(const Item& item);
  [[nodiscard]] std::string_view string(const Item& item);
  // Copies out the bytes from `offset`, which must all lie inside the value.
  void read(const Item& item, std::size_t offset, std::span<char> out);
  // Replaces whatever the key held, and says whether it held anything. As a transaction's first
  // act, it fills the slot before it takes a lock.
  bool put(Db db, const Key& key, std::string_view value, Millis expiry = kNoExpiry);
  // Overwrites part of a string, padding with zeros or creating it as needed, and keeps its
  // deadline. It costs what it changes. The key must not hold another type.
  void write_at(Db db, const Key& key, std::size_t offset, std::string_view bytes);

  // Collections. The item's type must be T's. References last until
  // end_command(), which erase, set_expiry, copy and put imply for the keys that they are given.
  template <class T>
  const T& view(const Item& item) {
    return static_cast<const T&>(view_object(item));
  }
  // For a command that views many collections in turn: ends the latest view. Its texts stay valid.
  void release(const Object& view);
  template <class T>
  T& edit(const Item& item) {
    return static_cast<T&>(edit_object(item));
  }
  // Returns an empty T that replaces whatever the key holds at end_command(). Until then find()
  // sees the old value.
  template <class T>
  T& create(Db db, const Key& key, Millis expiry = kNoExpiry) {
    return static_cast<T&>(create_object(db, key, T::kType, expiry));
  }

  // Reading a whole database. After declare_all() these see the transaction's own writes. A
  // transaction that declares nothing at all may call them too, and then stops no other thread:
  // size() takes no lock, and the others lock one shard at a time.
  [[nodiscard]] std::uint64_t size(Db db);
  // Visits about `count` keys from `cursor` and returns the next cursor, or 0 at the end. A key
  // that is there throughout is visited once. `visit` must not call into storage.
  std::uint64_t scan(Db db, std::uint64_t cursor, std::size_t count,
                     const std::function<void(std::string_view key, Type type)>& visit);
  [[nodiscard]] std::optional<std::string> random_key(Db db);
  // The largest keys of all databases, the largest first. It looks at a bounded sample, which
  // favours values that take more than one slot.
  [[nodiscard]] std::vector<SizedKey> largest_keys(std::size_t count);

  // These need declare_all().
  void flush(Db db);
  void flush_all();
  void swap(Db a, Db b);

 private:
  bool has_only_hidden_fields(const Item& item);
  bool transfer(Db from_db, const Key& from, Db to_db, const Key& to, bool moves);
  const Object& view_object(const Item& item);
  Object& edit_object(const Item& item);
  Object& create_object(Db db, const Key& key, Type type, Millis expiry);

  TxnCore& core_;
  bool open_ = true;
};

// References to the same key that were given out earlier in the command must not be used again.
template <>
ExpiringHash& Txn::edit<ExpiringHash>(const Item& item);
template <>
ExpiringHash& Txn::create<ExpiringHash>(Db db, const Key& key, Millis expiry);

}  // namespace dewar::storage
