// Works out a group's "entries-read" and "lag" from a stream's counters, where they can tell.
#pragma once

#include "storage/types/stream.h"

namespace dewar::storage {

class StreamProgress {
 public:
  explicit StreamProgress(const Stream& stream);

  // Moves the group on to the next entry of the stream, which has this id.
  void advance(StreamGroup& group, StreamId id) const;
  // The entries that the group has yet to deliver.
  [[nodiscard]] std::optional<std::int64_t> lag(const StreamGroup& group) const;
  // How many entries had been added when this id was the last. That is known only at the two ends
  // of the stream, and at its start only if nothing has been deleted from the middle.
  [[nodiscard]] std::int64_t entries_up_to(StreamId id) const;

  const StreamHistory history;
  const std::uint64_t size;
  const StreamId first_id;  // 0-0 if there are no entries

 private:
  [[nodiscard]] bool can_count_on(const StreamGroup& group) const;
};

}  // namespace dewar::storage
