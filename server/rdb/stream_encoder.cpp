#include "server/rdb/packed.h"
#include "server/rdb/stream.h"

namespace dewar::server::rdb {
namespace {

using storage::PendingEntry;
using storage::Stream;
using storage::StreamId;

constexpr std::uint16_t kVersionOfCounters = 10;
constexpr std::uint16_t kVersionOfRedis88 = 14;
// Redis's default size for a node.
constexpr std::int64_t kNodeEntries = 100;
constexpr std::size_t kNodeBytes = 4096;

class StreamEncoder {
 public:
  StreamEncoder(std::string& out, const Stream& stream, Encoding encoding,
                ListpackWriter::Sizes sizes, storage::Visitor<void()> flush)
      : stream_(stream),
        out_(out),
        encoding_(encoding),
        flush_(flush),
        node_(sizes),
        body_(sizes) {}

  // The active times that the encoding has no room for.
  [[nodiscard]] std::string_view active_times() const { return active_times_; }
  [[nodiscard]] bool needs_new_reader() const {
    return node_.needs_new_reader() || body_.needs_new_reader();
  }

  void run() {
    entries();
    const storage::StreamHistory history = stream_.history();
    const std::uint64_t size = stream_.size();
    append_length(out_, size);
    id_as_lengths(history.last_id);
    id_as_lengths(size == 0 ? StreamId{} : stream_.id_at(0));
    id_as_lengths(history.max_deleted);
    append_length(out_, history.added);
    const std::vector<storage::StreamGroup> groups = stream_.groups();
    append_length(out_, groups.size());
    for (const storage::StreamGroup& each : groups) group(each);
  }

 private:
  // Counts the entry into a node. True if it begins one.
  bool begins_node(storage::StreamFields fields) {
    constexpr std::size_t kEntryOverhead = 8;
    std::size_t bytes = kEntryOverhead;
    fields.for_each([&](std::string_view text) { bytes += text.size(); });
    const bool begins = counted_entries_ == 0 || counted_entries_ == kNodeEntries ||
                        counted_bytes_ + bytes >= kNodeBytes;
    counted_entries_ = begins ? 1 : counted_entries_ + 1;
    counted_bytes_ = begins ? bytes : counted_bytes_ + bytes;
    return begins;
  }

  // The number of nodes comes first, so the entries are walked twice.
  void entries() {
    std::uint64_t nodes = 0;
    stream_.walk({}, storage::Order::Forward, [&](StreamId /*id*/, storage::StreamFields fields) {
      nodes += begins_node(fields) ? 1 : 0;
      return true;
    });
    append_length(out_, nodes);
    counted_entries_ = 0;
    stream_.walk({}, storage::Order::Forward, [this](StreamId id, storage::StreamFields fields) {
      entry(id, fields);
      return true;
    });
    end_node();
  }

  void entry(StreamId id, storage::StreamFields fields) {
    names_.clear();
    values_.clear();
    fields.for_each([&](std::string_view text) {
      (names_.size() == values_.size() ? names_ : values_).push_back(text);
    });
    if (begins_node(fields)) end_node();
    if (node_entries_++ == 0) {
      node_id_ = id;
      node_names_ = names_;
    }
    const bool same = names_ == node_names_;
    const auto count = static_cast<std::int64_t>(values_.size());
    body_.integer(same ? kStreamEntrySameFields : 0);
    body_.integer(static_cast<std::int64_t>(id.millis - node_id_.millis));
    body_.integer(static_cast<std::int64_t>(id.sequence - node_id_.sequence));
    if (!same) body_.integer(count);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (!same) body_.text(names_[i]);
      body_.text(values_[i]);
    }
    body_.integer(same ? count + 3 : 2 * count + 4);
  }

  void end_node() {
    if (node_entries_ == 0) return;
    node_.integer(node_entries_);
    node_.integer(0);
    node_.integer(static_cast<std::int64_t>(node_names_.size()));
    for (const std::string_view name : node_names_) node_.text(name);
    node_.integer(0);
    node_.append(body_);
    append_length(out_, sizeof node_id_);
    raw_id(node_id_);
    text(node_.finish());
    node_.clear();
    body_.clear();
    node_entries_ = 0;
    flush_();
  }

  void group(const storage::StreamGroup& group) {
    text(group.name);
    id_as_lengths(group.last_delivered);
    append_length(out_, group.entries_read);
    append_length(out_, stream_.pending_count(group));
    stream_.walk_pending(group, {}, storage::Order::Forward, [this](const PendingEntry& pending) {
      raw_id(pending.id);
      append_little_endian(out_, pending.delivered, 8);
      append_length(out_, pending.deliveries);
      flush_();
      return true;
    });
    const std::vector<storage::StreamConsumer> consumers = stream_.consumers(group);
    append_length(out_, consumers.size());
    for (const storage::StreamConsumer& consumer : consumers) {
      text(consumer.name);
      append_little_endian(out_, consumer.seen, 8);
      append_little_endian(encoding_ == Encoding::StreamWithActiveTimes ? out_ : active_times_,
                           consumer.active, 8);
      append_length(out_, stream_.pending_count(consumer));
      stream_.walk_pending(group, consumer, {}, [this](const PendingEntry& pending) {
        raw_id(pending.id);
        flush_();
        return true;
      });
    }
  }

  void text(std::string_view bytes) {
    append_length(out_, bytes.size());
    out_.append(bytes);
  }
  void raw_id(StreamId id) {
    append_big_endian(out_, id.millis, 8);
    append_big_endian(out_, id.sequence, 8);
  }
  void id_as_lengths(StreamId id) {
    append_length(out_, id.millis);
    append_length(out_, id.sequence);
  }

  const Stream& stream_;
  std::string& out_;
  const Encoding encoding_;
  const storage::Visitor<void()> flush_;
  std::string active_times_;
  std::int64_t counted_entries_ = 0;
  std::size_t counted_bytes_ = 0;

  // Of the node that is being filled.
  StreamId node_id_;
  std::int64_t node_entries_ = 0;
  std::vector<std::string_view> node_names_;
  ListpackWriter node_;
  ListpackWriter body_;

  // Of the entry that is being written.
  std::vector<std::string_view> names_;
  std::vector<std::string_view> values_;
};

}  // namespace

std::string encode_stream(const Stream& stream, Dialect dialect) {
  std::string out(1, static_cast<char>(Encoding::StreamWithCounters));
  const auto keep = [] {};
  StreamEncoder encoder(out, stream, Encoding::StreamWithCounters, ListpackWriter::Sizes::Shortest,
                        keep);
  encoder.run();
  out += encoder.active_times();
  const std::uint16_t newest = dialect == Dialect::Valkey ? kFirstValkeyVersion : kVersionOfRedis88;
  seal(out, encoder.needs_new_reader() ? newest : kVersionOfCounters);
  return out;
}

void append_stream(std::string& out, const Stream& stream, Encoding encoding,
                   ListpackWriter::Sizes sizes, storage::Visitor<void()> flush) {
  StreamEncoder(out, stream, encoding, sizes, flush).run();
}

}  // namespace dewar::server::rdb
