// As in decoder.cpp, no count is trusted. Everything that Stream requires of its callers is checked
// here: ids rise, names are distinct, and each pending entry has one consumer.
#include <algorithm>
#include <charconv>
#include <deque>
#include <set>

#include "server/rdb/packed.h"
#include "server/rdb/stream.h"
#include "server/rdb/value_reader.h"
#include "storage/types/stream_progress.h"

namespace dewar::server::rdb {
namespace {

using storage::PendingEntry;
using storage::StreamConsumer;
using storage::StreamGroup;
using storage::StreamId;

// The items of one node's listpack.
class NodeReader {
 public:
  explicit NodeReader(std::string_view bytes) : packed_(Packing::Listpack, bytes) {}

  [[nodiscard]] bool ok() const { return ok_; }
  // Whether it has been read to its end, and was sound.
  [[nodiscard]] bool complete() {
    Digits digits{};
    return ok_ && !packed_.next(digits) && packed_.intact();
  }

  // An integer's text is kept in `spelled`.
  std::string_view text(std::deque<Digits>& spelled) { return next(spelled.emplace_back()); }
  std::int64_t integer() {
    Digits digits{};
    const std::string_view text = next(digits);
    std::int64_t value = 0;
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
    ok_ &= parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size();
    return value;
  }

 private:
  std::string_view next(Digits& digits) {
    const std::optional<std::string_view> item = packed_.next(digits);
    ok_ &= item.has_value();
    return item.value_or("");
  }

  PackedReader packed_;
  bool ok_ = true;
};

class StreamDecoder : ValueReader {
 public:
  StreamDecoder(ByteReader& in, Encoding encoding, std::uint64_t max_bytes, Sink& sink)
      : ValueReader(in, max_bytes), sink_(sink), encoding_(encoding) {}

  Outcome run() {
    sink_.begin(Kind::Stream);
    fills_ = sink_.stream() != nullptr;
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) node();
    history();
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) group();
    if (encoding_ >= Encoding::RedisStreamWithProducers) skip_producers();
    const bool payload = !in_.has_source();
    if (payload && encoding_ == Encoding::StreamWithCounters && in_.remaining() != 0)
      active_times();
    require(in_.ok() && (!payload || in_.remaining() == 0));
    return outcome_;
  }

 private:
  // A group, kept for the active times that may follow.
  struct Members {
    StreamGroup group;
    std::vector<StreamConsumer> consumers{};
  };

  void require(bool holds) {
    if (!holds) refuse(Outcome::Malformed);
  }
  // Null once anything has failed, and when the payload is only being checked.
  [[nodiscard]] storage::Stream* target() const {
    return in_.ok() && fills_ ? sink_.stream() : nullptr;
  }
  static StreamId raw_id(ByteReader& in) { return {in.big_endian(8), in.big_endian(8)}; }
  StreamId id_as_lengths() { return {length(), length()}; }

  void node() {
    ByteReader key(string(buffer_));
    const StreamId base = raw_id(key);
    require(key.ok() && key.remaining() == 0);
    NodeReader items(string(buffer_));
    std::int64_t live = items.integer();
    std::int64_t deleted = items.integer();
    std::deque<Digits> spelled;
    names_.clear();
    for (std::int64_t left = items.integer(); left > 0 && items.ok() && charge({}); --left)
      names_.push_back(items.text(spelled));
    require(items.integer() == 0 && live >= 0 && deleted >= 0);
    while (in_.ok() && (live > 0 || deleted > 0)) --(entry(items, base) ? live : deleted);
    require(live == 0 && deleted == 0 && items.complete());
  }

  // False if the entry is marked as deleted.
  bool entry(NodeReader& items, StreamId base) {
    const std::int64_t flags = items.integer();
    const StreamId id{base.millis + items.integer(), base.sequence + items.integer()};
    const bool same = (flags & kStreamEntrySameFields) != 0;
    const std::uint64_t fields = same ? names_.size() : items.integer();
    texts_.clear();
    spelled_.clear();
    for (std::uint64_t i = 0; i < fields && items.ok(); ++i) {
      const std::string_view name = same ? names_[i] : items.text(spelled_);
      const std::string_view value = items.text(spelled_);
      if (!charge(name, value)) break;
      texts_.insert(texts_.end(), {name, value});
    }
    const std::uint64_t counted = items.integer();
    require(items.ok() && fields != 0 && counted == (same ? fields + 3 : 2 * fields + 4));
    if ((flags & kStreamEntryDeleted) != 0) return false;

    require(id > written_.last_id);
    if (target() != nullptr) target()->append(written_, id, texts_);
    for (std::size_t i = 0; !fills_ && in_.ok() && i < texts_.size(); i += 2)
      sink_.add({texts_[i], texts_[i + 1]});
    written_ = {id, written_.added + 1, {}};
    return true;
  }

  void history() {
    const std::uint64_t size = length();
    storage::StreamHistory history{id_as_lengths(), size, {}};
    if (encoding_ >= Encoding::StreamWithCounters) {
      id_as_lengths();  // the first entry's
      history.max_deleted = id_as_lengths();
      history.added = length();
    }
    require(size == written_.added && history.last_id >= written_.last_id && history.added >= size);
    if (target() != nullptr) target()->set_history(history);
  }

  // Reads a name that must not be among the others.
  std::string name(std::set<std::string>& others) {
    const std::string_view text = string(buffer_);
    if (!charge(text)) return {};
    require(others.emplace(text).second);
    return std::string(text);
  }

  void group() {
    Members members{{name(group_names_), id_as_lengths()}};
    StreamGroup& group = members.group;
    if (encoding_ >= Encoding::StreamWithCounters) {
      group.entries_read = static_cast<std::int64_t>(length());
    } else if (target() != nullptr) {
      group.entries_read = storage::StreamProgress(*target()).entries_up_to(group.last_delivered);
    }
    if (target() != nullptr) group = target()->add(group);

    pending_.clear();
    for (std::uint64_t left = length(); left > 0 && charge({}); --left) {
      const PendingEntry entry{raw_id(in_), 0, in_.signed_little_endian(8), length()};
      require(pending_.empty() || entry.id > pending_.back().id);
      pending_.push_back(entry);
    }
    std::set<std::string> names;
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      StreamConsumer consumer{name(names), in_.signed_little_endian(8)};
      consumer.active = encoding_ >= Encoding::StreamWithActiveTimes ? in_.signed_little_endian(8)
                                                                     : consumer.seen;
      assign_pending(length(), add_consumer(members, std::move(consumer)));
    }
    if (encoding_ >= Encoding::RedisStreamWithReleases) released_entries(members);
    for (const PendingEntry& entry : pending_) {
      require(entry.consumer != 0);
      if (target() != nullptr) target()->set_pending(group, entry);
    }
    groups_.push_back(std::move(members));
  }

  // Returns its serial, which is not zero even with no stream to give one.
  std::uint64_t add_consumer(Members& members, StreamConsumer consumer) {
    consumer.serial = 1;
    if (target() != nullptr) consumer = target()->add(members.group, std::move(consumer));
    return members.consumers.emplace_back(std::move(consumer)).serial;
  }

  void assign_pending(std::uint64_t count, std::uint64_t consumer) {
    for (; count > 0 && in_.ok(); --count) {
      const StreamId id = raw_id(in_);
      const auto found =
          std::lower_bound(pending_.begin(), pending_.end(), id,
                           [](const PendingEntry& entry, StreamId key) { return entry.id < key; });
      require(found != pending_.end() && found->id == id && found->consumer == 0);
      if (in_.ok()) found->consumer = consumer;
    }
  }

  // XNACK leaves a pending entry with no consumer, which Redis shows as an empty name. Here it goes
  // to a consumer of that name. Its delivery time is zero, so the next claim takes it.
  void released_entries(Members& members) {
    const std::uint64_t count = length();
    if (count == 0) return;
    const auto nameless =
        std::find_if(members.consumers.begin(), members.consumers.end(),
                     [](const StreamConsumer& each) { return each.name.empty(); });
    assign_pending(
        count, nameless != members.consumers.end() ? nameless->serial : add_consumer(members, {}));
  }

  // What XADD's IDMP option remembers. Dewar lacks that option, so nothing could use it.
  void skip_producers() {
    length();  // how long ids are kept
    length();  // and how many
    for (std::uint64_t producers = length(); producers > 0 && in_.ok(); --producers) {
      string(buffer_);
      for (std::uint64_t ids = length(); ids > 0 && in_.ok(); --ids) {
        string(buffer_);
        id_as_lengths();
      }
    }
    length();  // the ids added
    length();  // the duplicates found
  }

  void active_times() {
    for (Members& members : groups_) {
      for (StreamConsumer& consumer : members.consumers) {
        consumer.active = in_.signed_little_endian(8);
        if (target() != nullptr) target()->update(members.group, consumer);
      }
    }
  }

  Sink& sink_;
  const Encoding encoding_;
  bool fills_ = false;
  storage::StreamHistory written_;  // as it is after the entries so far
  std::string buffer_;
  std::vector<std::string_view> names_;  // of the node's fields
  std::vector<std::string_view> texts_;  // of one entry
  std::deque<Digits> spelled_;           // for texts_
  std::set<std::string> group_names_;
  std::vector<Members> groups_;
  std::vector<PendingEntry> pending_;  // of one group
};

}  // namespace

bool is_stream(Encoding encoding, std::uint64_t version) {
  switch (encoding) {
    case Encoding::Stream:
    case Encoding::StreamWithCounters:
    case Encoding::StreamWithActiveTimes: return true;
    case Encoding::RedisStreamWithProducers:
    case Encoding::RedisStreamWithReleases: return version < kFirstValkeyVersion;
    default: return false;
  }
}

Outcome decode_stream(ByteReader& in, Encoding encoding, std::uint64_t max_bytes, Sink& sink) {
  return StreamDecoder(in, encoding, max_bytes, sink).run();
}

}  // namespace dewar::server::rdb
