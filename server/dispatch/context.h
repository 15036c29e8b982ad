// What a command's handler works with.
//
// The arity has been checked, and the keys that the table names have been declared. The executor
// commits when the handler returns. If the handler throws or the commit fails, it takes back the
// writes, the reply and the changed() calls, and answers with the cause. So a handler checks its
// arguments, writes, calls changed(), and replies.
//
// State outside the store is not taken back. A handler changes it last, in a step that either
// happens whole or throws, and writes at most kReservedReplyBytes afterwards.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "server/base/text.h"
#include "server/dispatch/errors.h"
#include "server/dispatch/services.h"
#include "storage/txn.h"

namespace dewar::server {

class Executor;

// Gives the waiter of a deferred command to the thread that is to claim and finish it.
using HandOver = void (*)(Server& server, const std::shared_ptr<Waiter>& waiter);

// What a handler has asked for with Context::block() or defer().
struct BlockRequest {
  std::size_t first_key = 0;
  std::size_t key_count = 0;
  storage::Type type = storage::Type::None;
  storage::Millis timeout = 0;
  proto::Writer::Mark reply_start{};  // the reply from here on is the one for a timeout
  HandOver hand_over = nullptr;
  bool needs_keys = false;  // as in Waiter
  // What to run again, if not the request as it came. Its keys must be in the same places.
  std::shared_ptr<const StoredRequest> request{};
};

// What a request's try may do, or what the next one has to.
enum class Try : std::uint8_t {
  KeysOnly,  // a script that has locked only the keys that it declares
  Usual,     // it is undone if it misses a page
  Final,     // nothing undoes it but its own failure
};

// The state of one request while it runs. The commands inside EXEC or a script share it.
struct Execution {
  // Without a constructor all of it would be zeroed, which every request would feel.
  Execution(Services& of_worker, Executor& running, Client& sender, bool drops_reply = false)
      : services(of_worker), executor(running), client(sender), silent(drops_reply) {}

  Services& services;
  Executor& executor;
  Client& client;
  const bool silent;  // the reply is going to be dropped
  storage::Txn* txn = nullptr;
  std::string_view failure;  // the error that undoes the transaction, if there is one
  std::optional<BlockRequest> block;
  bool irreversible = false;
  Try attempt = Try::Usual;
  bool tentative = false;  // it may be undone without a trace
  bool undone = false;     // and has been, for want of a page or for the sake of `retry`
  std::optional<Try> retry;
  std::uint64_t nested_changes = 0;  // the commands inside it that have changed a key
};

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

  static constexpr std::uint8_t kInExec = 1;
  static constexpr std::uint8_t kInScript = 2;

  Context(Execution& execution, const Command& spec, Args request, proto::Writer& out, Db selected,
          std::uint8_t nesting = 0)
      : command(spec),
        args(request),
        reply(out),
        db(selected),
        execution_(execution),
        services_(execution.services),
        nesting_(nesting) {
    if (client().has(kNoTouch) && spec.name != "touch") read_touch_ = Touch::None;
  }

  const Command& command;
  const Args args;
  proto::Writer& reply;
  Db db;  // the selected database; SELECT assigns it

  [[nodiscard]] Server& server() const { return services_.server; }
  [[nodiscard]] SharedState& shared() const { return services_.shared; }
  [[nodiscard]] std::size_t worker() const { return services_.store.worker(); }
  // The counters of the worker that runs the command.
  [[nodiscard]] WorkerStats& stats() const { return services_.worker_state.stats; }
  // They last until the handler returns or changes them.
  [[nodiscard]] const Settings& settings() const { return services_.settings(); }
  [[nodiscard]] Client& client() const { return execution_.client; }
  // The request has been admitted. This is for what else a handler must know of users' rules.
  [[nodiscard]] Permissions& permissions() const { return services_.permissions; }
  // A kNoKeyspace command has one only inside EXEC or a script. A kAllowBusy command has none while
  // a script is busy.
  [[nodiscard]] bool has_txn() const { return execution_.txn != nullptr; }
  [[nodiscard]] storage::Txn& txn() const { return *execution_.txn; }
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
    return i == hashed_position_ ? Key{args[i], hash_} : key_named(args[i]);
  }
  // It borrows the name. Using a key that the table does not name needs the whole store.
  [[nodiscard]] Key key_named(std::string_view name) const {
    return services_.store.session().key(name);
  }

  // Txn::find, with CLIENT NO-TOUCH and the keymiss event. A write command passes Touch::Write.
  storage::Item find(const Key& key, Touch touch = Touch::Read) {
    const storage::Item item = txn().find(db, key, touch == Touch::Read ? read_touch_ : touch);
    if (!item && touch == Touch::Read && observed()) {
      services_.effects.add_notification(db, key.name, Event::KeyMiss, "keymiss");
    }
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
    return {&txn().view<T>(item)};
  }
  template <class T>
  [[nodiscard]] Found<T> edit(const Key& key) {
    const storage::Item item = find(key, Touch::Write);
    if (item.type != T::kType) return {nullptr, wrong_type(item, T::kType)};
    return {&txn().edit<T>(item)};
  }
  // Null only after WRONGTYPE. It calls created() for a new key.
  template <class T>
  [[nodiscard]] T* edit_or_create(const Key& key) {
    const Found<T> found = edit<T>(key);
    if (found || found.refused) return found.value;
    created(key);
    return &txn().create<T>(db, key);
  }

  // Effects. They happen if and when the transaction commits.

  // Call it after each write that changed a key, and once more with (Generic, "del") if that left
  // a collection empty. It serves WATCH, tracking, notifications and blocked clients. `event` is a
  // literal; an empty one sends no notification.
  void changed(const Key& key, Event type, std::string_view event) {
    changed(db, key, type, event);
  }
  void changed(Db in, const Key& key, Event type, std::string_view event) {
    changed_any_ = true;
    if (observed()) services_.effects.add_write(in, key.name, type, event);
  }
  // In place of changed(), for a write that Cause::Bookkeeping describes.
  void changed_bookkeeping(const Key& key, std::string_view event = {}) {
    changed_any_ = true;
    if (observed()) services_.effects.add_bookkeeping(db, key.name, event);
  }
  // For such a write that waiters must hear of after all.
  void wake(const Key& key) {
    if (observed()) services_.effects.add_wake(db, key.name);
  }
  // The "new" notification, for a key that did not exist. It comes before changed().
  void created(const Key& key) { created(db, key); }
  void created(Db in, const Key& key) {
    if (observed()) services_.effects.add_notification(in, key.name, Event::New, "new");
  }

  // Replication. A command that has called changed() is sent to replicas as it is. If it might have
  // another effect there, or an older server might not know it, it must say what to send instead.

  // Null unless this is a primary with a backlog. Only what is added to the result is then sent.
  [[nodiscard]] storage::BacklogText* replicate_instead();
  void replicate_instead(std::initializer_list<std::string_view> words);
  // The same, with commands that give the key the value and deadline that it has now. It must
  // not hold a stream.
  void replicate_value(const Key& key);
  // For a write that does not call changed().
  void replicate_as_is() { writes_unannounced_ = true; }
  // The executor calls this after the handler.
  void end_replication() {
    if (changed_any_ || writes_unannounced_) replicate_write();
  }

  // Use these in place of Txn's: they also tell watchers, trackers and blocked clients.
  void flush(Db which);
  void flush_all();
  void swap(Db a, Db b);

  // Waits until one of the keys args[first, first + keys) holds a `type`, and then the command is
  // run again from the start. Whatever the handler writes after this call is the reply if the time
  // runs out (0 is never). With no keys it only delays the reply. Inside MULTI or a script that
  // reply goes at once, and the result is null. Otherwise the result lets the handler set
  // BlockRequest's last two fields.
  BlockRequest* block(std::size_t first, std::size_t keys, storage::Type type,
                      storage::Millis timeout);

  // For a kNoKeyspace command, outside MULTI and scripts, that another thread will answer. It is
  // block() with no keys.
  void defer(HandOver hand_over, storage::Millis timeout = 0);

  // Sends a message, at the commit if there is a transaction. Returns the number of receivers.
  std::size_t publish(Subscription kind, std::string_view channel, std::string_view message);
  // For a command that cannot do all that may fail before it changes its client's state. If it
  // fails after this call, the connection is closed, since the client cannot know that state.
  void mark_irreversible() { execution_.irreversible = true; }

  // EXEC and scripts.

  // Whether this is a script that holds only the locks of its declared keys.
  [[nodiscard]] bool has_keys_only() const { return execution_.attempt == Try::KeysOnly; }
  // Whether such a script has all the locks that the command needs.
  [[nodiscard]] bool has_locks_for(const Command& nested, Args nested_args, Db selected) const;
  // If this try has too little for what comes next, it fails and the result is true. The request
  // then runs again, and nothing of this try is seen.
  [[nodiscard]] bool retries_as(Try needed) noexcept;
  // Runs the client's queued commands inside this transaction, unless the client is dirty.
  void run_queue();
  // Asks Admission about a nested command, which is null if it is unknown. Returns the error, or
  // nothing if the command may run. It counts a refusal.
  [[nodiscard]] std::string refusal_of(const Command* nested, Args nested_args, Caller caller);
  // Runs an admitted command for a script, with `out`'s protocol version. SELECT changes
  // `selected`. If failure() is not empty afterwards, the script must stop without using `out`.
  // With `use_reserve`, even a kDenyOom command gets Intent::Shrink.
  void call(const Command& nested, Args nested_args, proto::Writer& out, Db& selected,
            bool use_reserve = false) noexcept;
  // Runs `action` if the transaction commits, before it unlocks. It must not throw or call into
  // storage.
  void on_commit(std::function<void()> action);
  // Says that the reply passes on a nested command's error, which INFO has counted already.
  void mark_error_as_counted() { error_counted_ = true; }
  // The error that this transaction is going to end with, or nothing. It is a literal.
  [[nodiscard]] std::string_view failure() const;
  // Undoes the whole transaction when the handler returns, and makes `error`, a literal, the only
  // reply.
  void fail(std::string_view error) noexcept;
  // A kScript command that is past its time limit calls this every so often. From the first call
  // until it returns, other clients get `busy_error` (a literal), except for kAllowBusy commands,
  // which run on any worker's thread or inside this call. False if the server is stopping: the
  // transaction has then failed, and the script must end.
  [[nodiscard]] bool serve_while_busy(std::string_view busy_error);

  // For the dispatcher and the executor.

  [[nodiscard]] Execution& execution() const { return execution_; }
  // Spares key() the hash of args[position].
  void set_known_hash(std::size_t position, storage::KeyHash hash) {
    hashed_position_ = position;
    hash_ = hash;
  }
  [[nodiscard]] bool changed_any() const { return changed_any_; }
  [[nodiscard]] bool error_counted() const { return error_counted_; }

 private:
  [[nodiscard]] bool observed() const { return services_.effects.commit_point().observed(); }

  void replicate_write();

  Execution& execution_;
  Services& services_;
  std::size_t hashed_position_ = 0;
  storage::KeyHash hash_{};
  bool changed_any_ = false;
  bool writes_unannounced_ = false;
  bool replicated_ = false;
  bool error_counted_ = false;
  Touch read_touch_ = Touch::Read;
  const std::uint8_t nesting_;
};

}  // namespace dewar::server
