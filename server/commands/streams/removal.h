// Trimming, and what becomes of the pending entries of an entry that is removed.
#pragma once

#include "server/commands/streams/wire.h"

namespace dewar::server::streams {

enum class References : std::uint8_t {
  Keep,    // KEEPREF: they stay
  Delete,  // DELREF: they go too
  Acked,   // ACKED: the entry stays until every group has delivered and acknowledged it
};

[[nodiscard]] std::optional<References> parse_references(const Context& c, std::size_t position);

// Applies one of those rules to the entries that a command is about to remove.
class ReferenceRule {
 public:
  ReferenceRule(Context& c, const Key& key, Stream& stream, References rule);

  // Whether the entry may be removed. With DELREF it erases the entry's pending entries.
  [[nodiscard]] bool release(StreamId id);
  // Whether release() would refuse this id and every greater one.
  [[nodiscard]] bool keeps_all_from(StreamId id) const { return id > delivered_by_all_; }
  [[nodiscard]] bool has_effect() const { return !groups_.empty(); }
  [[nodiscard]] bool erased_any() const { return erased_any_; }

 private:
  Context& c_;
  const Key key_;
  Stream& stream_;
  References rule_;
  std::vector<StreamGroup> groups_;  // none with KEEPREF
  StreamId delivered_by_all_ = storage::kLastStreamId;
  bool erased_any_ = false;
};

// The options of XADD and XTRIM.
struct Trim {
  std::optional<std::uint64_t> max_length;
  std::optional<StreamId> min_id;
  bool approximate = false;
  std::optional<std::uint64_t> limit;
  std::optional<References> references;

  [[nodiscard]] bool wanted() const { return max_length || min_id; }
};

enum class Parsed : std::uint8_t { Option, NotAnOption, Refused };
// If args[position] starts one of those options, it moves `position` to that option's last word.
[[nodiscard]] Parsed parse_trim_option(Context& c, std::size_t& position, Trim& trim);
// False, having answered, if the options do not go together.
[[nodiscard]] bool check_trim(Context& c, const Trim& trim);

// The oldest entries that exact trimming would remove.
[[nodiscard]] std::uint64_t count_excess(const Stream& stream, const Trim& trim);
// Returns how many entries it has removed.
std::uint64_t apply_trim(Context& c, const Key& key, Stream& stream, const Trim& trim);

}  // namespace dewar::server::streams
