// A transaction's view of a key.
#pragma once

#include <string>

#include "storage/base/basics.h"

namespace dewar::storage {

enum class Intent : std::uint8_t {
  Read,    // changes nothing, except to drop a key that it finds expired
  Shrink,  // writes, but adds no data to speak of: allowed the pool's reserve when it is full
  Grow,
};

enum class Touch : std::uint8_t {
  Read,   // a use of the key, and a hit or a miss in the statistics
  Write,  // a use of the key
  None,   // leaves no trace
};

struct SizedKey {
  Db db;
  std::string name;
  std::uint64_t bytes;  // as Txn::footprint() counts them
};

// The result of find(). It and any view of its value are valid until that key is written, or the
// command ends with end_command() or commit().
class Item {
 public:
  explicit operator bool() const { return type != Type::None; }

  Type type = Type::None;
  Millis expiry = kNoExpiry;
  unsigned frequency = 0;  // recent uses, 0 to 3

 private:
  friend class Txn;
  friend class Collections;
  friend class LoggedValues;
  friend class SnapshotWalk;
  Db db_ = 0;
  Key key_;
  std::uint64_t slot_ = 0;
  const char* record_ = nullptr;
};

}  // namespace dewar::storage
