#include "server/commands/streams/groups.h"

namespace dewar::server::streams {

StreamConsumer add_consumer(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
                            std::string_view name) {
  c.changed_bookkeeping(key, "xgroup-createconsumer");
  return stream.add(group, {std::string(name), c.txn().now()});
}

Visit::Visit(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
             std::string_view name)
    : c_(c), key_(key), stream_(stream), group_(group) {
  std::optional<StreamConsumer> found = stream.consumer(group, name);
  consumer_ = found ? std::move(*found) : add_consumer(c, key, stream, group, name);
}

void Visit::hand_over(StreamId id, Millis delivered, std::uint64_t deliveries) {
  stream_.set_pending(group_, {id, consumer_.serial, delivered, deliveries});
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
