#include "storage/logged/logged_object.h"

#include "storage/logged/logged_hash.h"
#include "storage/logged/logged_list.h"
#include "storage/logged/logged_set.h"
#include "storage/logged/logged_sorted_set.h"
#include "storage/logged/logged_string.h"
#include "storage/logged/replay.h"

namespace dewar::storage {

std::unique_ptr<LoggedObject> make_object(Type type) {
  switch (type) {
    case Type::String: return std::make_unique<LoggedString>();
    case Type::List: return std::make_unique<LoggedList>();
    case Type::Set: return std::make_unique<LoggedSet>();
    case Type::SortedSet: return std::make_unique<LoggedSortedSet>();
    case Type::Hash: return std::make_unique<LoggedHash>();
    case Type::None:
    case Type::Stream: break;
  }
  return nullptr;
}

std::unique_ptr<LoggedObject> replay_object(Type type, std::string_view changes) {
  std::unique_ptr<LoggedObject> object = make_object(type);
  if (!object || !replay(object->value(), changes) || object->value().empty()) return nullptr;
  return object;
}

}  // namespace dewar::storage
