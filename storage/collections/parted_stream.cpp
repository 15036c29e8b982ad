#include "storage/collections/parted_stream.h"

#include <fmt/format.h>

namespace dewar::storage {
namespace {

using stream_rows::kGroupSpace;
using stream_rows::kHeaderSpace;
using stream_rows::NumberReader;
using stream_rows::Numbers;

// It needs no allocation for a value of a usual size.
class RowValue {
 public:
  RowValue& add(std::string_view bytes) {
    bytes_.append(bytes);
    return *this;
  }
  void add_with_size(std::string_view text) {
    std::size_t size = text.size();
    for (; size >= 0x80; size >>= 7) bytes_.push_back(static_cast<char>(size | 0x80));
    bytes_.push_back(static_cast<char>(size));
    add(text);
  }
  [[nodiscard]] std::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  fmt::basic_memory_buffer<char, 1024> bytes_;
};

std::uint64_t pending_space(const StreamGroup& group) { return group.serial + 1; }

// These two fields are -1 when they are not set, and are stored one higher.
std::uint64_t one_higher(std::int64_t value) { return static_cast<std::uint64_t>(value) + 1; }
std::int64_t one_lower(std::uint64_t stored) { return static_cast<std::int64_t>(stored - 1); }

Numbers numbers_of(const StreamGroup& group) {
  return Numbers().add(group.last_delivered).add(one_higher(group.entries_read));
}

Numbers numbers_of(const StreamConsumer& consumer) {
  return Numbers(consumer.seen).add(one_higher(consumer.active));
}

void read_numbers(NumberReader& in, StreamGroup& group) {
  group.last_delivered = in.id();
  group.entries_read = one_lower(in.number());
}

void read_numbers(NumberReader& in, StreamConsumer& consumer) {
  consumer.seen = static_cast<Millis>(in.number());
  consumer.active = one_lower(in.number());
}

template <class Named>
Named read_named(Pair row) {
  Named named;
  NumberReader key(row.key);
  key.number();
  key.number();
  named.serial = key.number();
  NumberReader value(row.value);
  read_numbers(value, named);
  named.name = value.rest();
  return named;
}

PendingEntry read_pending(StreamId id, PartEntry row) {
  NumberReader in(row.fields().value);
  return {id, in.number(), static_cast<Millis>(in.number()), in.number()};
}

}  // namespace

// The header.

PartedStream::Header PartedStream::read_header() const {
  NumberReader in(rows_.at(0).fields().value);
  return {{in.id(), in.number(), in.id()}, in.number()};
}

void PartedStream::write_header(const Header& header) {
  const StreamHistory& history = header.history;
  Numbers value;
  value.add(history.last_id).add(history.added).add(history.max_deleted).add(header.next_serial);
  rows_.put({Numbers(kHeaderSpace), value});
}

std::uint64_t PartedStream::take_serials(std::uint64_t count) {
  const Header header = read_header();
  write_header({header.history, header.next_serial + count});
  return header.next_serial;
}

StreamHistory PartedStream::history() const {
  StreamHistory history = read_header().history;
  const std::string_view last = SortedRows::key_of(rows_.at(rows_.size() - 1));
  if (!last.starts_with(stream_rows::kAboveNumbers)) return history;
  NumberReader in(last, 1);
  if (const StreamId id = in.id(); id > history.last_id) {
    history.last_id = id;
    history.added = in.number();
  }
  return history;
}

void PartedStream::set_history(const StreamHistory& history) {
  write_header({history, read_header().next_serial});
}

// Ranges of rows.

std::uint64_t PartedStream::count_rows(const Numbers& from, const Numbers& below) const {
  const std::uint64_t first = rows_.count_below(from);
  return std::max(rows_.count_below(below), first) - first;
}

void PartedStream::erase_spaces(std::uint64_t first, std::uint64_t count) {
  const std::uint64_t rows = count_rows(Numbers(first), Numbers(first + count));
  rows_.erase(rows_.count_below(Numbers(first)), rows);
}

void PartedStream::walk_ids(const Numbers& space, StreamRange range, Order order,
                            Visitor<bool(StreamId, PartEntry)> visit) const {
  Numbers start = space;
  order == Order::Forward ? start.add(range.from) : start.add(range.to).add_upper_bound();
  rows_.walk(start, order, [&](PartEntry row) {
    const std::string_view key = SortedRows::key_of(row);
    if (!key.starts_with(space.view())) return false;
    const StreamId id = NumberReader(key, space.view().size()).id();
    return id >= range.from && id <= range.to && visit(id, row);
  });
}

// Entries.

std::uint64_t PartedStream::first_entry() const {
  return rows_.count_below(Numbers::entry_space());
}

std::uint64_t PartedStream::size() const {
  const std::uint64_t first = first_entry();
  return rows_.size() - first;
}

bool PartedStream::contains(StreamId id) const {
  bool found = false;
  walk_ids(Numbers::entry_space(), {id, id}, Order::Forward,
           [&](StreamId /*id*/, PartEntry /*row*/) {
             found = true;
             return false;
           });
  return found;
}

std::uint64_t PartedStream::count_below(StreamId id) const {
  return count_rows(Numbers::entry_space(), Numbers::entry_space().add(id));
}

StreamId PartedStream::id_at(std::uint64_t index) const {
  return NumberReader(SortedRows::key_of(rows_.at(first_entry() + index)), 1).id();
}

std::uint64_t PartedStream::bytes_at(std::uint64_t index) const {
  return SortedRows::value_bytes(rows_.at(first_entry() + index));
}

void PartedStream::walk(StreamRange range, Order order, EntryVisitor visit) const {
  walk_ids(Numbers::entry_space(), range, order, [&](StreamId id, PartEntry row) {
    return visit(id, StreamFields(rows_.value_of(row)));
  });
}

void PartedStream::append(const StreamHistory& before, StreamId id,
                          std::span<const std::string_view> fields_and_values) {
  RowValue value;
  for (const std::string_view text : fields_and_values) value.add_with_size(text);
  rows_.append({Numbers::entry_space().add(id).add(before.added + 1), value.view()});
}

bool PartedStream::erase(StreamId id) {
  if (!contains(id)) return false;
  StreamHistory after = history();
  const bool changes = id > after.max_deleted || id == after.last_id;
  after.max_deleted = std::max(after.max_deleted, id);
  rows_.erase(rows_.count_below(Numbers::entry_space().add(id)), 1);
  if (changes) set_history(after);
  return true;
}

// The header is written only if the last entry goes, so other trimming needs no room.
void PartedStream::trim(std::uint64_t first, std::uint64_t count) {
  first += first_entry();
  if (first + count < rows_.size()) return rows_.erase(first, count);
  const StreamHistory before = history();
  rows_.erase(first, count);
  if (history() != before) set_history(before);
}

// Groups and consumers. A name may be of any length, so it is found by its hash.

Numbers PartedStream::name_prefix(std::uint64_t space, std::string_view name) const {
  return Numbers(space).add(entries_.tag_of(name));
}

template <class Named>
std::optional<Named> PartedStream::find_named(std::uint64_t space, std::string_view name) const {
  const Numbers prefix = name_prefix(space, name);
  std::optional<Named> found;
  rows_.walk(prefix, Order::Forward, [&](PartEntry row) {
    const std::string_view key = SortedRows::key_of(row);
    if (!key.starts_with(prefix.view())) return false;
    auto named = read_named<Named>({key, rows_.value_of(row)});
    if (named.name == name) found = std::move(named);
    return !found;
  });
  return found;
}

template <class Named>
std::vector<Named> PartedStream::list_named(std::uint64_t space) const {
  const Numbers prefix(space);
  std::vector<Named> all;
  rows_.walk(prefix, Order::Forward, [&](PartEntry row) {
    const std::string_view key = SortedRows::key_of(row);
    if (!key.starts_with(prefix.view())) return false;
    all.push_back(read_named<Named>({key, rows_.value_of(row)}));
    return true;
  });
  std::sort(all.begin(), all.end(), [](const Named& a, const Named& b) { return a.name < b.name; });
  return all;
}

template <class Named>
void PartedStream::put_named(std::uint64_t space, const Named& named) {
  RowValue value;
  value.add(numbers_of(named)).add(named.name);
  rows_.put({name_prefix(space, named.name).add(named.serial), value.view()});
}

std::uint64_t PartedStream::group_count() const {
  return count_rows(Numbers(kGroupSpace), Numbers(kGroupSpace + 1));
}

std::vector<StreamGroup> PartedStream::groups() const {
  return list_named<StreamGroup>(kGroupSpace);
}

std::optional<StreamGroup> PartedStream::group(std::string_view name) const {
  return find_named<StreamGroup>(kGroupSpace, name);
}

StreamGroup PartedStream::add(StreamGroup group) {
  group.serial = take_serials(2);
  update(group);
  return group;
}

void PartedStream::update(const StreamGroup& group) { put_named(kGroupSpace, group); }

void PartedStream::erase(const StreamGroup& group) {
  for (const StreamConsumer& consumer : consumers(group)) erase_spaces(consumer.serial, 1);
  erase_spaces(group.serial, 2);
  rows_.erase(rows_.find(name_prefix(kGroupSpace, group.name).add(group.serial)));
}

std::uint64_t PartedStream::consumer_count(const StreamGroup& group) const {
  return count_rows(Numbers(group.serial), Numbers(group.serial + 1));
}

std::vector<StreamConsumer> PartedStream::consumers(const StreamGroup& group) const {
  return list_named<StreamConsumer>(group.serial);
}

std::optional<StreamConsumer> PartedStream::consumer(const StreamGroup& group,
                                                     std::string_view name) const {
  return find_named<StreamConsumer>(group.serial, name);
}

std::string_view PartedStream::consumer_name(std::uint64_t serial) const {
  return rows_.value_of(rows_.at(rows_.find(Numbers(serial))));
}

StreamConsumer PartedStream::add(const StreamGroup& group, StreamConsumer consumer) {
  consumer.serial = take_serials(1);
  rows_.put({Numbers(consumer.serial), consumer.name});
  update(group, consumer);
  return consumer;
}

void PartedStream::update(const StreamGroup& group, const StreamConsumer& consumer) {
  put_named(group.serial, consumer);
}

void PartedStream::erase(const StreamGroup& group, const StreamConsumer& consumer) {
  if (pending_count(consumer) == pending_count(group)) {
    erase_spaces(pending_space(group), 1);
  } else {
    std::vector<StreamId> ids;
    walk_ids(Numbers(consumer.serial), {}, Order::Forward, [&](StreamId id, PartEntry /*row*/) {
      ids.push_back(id);
      return true;
    });
    for (const StreamId id : ids) rows_.erase(rows_.find(Numbers(pending_space(group)).add(id)));
  }
  erase_spaces(consumer.serial, 1);
  rows_.erase(rows_.find(name_prefix(group.serial, consumer.name).add(consumer.serial)));
}

// Pending entries.

std::uint64_t PartedStream::pending_count(const StreamGroup& group) const {
  return count_rows(Numbers(pending_space(group)), Numbers(pending_space(group) + 1));
}

std::uint64_t PartedStream::pending_count(const StreamConsumer& consumer) const {
  return count_rows(Numbers(consumer.serial).add(StreamId{}), Numbers(consumer.serial + 1));
}

std::optional<PendingEntry> PartedStream::pending(const StreamGroup& group, StreamId id) const {
  const SortedRows::Position position = rows_.find(Numbers(pending_space(group)).add(id));
  return position.match ? std::optional(read_pending(id, rows_.at(position))) : std::nullopt;
}

void PartedStream::walk_pending(const StreamGroup& group, StreamRange range, Order order,
                                PendingVisitor visit) const {
  walk_ids(Numbers(pending_space(group)), range, order,
           [&](StreamId id, PartEntry row) { return visit(read_pending(id, row)); });
}

void PartedStream::walk_pending(const StreamGroup& group, const StreamConsumer& consumer,
                                StreamRange range, PendingVisitor visit) const {
  walk_ids(Numbers(consumer.serial), range, Order::Forward, [&](StreamId id, PartEntry /*row*/) {
    const std::optional<PendingEntry> entry = pending(group, id);
    if (!entry) entries_.chains().fail_as_damaged();
    return entry && visit(*entry);
  });
}

void PartedStream::set_pending(const StreamGroup& group, const PendingEntry& entry) {
  const Numbers key = Numbers(pending_space(group)).add(entry.id);
  const SortedRows::Position position = rows_.find(key);
  const std::uint64_t owner =
      position.match ? read_pending(entry.id, rows_.at(position)).consumer : 0;
  rows_.put(position, {key, Numbers(entry.consumer).add(entry.delivered).add(entry.deliveries)});
  if (owner == entry.consumer) return;
  if (owner != 0) rows_.erase(rows_.find(Numbers(owner).add(entry.id)));
  rows_.put({Numbers(entry.consumer).add(entry.id), {}});
}

bool PartedStream::erase_pending(const StreamGroup& group, StreamId id) {
  const SortedRows::Position position = rows_.find(Numbers(pending_space(group)).add(id));
  if (!position.match) return false;
  const std::uint64_t owner = read_pending(id, rows_.at(position)).consumer;
  rows_.erase(position);
  rows_.erase(rows_.find(Numbers(owner).add(id)));
  return true;
}

}  // namespace dewar::storage
