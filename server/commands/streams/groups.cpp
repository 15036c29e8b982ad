#include "server/commands/streams/groups.h"
#include "server/commands/streams/replicated.h"

namespace dewar::server::streams {

StreamConsumer add_consumer(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
                            std::string_view name) {
  c.changed_bookkeeping(key, "xgroup-createconsumer");
  c.replicate_instead({"XGROUP", "CREATECONSUMER", key.name, group.name, name});
  return stream.add(group, {std::string(name), c.txn().now()});
}

Visit::Visit(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
             std::string_view name)
    : c_(c), key_(key), stream_(stream), group_(group) {
  static_cast<void>(c.replicate_instead());  // replicas are not told when a consumer was last seen
  std::optional<StreamConsumer> found = stream.consumer(group, name);
  consumer_ = found ? std::move(*found) : add_consumer(c, key, stream, group, name);
}

void Visit::hand_over(StreamId id, Millis delivered, std::uint64_t deliveries) {
  const storage::PendingEntry entry{id, consumer_.serial, delivered, deliveries};
  stream_.set_pending(group_, entry);
  replicate_pending(c_, key_, group_, consumer_.name, entry);
  served_ = true;
}

void Visit::finish() {
  const Millis now = c_.txn().now();
  const bool changes = consumer_.seen != now || (served_ && consumer_.active != now);
  consumer_.seen = now;
  if (served_) consumer_.active = now;
  if (changes) stream_.update(group_, consumer_);
  if (changes || served_) c_.changed_bookkeeping(key_);
}

}  // namespace dewar::server::streams
