// One random change to a collection, made to the store's and to the model's alike.
#pragma once

#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"
#include "tests/crash/simulated_process.h"

namespace dewar::test::sim {

// If this many fields expire together, they are hidden at first, and erased later.
inline constexpr std::size_t kManyFields = 33;

class RandomChanges {
 protected:
  explicit RandomChanges(SimulatedProcess& process)
      : process_(process), random_(process.history.random) {}

  bool one_in(std::uint64_t n) { return process_.one_in(n); }

  std::string draw_text(std::size_t size) {
    std::string text(size, '\0');
    for (char& byte : text) byte = static_cast<char>(random_.next());
    return text;
  }

  void change(List& list, Value& value, const std::string& text) {
    std::vector<std::string>& elements = value.elements;
    const std::size_t index = random_.below(elements.size() + 1);
    const auto at = elements.begin() + static_cast<std::ptrdiff_t>(index);
    if (index == elements.size() || (!erasing_ && one_in(2))) {
      list.insert(index, text);
      elements.insert(at, text);
    } else if (one_in(3)) {
      list.set(index, text);
      *at = text;
    } else {
      list.erase(index, 1);
      elements.erase(at);
    }
  }

  // Erases a field, or returns the name of one to set.
  template <class T>
  std::optional<std::string> erase_or_choose(T& object, Value& value, const std::string& fresh) {
    if (value.fields.empty() || (!erasing_ && one_in(2))) return fresh;
    const auto field = std::next(value.fields.begin(), random_.below(value.fields.size()));
    if (one_in(3)) return field->first;
    object.erase(field->first);
    value.deadlines.erase(field->first);
    value.fields.erase(field);
    return std::nullopt;
  }

  void change(Set& set, Value& value, const std::string& text) {
    if (const auto member = erase_or_choose(set, value, text)) {
      set.add(*member);
      value.fields[*member];
    }
  }

  void change(SortedSet& set, Value& value, const std::string& text) {
    if (const auto member = erase_or_choose(set, value, text)) {
      const auto score = static_cast<int>(random_.below(1000));
      set.set(*member, score);
      value.fields[*member] = std::to_string(score);
    }
  }

  void change(Hash& hash, Value& value, const std::string& text) {
    if (const auto field = erase_or_choose(hash, value, text.substr(0, 4))) {
      hash.set(*field, text);
      value.fields[*field] = text;
      value.deadlines.erase(*field);
    }
  }

  void change(ExpiringHash& hash, Value& value, const std::string& text) {
    const Millis deadline = now_ + static_cast<Millis>(random_.below(one_in(2) ? 60 : 600));
    for (std::size_t count = one_in(24) ? kManyFields : 0; count > 0; --count) {
      const std::string field = draw_text(3);
      hash.set_with_deadline(field, "", deadline);
      value.fields[field] = "";
      value.deadlines[field] = deadline;
    }
    if (one_in(3)) return change(static_cast<Hash&>(hash), value, text);
    const auto field = erase_or_choose(hash, value, text.substr(0, 4));
    if (!field) return;
    if (value.fields.contains(*field) && one_in(4)) {
      hash.clear_deadline(*field);
      value.deadlines.erase(*field);
      return;
    }
    if (value.fields.contains(*field) && one_in(2)) {
      hash.set_deadline(*field, deadline);
    } else {
      hash.set_with_deadline(*field, text, deadline);
      value.fields[*field] = text;
    }
    value.deadlines[*field] = deadline;
  }

  SimulatedProcess& process_;
  Random& random_;
  bool erasing_ = false;
  Millis now_ = 0;  // of the hash that is being edited
};

}  // namespace dewar::test::sim
