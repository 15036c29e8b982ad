// A collection as the first release stored it: one log of changes, which is replayed whole into
// DRAM to be used. The log is a snapshot, and then whatever the mutators have logged since.
//
// No new key is stored this way. An old one is read and written in this form until Converter has
// written it again in parts.
#pragma once

#include <cstddef>
#include <memory>

#include "storage/base/changes.h"
#include "storage/base/dram.h"
#include "storage/types/object.h"

namespace dewar::storage {

// A subclass takes all of its memory from dram::, and allocates or frees nothing in its const
// members.
class LoggedObject : public dram::Allocated {
 public:
  virtual ~LoggedObject() = default;

  // The same object, as the Hash, List or other type that it also is.
  [[nodiscard]] virtual Object& value() = 0;

  // Writes the changes that build this value from nothing.
  virtual void snapshot(ChangeWriter& out) const = 0;

  // About how many bytes snapshot() would write. O(1).
  [[nodiscard]] virtual std::size_t snapshot_bytes() const = 0;

  // While a log is set, every mutator writes its effect there, and a no-op writes nothing.
  void set_log(ChangeWriter* log) { log_ = log; }

 protected:
  [[nodiscard]] ChangeWriter* log() const { return log_; }

 private:
  ChangeWriter* log_ = nullptr;
};

// An empty object, or null for a type that this release does not know.
std::unique_ptr<LoggedObject> make_object(Type type);

// The value that these changes build. Null if they make no sense, or leave a collection empty.
std::unique_ptr<LoggedObject> replay_object(Type type, std::string_view changes);

}  // namespace dewar::storage
