// Copies keys between two servers' selected databases.
//
// A key's value and deadline are read in one transaction and written in one, so neither side ever
// shows half a key. DUMP and RESTORE are tried first; where they fail, the key is read by its type.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "dewar/client.h"

namespace dewar::client::tool {

class Copier {
 public:
  using OnSkip = std::function<void(std::string_view key, std::string_view why)>;

  Copier(Connection& source, Connection& target, OnSkip on_skip);

  void copy(std::span<const Reply> names);

  [[nodiscard]] std::uint64_t copied() const { return copied_; }
  // Counts the keys that expired or were deleted after SCAN returned them.
  [[nodiscard]] std::uint64_t vanished() const { return vanished_; }

 private:
  struct Key {
    std::string_view name;
    std::string type;
  };
  struct Value {
    Reply data;
    std::int64_t deadline = 0;  // by the target's clock; 0 is none
    bool exists = true;
  };

  void copy_group(const std::vector<Key>& keys);
  std::vector<Key> copy_by_dump(std::span<const Key> keys);
  void copy_by_type(std::span<const Key> keys);
  void write_by_type(std::span<const Key> keys, std::span<const Value> values);
  std::vector<Value> read(std::span<const Key> keys, bool dump);
  std::vector<std::vector<Command>> field_deadlines(std::span<const Key> keys,
                                                    std::span<const Value> values);
  [[nodiscard]] std::int64_t on_target_clock(std::int64_t source_time) const;

  Connection& source_;
  Connection& target_;
  OnSkip on_skip_;
  bool source_has_deadlines_;  // it has PEXPIRETIME, which came in Redis 7.0
  bool source_has_field_ttls_;
  bool target_has_field_ttls_;
  // These say, in milliseconds, how far the source's clock is ahead of this machine's, and how far
  // the target's is ahead of the source's.
  std::int64_t source_clock_offset_ = 0;
  std::int64_t skew_ = 0;
  std::set<std::string> undumpable_types_;
  std::uint64_t copied_ = 0;
  std::uint64_t vanished_ = 0;
};

}  // namespace dewar::client::tool
