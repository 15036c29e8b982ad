// The loaded libraries. The authoritative copy is in the pool, in storage::kSystemDb:
//
//   "libraries"        a random 8-byte stamp, then each library's name and a space
//   "library:<name>"   its source
//
// Every change writes a new stamp. What is compiled here is a cache, checked against the stamp
// before each use, so a transaction that is rolled back needs no undoing.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "server/lua/library.h"
#include "server/lua/run.h"

namespace dewar::server::lua {

// Guarded by the lock on the whole store, except where a member says otherwise.
class FunctionRegistry {
 public:
  using Libraries = std::map<std::string, std::shared_ptr<const Library>, std::less<>>;
  enum class Merge : std::uint8_t {
    Append,   // a library of the same name is an error
    Replace,  // it is replaced
    Flush,    // every library is removed first
  };

  explicit FunctionRegistry(std::string_view version) : loader_(version) {}

  // Call it at start-up, before any command.
  void load_from(storage::Store& store);

  [[nodiscard]] const Libraries& libraries(Context& c);
  // Finds a function by its name in upper or lower case. Returns null if there is none.
  [[nodiscard]] const Function* find(Context& c, std::string_view name);
  void run(Context& c, RunWorkspace& space, const Function& function, std::size_t keys);

  // Adds all of the sources. Otherwise it adds none, replies with an error, and returns false.
  [[nodiscard]] bool add(Context& c, Args sources, Merge merge);
  // Returns false if there is no such library.
  [[nodiscard]] bool remove(Context& c, std::string_view name);
  void flush(Context& c);

  // These are safe from any thread, and tell of what has been committed.
  // Whether there is a function of this name with the flag no-writes.
  [[nodiscard]] bool only_reads(std::string_view name) const;
  [[nodiscard]] std::size_t vm_bytes() const { return loader_.vm().reported_use(); }
  [[nodiscard]] std::size_t library_count() const { return library_count_; }
  [[nodiscard]] std::size_t function_count() const { return function_count_; }
  [[nodiscard]] std::size_t source_bytes() const { return source_bytes_; }

 private:
  using Functions = std::unordered_map<std::string, const Function*>;  // by lower-case name
  using Names = std::unordered_set<std::string>;                       // in lower case
  using KeyMaker = std::function<storage::Key(std::string_view)>;

  void catch_up(storage::Txn& txn, const KeyMaker& key_named);
  void store(Context& c, Libraries libraries);
  void adopt(Libraries libraries, std::uint64_t stamp);
  void publish();

  LibraryLoader loader_;
  Libraries libraries_;
  Functions functions_;
  std::shared_ptr<const Names> read_only_;  // the functions with the flag no-writes
  std::uint64_t stamp_ = 0;                 // 0 when there are no libraries
  std::string lower_name_;                  // kept so that find() does not allocate
  mutable std::mutex committed_mutex_;
  std::shared_ptr<const Names> committed_read_only_;  // guarded by committed_mutex_
  std::atomic<std::size_t> library_count_{0};
  std::atomic<std::size_t> function_count_{0};
  std::atomic<std::size_t> source_bytes_{0};
};

}  // namespace dewar::server::lua
