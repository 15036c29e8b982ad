// A value in its native DRAM form. In the pool it is a run of changes: a snapshot, then whatever
// its mutators have logged since. Replaying them into an empty object gives the same value.
#pragma once

#include <cstddef>
#include <memory>

#include "storage/base/basics.h"
#include "storage/base/dram.h"
#include "storage/types/changes.h"

namespace dewar::storage {

// A subclass has `static constexpr Type kType`, takes all of its memory from dram::, and
// allocates or frees nothing in its const members.
class Object : public dram::Allocated {
 public:
  virtual ~Object() = default;

  [[nodiscard]] virtual Type type() const = 0;

  // A collection that is left empty takes its key with it.
  [[nodiscard]] virtual bool empty() const = 0;

  // Writes the changes that build this value from nothing.
  virtual void snapshot(ChangeWriter& out) const = 0;

  // About how many bytes snapshot() would write. O(1).
  [[nodiscard]] virtual std::size_t snapshot_bytes() const = 0;

  // Applies changes to the end of `in`. False if they make no sense; any bytes are safe.
  [[nodiscard]] virtual bool replay(ChangeReader& in) = 0;

  // While a log is set, every mutator writes its effect there, and a no-op writes nothing.
  void set_log(ChangeWriter* log) { log_ = log; }

 protected:
  [[nodiscard]] ChangeWriter* log() const { return log_; }

 private:
  ChangeWriter* log_ = nullptr;
};

// An empty object, or null for a type that this release does not know.
std::unique_ptr<Object> make_object(Type type);

// The value that these changes build. Null if they make no sense, or leave a collection empty.
std::unique_ptr<Object> replay_object(Type type, std::string_view changes);

}  // namespace dewar::storage
