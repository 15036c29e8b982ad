#include "storage/logged/replay.h"

#include <cmath>

#include "storage/logged/opcodes.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/long_string.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::storage {
namespace {

bool replay_on(LongString& string, ChangeReader& in) {
  const std::uint8_t opcode = in.opcode();
  const std::uint64_t offset = in.number();
  const std::string_view text = in.text();
  if (!in.ok() || opcode != opcodes::string::kWrite) return false;
  if (offset > kMaxStringBytes || text.size() > kMaxStringBytes - offset) return false;
  string.write_at(offset, text);
  return true;
}

bool replay_on(List& list, ChangeReader& in) {
  using namespace opcodes::list;
  const std::uint8_t opcode = in.opcode();
  const std::uint64_t index = opcode == kAppend ? list.size() : in.number();
  if (index > list.size()) return false;
  if (opcode == kErase) {
    const std::uint64_t count = in.number();
    if (!in.ok() || count > list.size() - index) return false;
    list.erase(index, count);
    return true;
  }
  const std::string_view element = in.text();
  if (!in.ok()) return false;
  if (opcode == kAppend || opcode == kInsert) {
    list.insert(index, element);
  } else if (opcode == kSet && index < list.size()) {
    list.set(index, element);
  } else {
    return false;
  }
  return true;
}

bool replay_on(Set& set, ChangeReader& in) {
  using namespace opcodes::set;
  const std::uint8_t opcode = in.opcode();
  const std::string_view member = in.text();
  return in.ok() && (opcode == kAdd ? set.add(member) : opcode == kErase && set.erase(member));
}

bool replay_on(SortedSet& set, ChangeReader& in) {
  using namespace opcodes::sorted_set;
  switch (in.opcode()) {
    case kSet: {
      const std::string_view member = in.text();
      const double score = in.real();
      if (!in.ok() || std::isnan(score)) return false;
      set.set(member, score);
      return true;
    }
    case kErase: {
      const std::string_view member = in.text();
      return in.ok() && set.erase(member);
    }
    case kEraseRanks: {
      const std::uint64_t first = in.number();
      const std::uint64_t count = in.number();
      if (!in.ok() || first > set.size() || count > set.size() - first) return false;
      set.erase_ranks(first, count);
      return true;
    }
    default: return false;
  }
}

bool replay_on(Hash& hash, ChangeReader& in) {
  using namespace opcodes::hash;
  const std::uint8_t opcode = in.opcode();
  const std::string_view field = in.text();
  if (opcode != kSet) return opcode == kErase && in.ok() && hash.erase(field);
  const std::string_view value = in.text();
  if (in.ok()) hash.set(field, value);
  return in.ok();
}

}  // namespace

bool replay_change(Object& value, ChangeReader& in) {
  switch (value.type()) {
    case Type::String: return replay_on(static_cast<LongString&>(value), in);
    case Type::List: return replay_on(static_cast<List&>(value), in);
    case Type::Set: return replay_on(static_cast<Set&>(value), in);
    case Type::SortedSet: return replay_on(static_cast<SortedSet&>(value), in);
    case Type::Hash: return replay_on(static_cast<Hash&>(value), in);
    default: return false;
  }
}

}  // namespace dewar::storage
