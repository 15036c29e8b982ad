// The value of a key that is edited in place. A transaction lends it out for one command.
//
// A view of an element lasts until the object is next changed. Once the transaction has failed, an
// object may act as if it were empty, and may ignore changes.
#pragma once

#include "storage/base/basics.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

// A subclass has `static constexpr Type kType`.
class Object {
 public:
  virtual ~Object() = default;

  [[nodiscard]] virtual Type type() const = 0;
  // A collection that is left empty takes its key with it.
  [[nodiscard]] virtual bool empty() const = 0;
};

}  // namespace dewar::storage
