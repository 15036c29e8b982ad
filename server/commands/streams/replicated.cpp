#include "server/commands/streams/replicated.h"

namespace dewar::server::streams {

void replicate_entry(Context& c, const Key& key, StreamId id, Args fields_and_values) {
  storage::BacklogText* const text = c.replicate_instead();
  if (text == nullptr) return;
  text->begin(c.db, 3 + fields_and_values.size());
  text->word("XADD");
  text->word(key.name);
  text->word(IdText(id).view());
  for (const std::string_view word : fields_and_values) text->word(word);
}

void replicate_deletion(Context& c, const Key& key, StreamId id) {
  if (c.replicate_instead() != nullptr) c.replicate_instead({"XDEL", key.name, IdText(id).view()});
}

void replicate_trim(Context& c, const Key& key, std::uint64_t size) {
  if (c.replicate_instead() == nullptr) return;
  c.replicate_instead({"XTRIM", key.name, "MAXLEN", std::to_string(size)});
}

void replicate_progress(Context& c, const Key& key, const StreamGroup& group) {
  if (c.replicate_instead() == nullptr) return;
  c.replicate_instead({"XGROUP", "SETID", key.name, group.name, IdText(group.last_delivered).view(),
                       "ENTRIESREAD", std::to_string(group.entries_read)});
}

void replicate_pending(Context& c, const Key& key, const StreamGroup& group,
                       std::string_view consumer, const storage::PendingEntry& entry) {
  if (c.replicate_instead() == nullptr) return;
  c.replicate_instead({"XCLAIM", key.name, group.name, consumer, "0", IdText(entry.id).view(),
                       "TIME", std::to_string(entry.delivered), "RETRYCOUNT",
                       std::to_string(static_cast<std::int64_t>(entry.deliveries)), "FORCE",
                       "JUSTID"});
}

void replicate_ack(Context& c, const Key& key, const StreamGroup& group, StreamId id) {
  if (c.replicate_instead() == nullptr) return;
  c.replicate_instead({"XACK", key.name, group.name, IdText(id).view()});
}

}  // namespace dewar::server::streams
