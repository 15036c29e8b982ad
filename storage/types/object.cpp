#include "storage/types/object.h"

#include "storage/types/blob.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::storage {

std::unique_ptr<Object> make_object(Type type) {
  switch (type) {
    case Type::String: return std::make_unique<Blob>();
    case Type::List: return std::make_unique<List>();
    case Type::Set: return std::make_unique<Set>();
    case Type::SortedSet: return std::make_unique<SortedSet>();
    case Type::Hash: return std::make_unique<Hash>();
    case Type::None: break;
  }
  return nullptr;
}

std::unique_ptr<Object> replay_object(Type type, std::string_view changes) {
  std::unique_ptr<Object> object = make_object(type);
  ChangeReader reader(changes);
  if (!object || !object->replay(reader) || object->empty()) return nullptr;
  return object;
}

}  // namespace dewar::storage
