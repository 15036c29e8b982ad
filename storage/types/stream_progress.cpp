#include "storage/types/stream_progress.h"

namespace dewar::storage {

StreamProgress::StreamProgress(const Stream& stream)
    : history(stream.history()),
      size(stream.size()),
      first_id(size == 0 ? StreamId{} : stream.id_at(0)) {}

// Whether each entry that was added after the group's last one is still there to be delivered.
bool StreamProgress::can_count_on(const StreamGroup& group) const {
  const bool gap_ahead =
      history.max_deleted != StreamId{} && history.max_deleted >= group.last_delivered;
  return group.entries_read != StreamGroup::kUnknown && !gap_ahead;
}

std::int64_t StreamProgress::entries_up_to(StreamId id) const {
  const auto added = static_cast<std::int64_t>(history.added);
  if (added == 0 || (size == 0 && id <= history.last_id)) return added;
  if (id != StreamId{} && id < history.max_deleted) return StreamGroup::kUnknown;
  if (id == history.last_id) return added;
  if (id > first_id || history.max_deleted >= first_id) return StreamGroup::kUnknown;
  return static_cast<std::int64_t>(history.added - size + (id == first_id ? 1 : 0));
}

void StreamProgress::advance(StreamGroup& group, StreamId id) const {
  if (can_count_on(group) && group.last_delivered >= first_id) {
    group.entries_read = static_cast<std::int64_t>(std::uint64_t{1} + group.entries_read);
  } else if (history.added != 0) {
    group.entries_read = entries_up_to(id);
  }
  group.last_delivered = id;
}

std::optional<std::int64_t> StreamProgress::lag(const StreamGroup& group) const {
  if (history.added == 0 || size == 0) return 0;
  if (group.last_delivered < first_id && history.max_deleted < first_id) return size;
  const std::int64_t read =
      can_count_on(group) ? group.entries_read : entries_up_to(group.last_delivered);
  if (read == StreamGroup::kUnknown) return std::nullopt;
  return history.added - read;
}

}  // namespace dewar::storage
