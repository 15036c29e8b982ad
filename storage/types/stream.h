// A log of entries in order of id, with consumer groups that remember what they have delivered.
#pragma once

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/base/changes.h"
#include "storage/types/object.h"

namespace dewar::storage {

struct StreamId {
  std::uint64_t millis = 0;
  std::uint64_t sequence = 0;

  auto operator<=>(const StreamId&) const = default;  // NOLINT(modernize-use-nullptr)

  // Each of these is nothing at its end of the range of ids.
  [[nodiscard]] constexpr std::optional<StreamId> next() const {
    if (sequence != UINT64_MAX) return StreamId{millis, sequence + 1};
    return millis != UINT64_MAX ? std::optional(StreamId{millis + 1, 0}) : std::nullopt;
  }
  [[nodiscard]] constexpr std::optional<StreamId> previous() const {
    if (sequence != 0) return StreamId{millis, sequence - 1};
    return millis != 0 ? std::optional(StreamId{millis - 1, UINT64_MAX}) : std::nullopt;
  }
};
inline constexpr StreamId kLastStreamId{UINT64_MAX, UINT64_MAX};

// Both ends are included. By default it is every id.
struct StreamRange {
  StreamId from{};
  StreamId to = kLastStreamId;
};

// An entry's fields and values, in turn. Each is stored after its size in LEB128.
class StreamFields {
 public:
  explicit StreamFields(std::string_view bytes) : bytes_(bytes) {}

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (ChangeReader in(bytes_); !in.done();) visit(in.text());
  }
  // Twice the number of fields.
  [[nodiscard]] std::size_t size() const {
    std::size_t texts = 0;
    for_each([&](std::string_view /*text*/) { ++texts; });
    return texts;
  }

 private:
  std::string_view bytes_;
};

// What a stream remembers of entries that it may no longer have.
struct StreamHistory {
  StreamId last_id;         // no entry's id is greater
  std::uint64_t added = 0;  // the entries that it has ever had
  StreamId max_deleted;     // the greatest id that erase() has removed

  bool operator==(const StreamHistory&) const = default;
};

// A group or consumer is a copy. A change to it takes effect with Stream::update(). Its serial is
// the stream's own name for it.
struct StreamGroup {
  static constexpr std::int64_t kUnknown = -1;

  std::string name;
  StreamId last_delivered{};
  std::int64_t entries_read = kUnknown;
  std::uint64_t serial = 0;
};

struct StreamConsumer {
  static constexpr Millis kNever = -1;

  std::string name;
  Millis seen = 0;         // when it last asked for entries
  Millis active = kNever;  // when it last got some
  std::uint64_t serial = 0;
};

// An entry that a group has delivered, and that has not been acknowledged.
struct PendingEntry {
  StreamId id;
  std::uint64_t consumer = 0;  // its serial
  Millis delivered = 0;
  std::uint64_t deliveries = 0;
};

// A visitor may read the stream, but must not change it. It returns false to stop.
class Stream : public Object {
 public:
  static constexpr Type kType = Type::Stream;
  using EntryVisitor = Visitor<bool(StreamId, StreamFields)>;
  using PendingVisitor = Visitor<bool(const PendingEntry&)>;

  // Entries. An index counts from the oldest, and must be in range.

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  [[nodiscard]] virtual StreamHistory history() const = 0;
  [[nodiscard]] virtual bool contains(StreamId id) const = 0;
  [[nodiscard]] virtual std::uint64_t count_below(StreamId id) const = 0;
  [[nodiscard]] virtual StreamId id_at(std::uint64_t index) const = 0;
  // About the size of the entry's fields and values, which it does not read.
  [[nodiscard]] virtual std::uint64_t bytes_at(std::uint64_t index) const = 0;
  virtual void walk(StreamRange range, Order order, EntryVisitor visit) const = 0;

  // `before` is what history() returns now, and the id must be greater than its last_id.
  virtual void append(const StreamHistory& before, StreamId id,
                      std::span<const std::string_view> fields_and_values) = 0;
  virtual bool erase(StreamId id) = 0;
  // Unlike erase(), it leaves the history as it is.
  virtual void trim(std::uint64_t first, std::uint64_t count) = 0;
  virtual void set_history(const StreamHistory& history) = 0;

  // Groups and consumers. Lists of them are in order of name. add() is for a name that is not
  // taken, and returns its argument with a serial.

  [[nodiscard]] virtual std::uint64_t group_count() const = 0;
  [[nodiscard]] virtual std::vector<StreamGroup> groups() const = 0;
  [[nodiscard]] virtual std::optional<StreamGroup> group(std::string_view name) const = 0;
  virtual StreamGroup add(StreamGroup group) = 0;
  virtual void update(const StreamGroup& group) = 0;
  virtual void erase(const StreamGroup& group) = 0;

  [[nodiscard]] virtual std::uint64_t consumer_count(const StreamGroup& group) const = 0;
  [[nodiscard]] virtual std::vector<StreamConsumer> consumers(const StreamGroup& group) const = 0;
  [[nodiscard]] virtual std::optional<StreamConsumer> consumer(const StreamGroup& group,
                                                               std::string_view name) const = 0;
  [[nodiscard]] virtual std::string_view consumer_name(std::uint64_t serial) const = 0;
  virtual StreamConsumer add(const StreamGroup& group, StreamConsumer consumer) = 0;
  virtual void update(const StreamGroup& group, const StreamConsumer& consumer) = 0;
  // Its pending entries go with it.
  virtual void erase(const StreamGroup& group, const StreamConsumer& consumer) = 0;

  // Pending entries. One may outlast the entry that it is about.

  [[nodiscard]] virtual std::uint64_t pending_count(const StreamGroup& group) const = 0;
  [[nodiscard]] virtual std::uint64_t pending_count(const StreamConsumer& consumer) const = 0;
  [[nodiscard]] virtual std::optional<PendingEntry> pending(const StreamGroup& group,
                                                            StreamId id) const = 0;
  virtual void walk_pending(const StreamGroup& group, StreamRange range, Order order,
                            PendingVisitor visit) const = 0;
  virtual void walk_pending(const StreamGroup& group, const StreamConsumer& consumer,
                            StreamRange range, PendingVisitor visit) const = 0;
  // Adds it, or replaces the one with that id.
  virtual void set_pending(const StreamGroup& group, const PendingEntry& entry) = 0;
  virtual bool erase_pending(const StreamGroup& group, StreamId id) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  // A stream keeps its key even with no entries.
  [[nodiscard]] bool empty() const override { return false; }
};

}  // namespace dewar::storage
