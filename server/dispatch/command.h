// The one table of commands. It drives dispatch, locking, access rules, COMMAND and the docs.
//
// A family's file ends with its rows, and server/commands/families.cpp lists the families:
//
//   constexpr CommandSpec kStringCommands[] = {
//       {"get", get, 2, kReadOnly | kFast, kOneKey, Group::String, "1.0.0", "key",
//        "Returns the string at a key."},
//   };
//   CommandFamily string_commands() { return kStringCommands; }
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/acl/catalog.h"
#include "server/base/args.h"
#include "server/dispatch/key_flags.h"
#include "storage/base/basics.h"

namespace dewar::server {

struct Renaming;
class Context;
class Server;
class ShortcutContext;

using Handler = void (*)(Context&);

enum CommandFlag : std::uint32_t {
  kReadOnly = 1U << 0,    // reads keys; CLIENT TRACKING remembers them
  kWrite = 1U << 1,       // Intent::Shrink, unless it is also kDenyOom
  kDenyOom = 1U << 2,     // may add data: Intent::Grow
  kNoKeyspace = 1U << 3,  // gets no transaction
  kWholeStore = 1U << 4,  // locks every key of every database
  kBlocking = 1U << 5,    // may call Context::block()
  kNoScript = 1U << 6,    // a script may not call it
  kScript = 1U << 7,      // runs a script: whole store, and may call Context::serve_while_busy()
  kAdmin = 1U << 8,       // hidden from MONITOR; with kNoKeyspace, it may wait (outside MULTI)
  kPubSub = 1U << 9,
  kFast = 1U << 10,
  kDangerous = 1U << 11,    // in the @dangerous category, as kAdmin commands are
  kNoAuth = 1U << 12,       // allowed before AUTH
  kNoMulti = 1U << 13,      // refused inside MULTI
  kAllowBusy = 1U << 14,    // allowed while a script is over its time; needs kNoKeyspace
  kMayWrite = 1U << 15,     // not kWrite, yet held by CLIENT PAUSE WRITE: EVAL, PUBLISH, PFCOUNT
  kSkipMonitor = 1U << 16,  // the dispatcher does not show it to MONITOR
  kSkipSlowLog = 1U << 17,
  kNotQueued = 1U << 18,    // runs at once inside MULTI
  kInSubscribe = 1U << 19,  // allowed on a subscribed RESP2 connection
  kUnsupported = 1U << 20,  // a Redis command that only answers that Dewar lacks it
  kScansShards = 1U << 21,  // locks one shard at a time, but the whole store inside MULTI
  kRunsQueue = 1U << 22,    // EXEC, which takes on the flags and keys of the queued commands
  kWatches = 1U << 23,      // WATCH, whose failure makes the client dirty
  // A user needs the right to these.
  kNamesChannel = 1U << 24,    // args[1] is a channel
  kNamesChannels = 1U << 25,   // every argument is one
  kNamesPatterns = 1U << 26,   // every argument is a pattern of channels
  kTriesKeysFirst = 1U << 30,  // a kScript command that can first run under its keys' locks alone
};

enum class Group : std::uint8_t {
  Generic,
  String,
  Bitmap,
  HyperLogLog,
  Hash,
  List,
  Set,
  SortedSet,
  Connection,
  Transactions,
  PubSub,
  Scripting,
  Server,
  Cluster,
  Stream,
  Geo,
};
// As COMMAND DOCS spells it: "sorted-set".
[[nodiscard]] std::string_view name(Group group);

// The keys that a request will use, as a KeyFinder reports them.
class KeyList {
 public:
  static constexpr storage::Db kSelectedDb = ~storage::Db{0};
  struct Entry {
    std::size_t position;
    storage::Db db;
  };

  void add(std::size_t position) { entries.push_back({position, kSelectedDb}); }
  // The same for a key in a named database (MOVE, COPY), which must exist.
  void add_in(storage::Db db, std::size_t position) { entries.push_back({position, db}); }
  // Adds the keys that follow a count at args[position], if that many arguments follow.
  void add_counted(Args args, std::size_t position);

  std::vector<Entry> entries;
  bool whole_store = false;  // set it if other keys will be used too (SORT BY)
};

// Sees a request of the right arity but otherwise unchecked. It must add every key that the
// handler will touch, and may leave out what the handler will refuse.
using KeyFinder = void (*)(Args args, KeyList& keys);

struct KeyPositions {
  int first = 0;  // 0 for none
  int last = 0;   // negative counts from the end
  int step = 0;
  KeyFinder find = nullptr;  // if set, it finds the keys, and the rest only serve COMMAND

  // What the command does to its first key and to the others, as in kTwoKeys.with(kPops, kInserts).
  // If the row does not say, it is kReads for a kReadOnly command and kReadsAndUpdates for any
  // other. Those need the most, so saying nothing never lets a user do too much.
  KeyFlags first_flags = 0;
  KeyFlags other_flags = 0;
  KeyFlags (*flags_of)(Args args) = nullptr;  // if set, it decides for each request

  // For COMMAND: where "numkeys" is, if `find` goes by one, and how far apart the keys after it
  // are.
  int count_position = 0;
  int counted_step = 0;

  [[nodiscard]] constexpr KeyPositions counted_at(int position, int apart = 1) const {
    return {first, last, step, find, first_flags, other_flags, flags_of, position, apart};
  }
  [[nodiscard]] constexpr KeyPositions with(KeyFlags all) const { return with(all, all); }
  [[nodiscard]] constexpr KeyPositions with(KeyFlags of_first, KeyFlags of_others) const {
    return {first, last, step, find, of_first, of_others, nullptr, count_position, counted_step};
  }
  [[nodiscard]] constexpr KeyPositions with(KeyFlags (*by_request)(Args args)) const {
    return {first, last, step, find, 0, 0, by_request, count_position, counted_step};
  }
};
inline constexpr KeyPositions kNoKeys{};
inline constexpr KeyPositions kOneKey{1, 1, 1};
inline constexpr KeyPositions kTwoKeys{1, 2, 1};
inline constexpr KeyPositions kAllKeys{1, -1, 1};

// Does what the handler would, where storage::Session can do that without a transaction. If it
// returns false or throws, it has changed nothing: its reply is taken back, and the handler runs.
// The request has been admitted, and `hash` is that of its one key, args[1].
using ShortcutHandler = bool (*)(const ShortcutContext& c, Args args, storage::KeyHash hash);

// Says whether a request for a kMayWrite command is sure not to write, as a script with the flag
// no-writes is. It runs on any worker, with no key locked.
using ReadOnlyTest = bool (*)(Server& server, Args args);

struct CommandSpec;
using CommandFamily = std::span<const CommandSpec>;

struct CommandSpec {
  std::string_view name;      // lower case; a subcommand's is "config|get"
  Handler handler = nullptr;  // may be null if there are subcommands
  int arity = 0;              // counts the name; -N is N or more
  std::uint32_t flags = 0;
  KeyPositions keys{};
  Group group = Group::Generic;
  std::string_view since{};   // the Redis version that brought it
  std::string_view syntax{};  // the arguments: "key value [NX | XX] [EX seconds]"
  std::string_view summary{};
  CommandFamily subcommands{};
  ShortcutHandler shortcut = nullptr;
  ReadOnlyTest only_reads = nullptr;

  [[nodiscard]] constexpr bool has(std::uint32_t any_of) const { return (flags & any_of) != 0; }
  [[nodiscard]] constexpr bool accepts(std::size_t argc) const {
    return arity >= 0 ? argc == static_cast<std::size_t>(arity)
                      : argc >= static_cast<std::size_t>(-arity);
  }
};

// The handler for any "name|help" row: it lists the subcommands from the table.
void subcommand_help(Context& c);

// Appends the keys of a request that has the right arity.
void find_keys(const CommandSpec& spec, Args args, KeyList& keys);
// As COMMAND INFO lists them: "readonly", "fast".
[[nodiscard]] std::vector<std::string_view> flag_names(const CommandSpec& spec);

struct Command : CommandSpec {
  std::size_t id = 0;  // its index in CommandTable::all() and in the statistics
  const Command* parent = nullptr;
  std::span<const Command> children{};
  // What a request must call a top-level command. It is empty if rename-command has hidden it.
  std::string_view request_name{};
  acl::Categories categories = 0;
};

class CommandTable {
 public:
  // Throws config::Error if a renaming cannot be applied.
  explicit CommandTable(const std::vector<CommandFamily>& families,
                        std::span<const Renaming> renamings = {});
  CommandTable(const CommandTable&) = delete;
  CommandTable& operator=(const CommandTable&) = delete;

  // Finds a command by its name in any case, or a subcommand as "config|get". Returns null if there
  // is none.
  [[nodiscard]] const Command* find(std::string_view name) const;
  // Finds a top-level command by the name in its row, whatever rename-command has done to it.
  [[nodiscard]] const Command* find_original(std::string_view name) const;
  // Returns the command or subcommand that a request would run, or null if that is unknown. The
  // arity is not checked.
  [[nodiscard]] const Command* resolve(Args args) const;

  // Sorted by name.
  [[nodiscard]] std::span<const Command> top_level() const { return all().first(top_level_); }
  // The top-level commands, followed by every subcommand.
  [[nodiscard]] std::span<const Command> all() const { return commands_; }
  [[nodiscard]] acl::Catalog catalog() const { return catalog_; }

 private:
  [[nodiscard]] const Command* find_top_level(std::string_view name) const;
  void rename(const Renaming& renaming);

  std::vector<Command> commands_;
  std::vector<acl::CatalogEntry> catalog_;
  std::list<std::string> new_names_;
  std::size_t top_level_ = 0;
  std::vector<const Command*> slots_;  // open addressing over the top level
};

}  // namespace dewar::server
