#include "tests/crash/model.h"

#include <algorithm>
#include <set>

#include "storage/base/hashing.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::test::sim {
namespace {

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwx";
static_assert(kLetters.size() == kNames);

class Digester {
 public:
  Digester(Type type, Millis expiry) : sum_(mix(mix(expiry) + static_cast<unsigned>(type))) {}
  void in_order(std::string_view text) { sum_ = mix(sum_ + xxh3(text)); }
  void in_any_order(std::string_view field, std::string_view value, Millis deadline = kNoExpiry) {
    sum_ += mix(xxh3(field) + mix(xxh3(value) + deadline));
  }
  [[nodiscard]] Digest digest() const { return mix(sum_) | 1; }

 private:
  std::uint64_t sum_;
};

}  // namespace

std::string_view name_of(Cell cell) { return kLetters.substr(cell % kNames, 1); }
Cell cell_of(Db db, std::string_view name) {
  return std::min(db, kDbs - 1) * kNames + kLetters.find(name);
}
std::string describe(Cell cell) { return std::to_string(db_of(cell)).append(name_of(cell)); }

ValuePtr finish(Value value) {
  if (value.type != Type::String && value.elements.empty() && value.fields.empty()) return nullptr;
  Digester digester(value.type, value.expiry);
  if (value.type == Type::String) digester.in_order(value.text);
  for (const std::string& element : value.elements) digester.in_order(element);
  for (const auto& [field, text] : value.fields) {
    const auto deadline = value.deadlines.find(field);
    digester.in_any_order(field, text,
                          deadline != value.deadlines.end() ? deadline->second : kNoExpiry);
  }
  value.digest = digester.digest();
  return std::make_shared<const Value>(std::move(value));
}

ValuePtr without_fields_before(const Value& value, Millis time) {
  Value rest = value;
  for (const auto& [field, deadline] : value.deadlines) {
    if (deadline >= time) continue;
    rest.fields.erase(field);
    rest.deadlines.erase(field);
  }
  return finish(std::move(rest));
}

Digest digest_of(Txn& txn, const Item& item) {
  Digester digester(item.type, item.expiry);
  switch (item.type) {
    case Type::None: return 0;
    case Type::String: digester.in_order(txn.string(item)); break;
    case Type::List:
      txn.view<List>(item).for_each([&](std::string_view text) { digester.in_order(text); });
      break;
    case Type::Stream:
      for (const std::string& line : test::describe(txn.view<Stream>(item)))
        digester.in_order(line);
      break;
    case Type::Set:
      txn.view<Set>(item).for_each([&](std::string_view text) { digester.in_any_order(text, ""); });
      break;
    case Type::SortedSet:
      txn.view<SortedSet>(item).for_each([&](std::string_view member, double score) {
        digester.in_any_order(member, std::to_string(static_cast<int>(score)));
      });
      break;
    case Type::Hash:
      txn.view<Hash>(item).for_each_with_deadline(
          [&](std::string_view field, std::string_view text, Millis deadline) {
            digester.in_any_order(field, text, deadline);
          });
      break;
  }
  return digester.digest();
}

ValuePtr Model::get(unsigned client_id, Cell cell) const {
  const ValuePtr* latest = &acknowledged_[cell];
  for (const Flight& flight : flights_[client_id]) {
    for (const auto& [written, value] : flight.writes) {
      if (written == cell) latest = &value;
    }
  }
  return *latest;
}

void Model::set(unsigned client_id, Cell cell, ValuePtr value) {
  flights_[client_id].back().writes.emplace_back(cell, std::move(value));
}

void Model::lapse(unsigned client_id, Cell cell) {
  flights_[client_id].back().lapsed.push_back(get(client_id, cell));
  set(client_id, cell, nullptr);
}

void Model::acknowledge(unsigned client_id) {
  for (Flight& flight : flights_[client_id]) {
    for (auto& [cell, value] : flight.writes) acknowledged_[cell] = std::move(value);
  }
  flights_[client_id].clear();
}

// The value is found by identity, because a transaction that swaps databases holds it under two
// keys.
void Model::replace(const ValuePtr& value, const ValuePtr& rest) {
  std::replace(acknowledged_.begin(), acknowledged_.end(), value, rest);
  for (std::vector<Flight>& flights : flights_) {
    for (Flight& flight : flights) {
      for (auto& write : flight.writes) {
        if (write.second == value) write.second = rest;
      }
    }
  }
}

std::vector<ValuePtr> Model::swept_forms(const ValuePtr& value) const {
  if (!value || sweeping_ == std::array<bool, kClients>{}) return {};
  std::set<Millis> times;
  for (const auto& [field, deadline] : value->deadlines) times.insert(deadline + 1);
  std::vector<ValuePtr> forms;
  forms.reserve(times.size());
  for (const Millis time : times) forms.push_back(without_fields_before(*value, time));
  return forms;
}

bool Model::is_optional(Digest digest) const {
  const auto among = [digest](const std::vector<ValuePtr>& values) {
    return std::any_of(values.begin(), values.end(),
                       [digest](const ValuePtr& value) { return value->digest == digest; });
  };
  for (const std::vector<Flight>& flights : flights_) {
    for (const Flight& flight : flights) {
      if (among(flight.lapsed)) return true;
    }
  }
  return among(excused_);
}

std::vector<Model::Missing> Model::explain(const Digests& seen) const {
  State state{};
  for (Cell cell = 0; cell < kCells; ++cell) state[cell] = &acknowledged_[cell];
  std::vector<Missing> ways;
  explain_from(0, state, seen, ways);
  return ways;
}

void Model::explain_from(unsigned client_id, State state, const Digests& seen,
                         std::vector<Missing>& ways) const {
  if (client_id < kClients) {
    explain_from(client_id + 1, state, seen, ways);
    for (const Flight& flight : flights_[client_id]) {
      if (!flight.proposed) break;
      for (const auto& [cell, value] : flight.writes) state[cell] = &value;
      explain_from(client_id + 1, state, seen, ways);
    }
    return;
  }
  Missing missing;
  for (Cell cell = 0; cell < kCells; ++cell) {
    const Digest expected = digest_of(*state[cell]);
    if (seen[cell] == expected) continue;
    const std::vector<ValuePtr> swept = swept_forms(*state[cell]);
    if (std::any_of(swept.begin(), swept.end(),
                    [&](const ValuePtr& form) { return digest_of(form) == seen[cell]; }))
      continue;
    if (seen[cell] != 0 && (expected != 0 || !is_optional(seen[cell]))) return;
    if (seen[cell] == 0 && !is_optional(expected)) missing.push_back(*state[cell]);
  }
  ways.push_back(std::move(missing));
}

std::string Model::differences(const Digests& seen) const {
  std::string text;
  for (Cell cell = 0; cell < kCells; ++cell) {
    if (seen[cell] == digest_of(acknowledged_[cell])) continue;
    text.append(" ").append(describe(cell));
    text += seen[cell] == 0 ? " is missing" : acknowledged_[cell] ? " differs" : " is there";
    text += certain(cell) ? ";" : " (in flight);";
  }
  return text;
}

std::optional<Digest> Model::certain(Cell cell) const {
  for (const std::vector<Flight>& flights : flights_) {
    for (const Flight& flight : flights) {
      for (const auto& write : flight.writes) {
        if (write.first == cell) return std::nullopt;
      }
    }
  }
  if (!swept_forms(acknowledged_[cell]).empty()) return std::nullopt;
  const Digest digest = digest_of(acknowledged_[cell]);
  return is_optional(digest) ? std::nullopt : std::optional(digest);
}

void Model::adopt(const Digests& seen) {
  std::vector<ValuePtr> known(acknowledged_.begin(), acknowledged_.end());
  for (const std::vector<Flight>& flights : flights_) {
    for (const Flight& flight : flights) {
      for (const auto& write : flight.writes) known.push_back(write.second);
    }
  }
  for (const ValuePtr& value : std::vector(known)) {
    for (const ValuePtr& form : swept_forms(value)) known.push_back(form);
  }
  *this = Model();
  for (Cell cell = 0; cell < kCells; ++cell) {
    for (const ValuePtr& value : known) {
      if (value && value->digest == seen[cell]) acknowledged_[cell] = finish(*value);
    }
  }
}

}  // namespace dewar::test::sim
