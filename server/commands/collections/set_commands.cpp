#include <algorithm>
#include <limits>
#include <unordered_set>
#include <vector>

#include "server/commands/collections/collections.h"
#include "storage/types/member_hash.h"
#include "storage/types/set.h"

namespace dewar::server {
namespace {

using storage::Set;

void sadd(Context& c) {
  const storage::Key key = c.key(1);
  Set* set = c.edit_or_create<Set>(key);
  if (set == nullptr) return;
  std::int64_t added = 0;
  for (const std::string_view member : c.args.subspan(2)) added += set->add(member);
  if (added > 0) c.changed(key, Event::Set, "sadd");
  c.reply.integer(added);
}

void sismember(Context& c) {
  const auto set = c.view<Set>(c.key(1));
  if (!set.refused) c.reply.integer(set && set->contains(c.args[2]));
}

void smismember(Context& c) {
  const auto set = c.view<Set>(c.key(1));
  if (set.refused) return;
  c.reply.array(c.args.size() - 2);
  for (const std::string_view member : c.args.subspan(2)) {
    c.reply.integer(set && set->contains(member));
  }
}

void reply_with_set(Context& c, const Set& set) {
  c.reply.set(set.size());
  set.for_each([&](std::string_view member) { c.reply.bulk(member); });
}

void smembers(Context& c) {
  const auto set = c.view<Set>(c.key(1));
  if (!set.refused) set ? reply_with_set(c, *set) : c.reply.set(0);
}

void smove(Context& c) {
  const storage::Key from = c.key(1);
  const storage::Key to = c.key(2);
  const std::string_view member = c.args[3];
  const auto source = c.edit<Set>(from);
  if (source.refused) return;
  if (!source) return c.reply.integer(0);
  if (from.name == to.name) return c.reply.integer(source->contains(member));
  if (c.wrong_type(c.find(to, storage::Touch::None), Set::kType)) return;
  if (!source->erase(member)) return c.reply.integer(0);
  shrunk(c, from, *source, "srem");
  // The first edit ends before the second begins, so that each logged set is charged for its own
  // DRAM.
  c.txn().end_command();
  Set* target = c.edit_or_create<Set>(to);
  if (target == nullptr) return;
  if (target->add(member)) c.changed(to, Event::Set, "sadd");
  c.reply.integer(1);
}

void spop(Context& c) {
  if (c.args.size() > 3) return c.syntax_error();
  const bool counted = c.args.size() == 3;
  const auto wanted = counted ? c.count(2) : 1;
  if (!wanted) return;
  const storage::Key key = c.key(1);
  const auto set = c.edit<Set>(key);
  if (set.refused) return;
  if (!set || *wanted == 0) return counted ? c.reply.set(0) : c.reply.null();

  const std::size_t count = std::min<std::size_t>(*wanted, set->size());
  if (counted) c.reply.set(count);
  storage::BacklogText* const removal = c.replicate_instead();
  if (removal != nullptr) {
    removal->begin(c.db, 2 + count);
    removal->word("SREM");
    removal->word(key.name);
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view member = set->random();
    c.reply.bulk(member);
    if (removal != nullptr) removal->word(member);
    set->erase(member);
  }
  shrunk(c, key, *set, "spop");
}

// Null stands for a missing key.
using SetOperands = std::vector<const Set*>;
using SetMembers = std::vector<std::string_view>;

std::optional<SetOperands> view_sets(Context& c, std::size_t first, std::size_t end) {
  SetOperands sets;
  for (std::size_t i = first; i < end; ++i) {
    const auto set = c.view<Set>(c.key(i));
    if (set.refused) return std::nullopt;
    sets.push_back(set.value);
  }
  return sets;
}

// It may stop once it has found `enough` members.
SetMembers common_members(SetOperands& sets, std::size_t enough) {
  constexpr std::size_t kBatch = 256;
  SetMembers members;
  if (std::find(sets.begin(), sets.end(), nullptr) != sets.end()) return members;
  std::stable_sort(sets.begin(), sets.end(),
                   [](auto* a, auto* b) { return a->size() < b->size(); });
  std::uint64_t cursor = 0;
  do {
    cursor = sets[0]->scan(cursor, std::max(enough, kBatch), [&](std::string_view member) {
      const auto has = [&](const Set* set) { return set->contains(member); };
      if (std::all_of(sets.begin() + 1, sets.end(), has)) members.push_back(member);
    });
  } while (cursor != 0 && members.size() < enough);
  return members;
}

SetMembers set_intersection(SetOperands& sets) {
  return common_members(sets, std::numeric_limits<std::size_t>::max());
}

SetMembers set_difference(SetOperands& sets) {
  SetMembers members;
  if (sets[0] == nullptr) return members;
  std::erase(sets, nullptr);
  sets[0]->for_each([&](std::string_view member) {
    const auto has = [&](const Set* set) { return set->contains(member); };
    if (std::none_of(sets.begin() + 1, sets.end(), has)) members.push_back(member);
  });
  return members;
}

// In the order that a small set of these members would have.
SetMembers set_union(SetOperands& sets) {
  SetMembers members;
  std::unordered_set<std::string_view, storage::MemberHasher> seen;
  bool integers = true;
  std::erase(sets, nullptr);
  for (const Set* set : sets) {
    set->for_each([&](std::string_view member) {
      if (!seen.insert(member).second) return;
      members.push_back(member);
      integers = integers && storage::integer_member(member);
    });
  }
  if (integers) {
    std::sort(members.begin(), members.end(), [](std::string_view a, std::string_view b) {
      return storage::integer_member(a) < storage::integer_member(b);
    });
  }
  return members;
}

template <SetMembers (*Combine)(SetOperands&)>
void reply_with_combined(Context& c) {
  auto sets = view_sets(c, 1, c.args.size());
  if (!sets) return;
  const SetMembers members = Combine(*sets);
  c.reply.set(members.size());
  for (const std::string_view member : members) c.reply.bulk(member);
}

template <SetMembers (*Combine)(SetOperands&)>
void store_combined(Context& c) {
  auto sets = view_sets(c, 2, c.args.size());
  if (!sets) return;
  const SetMembers members = Combine(*sets);
  store_result<Set>(c, members.empty(), [&](Set& result) {
    for (const std::string_view member : members) result.add(member);
  });
}

void sintercard(Context& c) {
  constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();
  const auto numkeys = c.integer_in(1, 1, kNoLimit, "ERR numkeys should be greater than 0");
  if (!numkeys) return;
  const std::size_t end = 2 + static_cast<std::size_t>(*numkeys);
  if (end > c.args.size()) {
    return c.reply.error("ERR Number of keys can't be greater than number of args");
  }
  std::size_t limit = kNoLimit;
  for (std::size_t i = end; i < c.args.size(); i += 2) {
    if (i + 1 == c.args.size() || !c.is(i, "limit")) return c.syntax_error();
    const auto given = c.count(i + 1, "ERR LIMIT can't be negative");
    if (!given) return;
    limit = *given == 0 ? kNoLimit : *given;
  }
  auto sets = view_sets(c, 2, end);
  if (sets) c.reply.integer(std::min(common_members(*sets, limit).size(), limit));
}

constexpr CommandSpec kSetCommands[] = {
    {"sadd", sadd, -3, kFastGrow, kOneKey.with(kInserts), Group::Set, "1.0.0",
     "key member [member ...]", "Puts members in a set, and counts the new ones."},
    {"scard", collection_size<Set>, 2, kFastRead, kOneKey.with(kPeeks), Group::Set, "1.0.0", "key",
     "Counts a set's members."},
    {"sdiff", reply_with_combined<set_difference>, -2, kReadOnly, kAllKeys, Group::Set, "1.0.0",
     "key [key ...]", "Lists the members that only the first set has."},
    {"sdiffstore", store_combined<set_difference>, -3, kGrow, kAllKeys.with(kOverwrites, kReads),
     Group::Set, "1.0.0", "destination key [key ...]",
     "Saves the members that only the first set has."},
    {"sinter", reply_with_combined<set_intersection>, -2, kReadOnly, kAllKeys, Group::Set, "1.0.0",
     "key [key ...]", "Lists the members that every set has."},
    {"sintercard", sintercard, -3, kReadOnly, kCountedKeys<1>, Group::Set, "7.0.0",
     "numkeys key [key ...] [LIMIT limit]", "Counts the members that every set has."},
    {"sinterstore", store_combined<set_intersection>, -3, kGrow, kAllKeys.with(kOverwrites, kReads),
     Group::Set, "1.0.0", "destination key [key ...]", "Saves the members that every set has."},
    {"sismember", sismember, 3, kFastRead, kOneKey.with(kPeeks), Group::Set, "1.0.0", "key member",
     "Says whether a set has a member."},
    {"smembers", smembers, 2, kReadOnly, kOneKey, Group::Set, "1.0.0", "key", "Reads a whole set."},
    {"smismember", smismember, -3, kFastRead, kOneKey, Group::Set, "6.2.0",
     "key member [member ...]", "Says which of several members a set has."},
    {"smove", smove, 4, kFastWrite, kTwoKeys.with(kPops, kInserts), Group::Set, "1.0.0",
     "source destination member", "Takes a member out of one set and puts it in another."},
    {"spop", spop, -2, kFastWrite, kOneKey.with(kPops), Group::Set, "1.0.0", "key [count]",
     "Takes random members out of a set."},
    {"srandmember", random_members<Set>, -2, kReadOnly, kOneKey, Group::Set, "1.0.0", "key [count]",
     "Picks members at random; a negative count allows repeats."},
    {"srem", erase_members<Set>, -3, kFastWrite, kOneKey.with(kDeletesFrom), Group::Set, "1.0.0",
     "key member [member ...]", "Takes members out of a set."},
    {"sscan", scan_members<Set>, -3, kReadOnly, kOneKey, Group::Set, "2.8.0",
     "key cursor [MATCH pattern] [COUNT count]", "Reads a set a part at a time."},
    {"sunion", reply_with_combined<set_union>, -2, kReadOnly, kAllKeys, Group::Set, "1.0.0",
     "key [key ...]", "Lists the members that any of the sets has."},
    {"sunionstore", store_combined<set_union>, -3, kGrow, kAllKeys.with(kOverwrites, kReads),
     Group::Set, "1.0.0", "destination key [key ...]",
     "Saves the members that any of the sets has."},
};

}  // namespace

CommandFamily set_commands() { return kSetCommands; }

}  // namespace dewar::server
