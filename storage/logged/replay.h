// Applies a log's changes to a value of the same type, in any form. Any bytes are safe.
#pragma once

#include "storage/base/changes.h"
#include "storage/types/object.h"

namespace dewar::storage {

// False if the next change makes no sense or is cut short, and then the value is as it was. Only in
// the second case is `in` no longer ok().
[[nodiscard]] bool replay_change(Object& value, ChangeReader& in);

[[nodiscard]] inline bool replay(Object& value, std::string_view changes) {
  for (ChangeReader in(changes); !in.done();) {
    if (!replay_change(value, in)) return false;
  }
  return true;
}

}  // namespace dewar::storage
