// The compiled scripts of EVAL and SCRIPT LOAD, and the interpreter that they run in.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "server/lua/api.h"
#include "server/lua/run.h"

namespace dewar::server::lua {

// Guarded by the lock on the whole store, except where a member says otherwise.
class ScriptCache {
 public:
  struct Script {
    Sha1Hex sha;
    std::string source;
    std::optional<ScriptFlags> flags;
    int function = LUA_NOREF;  // in Lua's registry
    std::size_t bytes = 0;     // of source and code
    bool loaded = false;       // SCRIPT LOAD has named it
    // Workers that hold only some keys' locks change these, through std::atomic_ref.
    mutable bool peeked = false;          // since it last moved to the back of its queue
    mutable std::uint8_t runs_alone = 0;  // this many more times, since it has had to
  };

  explicit ScriptCache(std::string_view version);

  // Call it before each use. A lower limit evicts scripts, which could otherwise take all of it.
  void set_limit(std::size_t bytes);

  // The SHA1 may be in upper or lower case. A result lasts until the next set_limit(), add() or
  // flush().
  [[nodiscard]] const Script* find(std::string_view sha);
  // Compiles the source unless it is cached already. If it cannot, it replies with an error and
  // returns null.
  [[nodiscard]] const Script* add(proto::Writer& reply, std::string_view source, bool loaded);
  void flush();
  // The least recently used first.
  [[nodiscard]] const std::list<Script>& scripts(bool loaded) const {
    return loaded ? loaded_ : evaluated_;
  }
  // These two need only keep out whoever takes the whole store.
  [[nodiscard]] const Script* peek(std::string_view sha) const;
  [[nodiscard]] const Script* peek_source(std::string_view source) const;
  [[nodiscard]] std::size_t limit() const { return vm_.limit(); }
  [[nodiscard]] bool reached_limit() const { return vm_.reached_limit(); }

  void run(Context& c, RunWorkspace& space, const Script& script, std::size_t keys);

  // These are safe from any thread.
  [[nodiscard]] bool contains(std::string_view sha) const;
  // Returns no flags for a script that is not cached.
  [[nodiscard]] ScriptFlags flags_of(std::string_view sha) const;
  [[nodiscard]] std::size_t vm_bytes() const { return vm_.reported_use(); }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t source_bytes() const { return source_bytes_; }
  [[nodiscard]] std::size_t evictions() const { return evictions_; }

 private:
  using Queue = std::list<Script>;  // the least recently used first

  Queue& queue_of(const Script& script) { return script.loaded ? loaded_ : evaluated_; }
  const Script* touch(Queue::iterator script, bool loaded);
  const Script* insert(Script script);
  void make_room(std::size_t bytes, bool loaded) noexcept;
  void drop_oldest(Queue& queue) noexcept;
  void set_arguments(Args keys, Args arguments);

  Vm vm_;
  int globals_ = LUA_NOREF;
  Queue evaluated_;
  Queue loaded_;
  // Changing by_sha_ takes this too, so that contains() and flags_of() need not lock the store.
  mutable std::mutex by_sha_mutex_;
  std::unordered_map<std::string_view, Queue::iterator> by_sha_;
  // With this, EVAL need not compute a SHA1.
  std::unordered_map<std::string_view, Queue::iterator> by_source_;
  std::size_t bytes_ = 0;
  std::atomic<std::size_t> count_{0};
  std::atomic<std::size_t> source_bytes_{0};
  std::atomic<std::size_t> evictions_{0};
};

}  // namespace dewar::server::lua
