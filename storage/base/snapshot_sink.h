// Where a snapshot's keys go.
#pragma once

#include <stdexcept>

#include "storage/base/basics.h"

namespace dewar::storage {

class Object;

// A key as it was when the snapshot began. It may have expired. The views last for one call.
struct SnapshotKey {
  Db db = 0;
  std::string_view name;
  Millis expiry = kNoExpiry;
  const Object* object = nullptr;  // null for a string that is in `text`
  std::string_view text{};
};

class SnapshotSink {
 public:
  virtual ~SnapshotSink() = default;
  // If it throws, the snapshot has failed.
  virtual void add(const SnapshotKey& key) = 0;
};

// What becomes of a snapshot if a database is flushed before all its keys have been read.
enum class OnFlush : bool {
  Fail,
  SkipTheRest,  // for a replica, which is going to be sent the flush too
};

class SnapshotError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dewar::storage
