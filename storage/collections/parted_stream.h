// A stream is one sorted chain that holds its groups and then its entries, as stream_rows.h says.
#pragma once

#include "storage/collections/stream_rows.h"

namespace dewar::storage {

class PartedStream final : public Stream {
 public:
  explicit PartedStream(Collection& entries) : entries_(entries), rows_(entries) {}

  // Makes an empty collection a stream.
  void start() { write_header({}); }

  [[nodiscard]] std::uint64_t size() const override;
  [[nodiscard]] StreamHistory history() const override;
  [[nodiscard]] bool contains(StreamId id) const override;
  [[nodiscard]] std::uint64_t count_below(StreamId id) const override;
  [[nodiscard]] StreamId id_at(std::uint64_t index) const override;
  [[nodiscard]] std::uint64_t bytes_at(std::uint64_t index) const override;
  void walk(StreamRange range, Order order, EntryVisitor visit) const override;
  void append(const StreamHistory& before, StreamId id,
              std::span<const std::string_view> fields_and_values) override;
  bool erase(StreamId id) override;
  void trim(std::uint64_t first, std::uint64_t count) override;
  void set_history(const StreamHistory& history) override;

  [[nodiscard]] std::uint64_t group_count() const override;
  [[nodiscard]] std::vector<StreamGroup> groups() const override;
  [[nodiscard]] std::optional<StreamGroup> group(std::string_view name) const override;
  StreamGroup add(StreamGroup group) override;
  void update(const StreamGroup& group) override;
  void erase(const StreamGroup& group) override;

  [[nodiscard]] std::uint64_t consumer_count(const StreamGroup& group) const override;
  [[nodiscard]] std::vector<StreamConsumer> consumers(const StreamGroup& group) const override;
  [[nodiscard]] std::optional<StreamConsumer> consumer(const StreamGroup& group,
                                                       std::string_view name) const override;
  [[nodiscard]] std::string_view consumer_name(std::uint64_t serial) const override;
  StreamConsumer add(const StreamGroup& group, StreamConsumer consumer) override;
  void update(const StreamGroup& group, const StreamConsumer& consumer) override;
  void erase(const StreamGroup& group, const StreamConsumer& consumer) override;

  [[nodiscard]] std::uint64_t pending_count(const StreamGroup& group) const override;
  [[nodiscard]] std::uint64_t pending_count(const StreamConsumer& consumer) const override;
  [[nodiscard]] std::optional<PendingEntry> pending(const StreamGroup& group,
                                                    StreamId id) const override;
  void walk_pending(const StreamGroup& group, StreamRange range, Order order,
                    PendingVisitor visit) const override;
  void walk_pending(const StreamGroup& group, const StreamConsumer& consumer, StreamRange range,
                    PendingVisitor visit) const override;
  void set_pending(const StreamGroup& group, const PendingEntry& entry) override;
  bool erase_pending(const StreamGroup& group, StreamId id) override;

 private:
  using Numbers = stream_rows::Numbers;

  struct Header {
    StreamHistory history{};
    std::uint64_t next_serial = stream_rows::kFirstSerial;
  };

  [[nodiscard]] Header read_header() const;
  void write_header(const Header& header);
  [[nodiscard]] std::uint64_t take_serials(std::uint64_t count);
  // The rank of the oldest entry's row.
  [[nodiscard]] std::uint64_t first_entry() const;
  [[nodiscard]] std::uint64_t count_rows(const Numbers& from, const Numbers& below) const;
  void erase_spaces(std::uint64_t first, std::uint64_t count);
  // Visits the rows of a space whose keys go on with an id.
  void walk_ids(const Numbers& space, StreamRange range, Order order,
                Visitor<bool(StreamId, PartEntry)> visit) const;

  // For the rows of groups and of consumers.
  [[nodiscard]] Numbers name_prefix(std::uint64_t space, std::string_view name) const;
  template <class Named>
  [[nodiscard]] std::optional<Named> find_named(std::uint64_t space, std::string_view name) const;
  template <class Named>
  [[nodiscard]] std::vector<Named> list_named(std::uint64_t space) const;
  template <class Named>
  void put_named(std::uint64_t space, const Named& named);

  Collection& entries_;
  SortedRows rows_;
};

}  // namespace dewar::storage
