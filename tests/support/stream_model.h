// A model of a stream, and random changes that are made to it and to a real one alike.
#pragma once

#include <fmt/core.h>

#include <map>

#include "storage/base/hashing.h"
#include "storage/types/stream.h"
#include "tests/support/patterns.h"

namespace dewar::test {

struct StreamModel {
  using Id = storage::StreamId;
  struct Pending {
    std::string consumer;
    storage::Millis delivered = 0;
    std::uint64_t deliveries = 0;
  };
  struct Group {
    Id last_delivered;
    std::int64_t entries_read = 0;
    std::map<std::string, std::pair<storage::Millis, storage::Millis>> consumers{};  // seen, active
    std::map<Id, Pending> pending{};
  };

  storage::StreamHistory history;
  std::map<Id, std::vector<std::string>> entries;
  std::map<std::string, Group> groups;
};

inline std::string text_of(storage::StreamId id) {
  return fmt::format("{}-{}", id.millis, id.sequence);
}

// These two give the same lines for the same stream.
inline std::vector<std::string> describe(const StreamModel& model) {
  std::vector<std::string> lines{fmt::format(
      "{} entries of {}, last {}, deleted {}, {} groups", model.entries.size(), model.history.added,
      text_of(model.history.last_id), text_of(model.history.max_deleted), model.groups.size())};
  for (const auto& [id, texts] : model.entries) {
    lines.push_back(text_of(id));
    lines.insert(lines.end(), texts.begin(), texts.end());
  }
  for (const auto& [name, group] : model.groups) {
    lines.push_back(fmt::format("{} at {} {}, {} {}", name, text_of(group.last_delivered),
                                group.entries_read, group.pending.size(), group.consumers.size()));
    for (const auto& [id, pending] : group.pending) {
      lines.push_back(fmt::format("{} {} {} {}", text_of(id), pending.consumer, pending.delivered,
                                  pending.deliveries));
    }
    for (const auto& [consumer, times] : group.consumers) {
      const std::size_t first = lines.size();
      for (const auto& [id, pending] : group.pending) {
        if (pending.consumer == consumer) lines.push_back(text_of(id));
      }
      lines.push_back(
          fmt::format("{} {} {} {}", consumer, times.first, times.second, lines.size() - first));
    }
  }
  return lines;
}

inline std::vector<std::string> describe(const storage::Stream& stream) {
  const storage::StreamHistory history = stream.history();
  std::vector<std::string> lines{fmt::format("{} entries of {}, last {}, deleted {}, {} groups",
                                             stream.size(), history.added, text_of(history.last_id),
                                             text_of(history.max_deleted), stream.group_count())};
  const auto add = [&](std::string_view line) {
    lines.emplace_back(line);
    return true;
  };
  stream.walk({}, storage::Order::Forward, [&](storage::StreamId id, storage::StreamFields fields) {
    add(text_of(id));
    fields.for_each(add);
    return true;
  });
  for (const storage::StreamGroup& group : stream.groups()) {
    add(fmt::format("{} at {} {}, {} {}", group.name, text_of(group.last_delivered),
                    group.entries_read, stream.pending_count(group), stream.consumer_count(group)));
    stream.walk_pending(group, {}, storage::Order::Forward, [&](const storage::PendingEntry& each) {
      return add(fmt::format("{} {} {} {}", text_of(each.id), stream.consumer_name(each.consumer),
                             each.delivered, each.deliveries));
    });
    for (const storage::StreamConsumer& consumer : stream.consumers(group)) {
      stream.walk_pending(group, consumer, {},
                          [&](const storage::PendingEntry& each) { return add(text_of(each.id)); });
      add(fmt::format("{} {} {} {}", consumer.name, consumer.seen, consumer.active,
                      stream.pending_count(consumer)));
    }
  }
  return lines;
}

// If the transaction fails, the model must be thrown away.
class StreamChanger {
 public:
  // A few texts and names are `long_text` bytes.
  StreamChanger(storage::Stream& stream, StreamModel& model, storage::Random& random,
                std::size_t long_text)
      : stream_(stream), model_(model), random_(random), long_text_(long_text) {}

  void change(bool growing) {
    const bool adds = one_in(4) != growing;
    if (one_in(2)) return change_group(adds);
    if (one_in(40)) return move_history();
    adds ? append() : remove();
  }

  // An id that the map has, or one nearby.
  template <class Map>
  storage::StreamId any_id(const Map& map) {
    if (map.empty()) return model_.history.last_id;
    const storage::StreamId id = std::next(map.begin(), random_.below(map.size()))->first;
    return one_in(6) ? *id.next() : id;
  }

 private:
  bool one_in(std::uint64_t n) { return random_.below(n) == 0; }
  std::uint64_t any_number() { return random_.next() >> random_.below(64); }
  std::string any_name(std::uint64_t names) {
    const std::uint64_t pick = random_.below(one_in(3) ? names : 2);
    return pattern(pick == 3 ? long_text_ : pick * 3, pick);
  }

  // Ids are of every width, and many share their first half.
  storage::StreamId later_id() {
    const storage::StreamId last = model_.history.last_id;
    if (one_in(4)) return {last.millis + 1 + (any_number() >> 20), any_number() >> 8};
    return {last.millis, last.sequence + 1 + random_.below(200)};
  }

  void append() {
    std::vector<std::string> texts(2 + 2 * random_.below(2));
    for (std::string& text : texts)
      text = pattern(random_.below(one_in(40) ? long_text_ : 12), random_.next());
    const storage::StreamId id = later_id();
    stream_.append(stream_.history(), id,
                   std::vector<std::string_view>(texts.begin(), texts.end()));
    model_.entries[id] = texts;
    model_.history.last_id = id;
    ++model_.history.added;
  }

  void remove() {
    auto& entries = model_.entries;
    if (entries.empty() || one_in(2)) {
      const storage::StreamId id = any_id(entries);
      stream_.erase(id);
      if (entries.erase(id) != 0)
        model_.history.max_deleted = std::max(model_.history.max_deleted, id);
      return;
    }
    const std::uint64_t first = one_in(4) ? random_.below(entries.size()) : 0;
    const std::uint64_t count = 1 + random_.below(one_in(30) ? entries.size() - first : 1);
    stream_.trim(first, count);
    entries.erase(std::next(entries.begin(), first), std::next(entries.begin(), first + count));
  }

  void move_history() {
    const bool back = !model_.entries.empty() && one_in(2);
    model_.history.last_id = back ? model_.entries.rbegin()->first : later_id();
    model_.history.added += random_.below(300);
    stream_.set_history(model_.history);
  }

  void change_group(bool adds) {
    const std::string name = any_name(4);
    std::optional<storage::StreamGroup> group = stream_.group(name);
    if (group.has_value() != model_.groups.contains(name)) return;
    if (group && !adds && one_in(60)) {
      stream_.erase(*group);
      model_.groups.erase(name);
    } else if (!group || one_in(8)) {
      storage::StreamGroup changed{name, any_id(model_.entries),
                                   static_cast<std::int64_t>(random_.below(400)) - 1,
                                   group ? group->serial : 0};
      group ? stream_.update(changed) : void(stream_.add(changed));
      model_.groups[name].last_delivered = changed.last_delivered;
      model_.groups[name].entries_read = changed.entries_read;
    } else {
      change_consumer(*group, model_.groups[name], adds);
    }
  }

  void change_consumer(const storage::StreamGroup& group, StreamModel::Group& model, bool adds) {
    const std::string name = any_name(9);
    const std::optional<storage::StreamConsumer> consumer = stream_.consumer(group, name);
    if (consumer.has_value() != model.consumers.contains(name)) return;
    const auto time = static_cast<storage::Millis>(any_number());
    if (!consumer || one_in(8)) {
      const storage::StreamConsumer changed{name, time, one_in(2) ? -1 : time,
                                            consumer ? consumer->serial : 0};
      consumer ? stream_.update(group, changed) : void(stream_.add(group, changed));
      model.consumers[name] = {changed.seen, changed.active};
    } else if (adds) {
      const storage::StreamId id = one_in(4) ? any_id(model.pending) : any_id(model_.entries);
      model.pending[id] = {name, time, any_number()};
      stream_.set_pending(group, {id, consumer->serial, time, model.pending[id].deliveries});
    } else if (one_in(12)) {
      stream_.erase(group, *consumer);
      model.consumers.erase(name);
      std::erase_if(model.pending, [&](const auto& each) { return each.second.consumer == name; });
    } else {
      const storage::StreamId id = any_id(model.pending);
      stream_.erase_pending(group, id);
      model.pending.erase(id);
    }
  }

  storage::Stream& stream_;
  StreamModel& model_;
  storage::Random& random_;
  std::size_t long_text_;
};

}  // namespace dewar::test
