// What a command's handler works with.
//
// The dispatcher has checked the arity and declared the keys that the table names. It commits
// when the handler returns; if that fails, it takes back the reply and the changed() calls and
// answers with the cause. So a handler checks its arguments, writes, calls changed(), and replies.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "proto/writer.h"
#include "server/core/command.h"
#include "server/core/text.h"
#include "storage/session.h"
#include "storage/txn.h"

namespace dewar::server {

class Dispatcher;
class Server;
struct Client;
struct Settings;

// The classes of notify-keyspace-events, with the bits that the setting gives them.
enum class Event : std::uint16_t {
  Generic = 1U << 2,    // g
  String = 1U << 3,     // $
  List = 1U << 4,       // l
  Set = 1U << 5,        // s
  Hash = 1U << 6,       // h
  SortedSet = 1U << 7,  // z
  Expired = 1U << 8,    // x
  Evicted = 1U << 9,    // e
  KeyMiss = 1U << 12,   // m
  New = 1U << 13,       // n
};

namespace errors {
inline constexpr std::string_view kSyntax = "ERR syntax error";
inline constexpr std::string_view kWrongType =
    "WRONGTYPE Operation against a key holding the wrong kind of value";
inline constexpr std::string_view kNotInteger = "ERR value is not an integer or out of range";
inline constexpr std::string_view kNotPositive = "ERR value is out of range, must be positive";
inline constexpr std::string_view kNotFloat = "ERR value is not a valid float";
inline constexpr std::string_view kNoSuchKey = "ERR no such key";
inline constexpr std::string_view kBadDb = "ERR DB index is out of range";
inline constexpr std::string_view kOutOfMemory =
    "OOM command not allowed when used memory > 'maxmemory'.";
// The reply for a transaction that failed.
[[nodiscard]] std::string_view describe(storage::Status status);
}  // namespace errors

// The result of a typed lookup: `if (found.refused) return;` and then `if (!found)` for a miss.
template <class T>
struct Found {
  T* value = nullptr;
  bool refused = false;  // the key holds another type, and WRONGTYPE has been answered

  explicit operator bool() const { return value != nullptr; }
  T* operator->() const { return value; }
  T& operator*() const { return *value; }
};

class Context {
 public:
  using Db = storage::Db;
  using Key = storage::Key;
  using Touch = storage::Touch;

  const Command& command;
  const Args args;
  proto::Writer& reply;
  Db db;  // the selected database; SELECT assigns it

  [[nodiscard]] Server& server() const;
  // They last until the handler returns or changes them.
  [[nodiscard]] const Settings& settings() const;
  [[nodiscard]] Client& client() const { return client_; }
  // Not for a kNoKeyspace command.
  [[nodiscard]] storage::Txn& txn() const { return *txn_; }
  [[nodiscard]] bool in_exec() const { return (nesting_ & kInExec) != 0; }
  [[nodiscard]] bool in_script() const { return (nesting_ & kInScript) != 0; }

  // Arguments. A parser that returns nothing has answered with `error`, or with Redis's usual text.

  [[nodiscard]] bool is(std::size_t i, std::string_view option) const {
    return equals_ignoring_case(args[i], option);
  }
  [[nodiscard]] std::optional<std::int64_t> integer(std::size_t i, std::string_view error = {});
  [[nodiscard]] std::optional<std::int64_t> integer_in(std::size_t i, std::int64_t min,
                                                       std::int64_t max,
                                                       std::string_view error = {});
  // Zero or more.
  [[nodiscard]] std::optional<std::int64_t> count(std::size_t i,
                                                  std::string_view error = errors::kNotPositive);
  [[nodiscard]] std::optional<double> real(std::size_t i, std::string_view error = {});
  [[nodiscard]] std::optional<long double> long_real(std::size_t i, std::string_view error = {});
  [[nodiscard]] std::optional<Db> database(std::size_t i, std::string_view error = {});
  // A blocking command's timeout in seconds, as milliseconds for block().
  [[nodiscard]] std::optional<storage::Millis> timeout(std::size_t i);

  void syntax_error() { reply.error(errors::kSyntax); }
  void arity_error();
  // "unknown subcommand or wrong number of arguments for ..."
  void subcommand_error();

  // Keys, in the selected database unless one is given.

  [[nodiscard]] Key key(std::size_t i) const {
    return i == hashed_position_ ? Key{args[i], hash_} : session_.key(args[i]);
  }
  // A key that is not an argument. It borrows the name, and needs the whole store.
  [[nodiscard]] Key key_named(std::string_view name) const { return session_.key(name); }

  // Txn::find, with CLIENT NO-TOUCH and the keymiss event. A write command passes Touch::Write.
  storage::Item find(const Key& key, Touch touch = Touch::Read) {
    const storage::Item item = txn_->find(db, key, touch == Touch::Read ? read_touch_ : touch);
    if (!item && touch == Touch::Read && observed())
      record(db, key.name, Event::KeyMiss, "keymiss");
    return item;
  }
  // True, having answered WRONGTYPE, if the item exists and is of another type.
  [[nodiscard]] bool wrong_type(const storage::Item& item, storage::Type type) {
    if (!item || item.type == type) return false;
    reply.error(errors::kWrongType);
    return true;
  }

  template <class T>
  [[nodiscard]] Found<const T> view(const Key& key, Touch touch = Touch::Read) {
    const storage::Item item = find(key, touch);
    if (item.type != T::kType) return {nullptr, wrong_type(item, T::kType)};
    return {&txn_->view<T>(item)};
  }
  template <class T>
  [[nodiscard]] Found<T> edit(const Key& key) {
    const storage::Item item = find(key, Touch::Write);
    if (item.type != T::kType) return {nullptr, wrong_type(item, T::kType)};
    return {&txn_->edit<T>(item)};
  }
  // Null only after WRONGTYPE. It calls created() for a new key.
  template <class T>
  [[nodiscard]] T* edit_or_create(const Key& key) {
    const Found<T> found = edit<T>(key);
    if (found || found.refused) return found.value;
    created(key);
    return &txn_->create<T>(db, key);
  }

  // Effects. They happen if and when the transaction commits.

  // Call it after each write that changed a key, and once more with (Generic, "del") if that left
  // a collection empty. It serves WATCH, tracking, notifications and blocked clients. `event` is a
  // literal; an empty one sends no notification.
  void changed(const Key& key, Event type, std::string_view event) {
    changed(db, key, type, event);
  }
  void changed(Db in, const Key& key, Event type, std::string_view event) {
    ++changes_;
    if (observed()) record(in, key.name, type, event);
  }
  // The "new" notification, for a key that did not exist. It comes before changed().
  void created(const Key& key) { created(db, key); }
  void created(Db in, const Key& key) {
    if (observed()) record(in, key.name, Event::New, "new");
  }

  // Use these in place of Txn's: they also tell watchers, trackers and blocked clients.
  void flush(Db which);
  void flush_all();
  void swap(Db a, Db b);

  // Waits until one of the keys args[first, first + keys) holds a `type`, and then the command is
  // run again from the start. Whatever the handler writes after this call is the reply if the time
  // runs out (0 is never). Inside MULTI or a script it returns false, and that reply goes at once.
  // With no keys it only delays the reply.
  bool block(std::size_t first, std::size_t keys, storage::Type type, storage::Millis timeout);

  // Scripts.

  // Runs a command inside this transaction, with `out`'s protocol version, and settles it. The
  // caller has resolved it and checked its arity and flags. SELECT changes `selected`. It never
  // throws; if failure() is not empty afterwards, the script should stop.
  // With `use_reserve`, even a kDenyOom command gets Intent::Shrink.
  void call(const Command& nested, Args nested_args, proto::Writer& out, Db& selected,
            bool use_reserve = false) noexcept;
  // Counts a nested command that the caller refuses to run. `nested` is null if it is unknown.
  void count_rejection(const Command* nested, std::string_view error);
  // Runs `action` if the transaction commits, before it unlocks. It must not call into storage.
  void on_commit(std::function<void()> action);
  // The error that this transaction is going to end with, or nothing.
  [[nodiscard]] std::string_view failure() const;
  // Undoes the whole transaction when the handler returns, and makes `error` the only reply.
  void fail(std::string_view error);
  // A kScript command that is past its time limit calls this every so often. From the first call
  // until it returns, other clients get `busy_error` (a literal), except for kAllowBusy commands,
  // which run on any worker's thread or inside this call. False if the server is stopping: the
  // transaction has then failed, and the script must end.
  [[nodiscard]] bool serve_while_busy(std::string_view busy_error);

  // For the commands that are part of the core: connections, MULTI, pub/sub.
  [[nodiscard]] Dispatcher& dispatcher() const { return dispatcher_; }

 private:
  friend class Dispatcher;
  static constexpr std::uint8_t kInExec = 1;
  static constexpr std::uint8_t kInScript = 2;

  Context(Dispatcher& dispatcher, Client& client, const Command& spec, Args request,
          proto::Writer& out, Db selected);

  // The count rises only while the key's lock is held, or where order does not matter.
  [[nodiscard]] bool observed() const { return observers_.load(std::memory_order_relaxed) != 0; }
  void record(Db in, std::string_view key, Event type, std::string_view event);

  Dispatcher& dispatcher_;
  Client& client_;
  const storage::Session& session_;
  const std::atomic<std::uint32_t>& observers_;
  storage::Txn* txn_ = nullptr;
  std::size_t hashed_position_ = 0;  // the argument whose hash the prefetch has computed
  storage::KeyHash hash_{};
  std::uint32_t changes_ = 0;
  Touch read_touch_ = Touch::Read;
  std::uint8_t nesting_ = 0;
};

}  // namespace dewar::server
