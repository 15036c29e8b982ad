// OBJECT. None of its subcommands counts as a use of the key.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "proto/numbers.h"
#include "server/dispatch/context.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace object_family {
namespace {

using storage::Item;
using storage::Type;

// Redis's default limits on its compact encodings.
constexpr std::size_t kMaxEmbeddedBytes = 44;
constexpr std::size_t kMaxIntsetEntries = 512;
constexpr std::size_t kMaxListpackHashFields = 512;
constexpr std::size_t kMaxListpackMembers = 128;
constexpr std::size_t kMaxListpackEntryBytes = 64;
constexpr std::size_t kMaxListpackListBytes = 8192;

template <class Collection>
bool fits_listpack(const Collection& collection, std::size_t max_entries) {
  if (collection.size() > max_entries) return false;
  struct Measure {
    void operator()(std::string_view text, double /*score*/ = 0) const {
      longest = std::max(longest, text.size());
    }
    void operator()(std::string_view field, std::string_view value) const {
      longest = std::max({longest, field.size(), value.size()});
    }
    std::size_t& longest;
  };
  std::size_t longest = 0;
  collection.for_each(Measure{longest});
  return longest <= kMaxListpackEntryBytes;
}

std::string_view list_encoding(const storage::List& list) {
  std::size_t bytes = 0;
  list.walk(0, list.size(), storage::Order::Forward, [&](std::string_view element) {
    bytes += element.size() + 2;
    return bytes <= kMaxListpackListBytes;
  });
  return bytes <= kMaxListpackListBytes ? "listpack" : "quicklist";
}

std::string_view set_encoding(const storage::Set& set) {
  bool integers = set.size() <= kMaxIntsetEntries;
  if (integers) {
    set.for_each([&](std::string_view member) {
      integers = integers && proto::parse_integer(member).has_value();
    });
  }
  if (integers) return "intset";
  return fits_listpack(set, kMaxListpackMembers) ? "listpack" : "hashtable";
}

std::string_view hash_encoding(const storage::Hash& hash) {
  if (!fits_listpack(hash, kMaxListpackHashFields)) return "hashtable";
  return hash.has_deadlines() ? "listpackex" : "listpack";
}

// Clients know only Redis's names, so this is the one that Redis would give the same value if it
// were loaded afresh. It says nothing of how the value is kept here.
std::string_view encoding_name(storage::Txn& txn, const Item& item) {
  switch (item.type) {
    case Type::List: return list_encoding(txn.view<storage::List>(item));
    case Type::Set: return set_encoding(txn.view<storage::Set>(item));
    case Type::SortedSet:
      return fits_listpack(txn.view<storage::SortedSet>(item), kMaxListpackMembers) ? "listpack"
                                                                                    : "skiplist";
    case Type::Hash: return hash_encoding(txn.view<storage::Hash>(item));
    case Type::Stream: return "stream";
    default:
      if (txn.string_size(item) > kMaxEmbeddedBytes) return "raw";
      return proto::parse_integer(txn.string(item)) ? "int" : "embstr";
  }
}

// Answers null if the key is missing.
Item subject(Context& c) {
  const Item item = c.find(c.key(2), storage::Touch::None);
  if (!item) c.reply.null();
  return item;
}

void encoding(Context& c) {
  if (const Item item = subject(c)) c.reply.bulk(encoding_name(c.txn(), item));
}

// The index rates a key from 0 to 3, which cannot rank the hot ones. Their sampled uses can.
void freq(Context& c) {
  constexpr std::uint64_t kFewUses = 16;
  const Item item = subject(c);
  if (!item) return;
  const std::uint64_t uses = c.shared().hot_keys.lasting.uses_of(c.db, c.args[2], steady_millis());
  c.reply.integer(uses < kFewUses ? item.frequency
                                  : std::min(std::lround(8 * std::log2(uses)), 255L));
}

void idletime(Context& c) {
  if (subject(c)) c.reply.error("ERR idle time is not tracked; OBJECT FREQ tells of recent use");
}

void refcount(Context& c) {
  if (subject(c)) c.reply.integer(1);
}

constexpr KeyPositions kKeyAfterSubcommand{2, 2, 1};

constexpr CommandSpec kObjectSubcommands[] = {
    {"object|encoding", encoding, 3, kReadOnly, kKeyAfterSubcommand.with(kPeeks), Group::Generic,
     "2.2.3", "key", "Names the encoding that Redis would choose for the value."},
    {"object|freq", freq, 3, kReadOnly, kKeyAfterSubcommand.with(kPeeks), Group::Generic, "4.0.0",
     "key", "Rates the key's recent use, from 0 to 255."},
    {"object|idletime", idletime, 3, kReadOnly, kKeyAfterSubcommand.with(kPeeks), Group::Generic,
     "2.2.3", "key", "An error, because no idle time is kept."},
    {"object|refcount", refcount, 3, kReadOnly, kKeyAfterSubcommand.with(kPeeks), Group::Generic,
     "2.2.3", "key", "Always 1, because keys share no values."},
    {"object|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Generic, "6.2.0", "",
     "Lists the subcommands."},
};

constexpr CommandSpec kCommands[] = {
    {"object", nullptr, -2, 0, kNoKeys, Group::Generic, "2.2.3", "", "Looks at how a key is kept.",
     kObjectSubcommands},
};

}  // namespace
}  // namespace object_family

CommandFamily object_commands() { return object_family::kCommands; }

}  // namespace dewar::server
