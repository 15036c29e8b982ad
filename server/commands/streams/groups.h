// What the commands that serve a group's consumers have in common.
#pragma once

#include "server/commands/streams/wire.h"

namespace dewar::server::streams {

// A consumer that is asking for entries. It is created if it is new.
class Visit {
 public:
  Visit(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
        std::string_view name);

  // Makes an entry pending for this consumer.
  void hand_over(StreamId id, Millis delivered, std::uint64_t deliveries);
  // Records when it asked, and whether it got anything.
  void finish();

  [[nodiscard]] const StreamConsumer& consumer() const { return consumer_; }

 private:
  Context& c_;
  const Key key_;
  Stream& stream_;
  const StreamGroup& group_;
  StreamConsumer consumer_;
  bool served_ = false;
};

// Adds a consumer that the group lacks, and announces it.
StreamConsumer add_consumer(Context& c, const Key& key, Stream& stream, const StreamGroup& group,
                            std::string_view name);

// Milliseconds from `then` to `now`, which is no less than zero even if the clock has gone back.
constexpr Millis elapsed(Millis then, Millis now) {
  return then >= now ? 0 : then < 0 ? now : now - then;
}

}  // namespace dewar::server::streams
