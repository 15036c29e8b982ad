// A model of what a store may hold after a crash. That is everything that was acknowledged, plus
// some prefix of each client's transactions in flight, with each transaction whole.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "storage/txn.h"
#include "tests/support/stream_model.h"

namespace dewar::test::sim {

using namespace storage;

inline constexpr unsigned kClients = 2;
inline constexpr Db kDbs = 3;
inline constexpr unsigned kNames = 24;

// One key of one database.
using Cell = unsigned;
inline constexpr Cell kCells = kDbs * kNames;
// The last is one that the first release did not have.
inline constexpr std::array<Db, kDbs> kDbNumbers{0, 1, 40};
constexpr Db db_of(Cell cell) { return kDbNumbers[cell / kNames]; }
// A key's name is a single letter.
std::string_view name_of(Cell cell);
Cell cell_of(Db db, std::string_view name);
std::string describe(Cell cell);

// Stands for a key's type, deadline and contents. Zero is a missing key.
using Digest = std::uint64_t;
using Digests = std::array<Digest, kCells>;

struct Value {
  Type type = Type::None;
  Millis expiry = kNoExpiry;
  std::string text;
  std::vector<std::string> elements;  // for a stream, the lines that describe it
  StreamModel stream;
  std::map<std::string, std::string> fields;  // a set's are empty, a sorted set's are scores
  std::map<std::string, Millis> deadlines;    // of those of a hash's fields that have one
  bool logged = false;                        // kept as a base and changes
  Digest digest = 0;
};
using ValuePtr = std::shared_ptr<const Value>;

// Null for an empty collection.
ValuePtr finish(Value value);
// What is left of a hash once the fields whose deadlines are before `time` have gone.
ValuePtr without_fields_before(const Value& value, Millis time);
// Reads the whole value.
Digest digest_of(Txn& txn, const Item& item);
inline Digest digest_of(const ValuePtr& value) { return value ? value->digest : 0; }

class Model {
 public:
  // Values whose absence only an eviction or an expiry that is under way can explain.
  using Missing = std::vector<ValuePtr>;

  // These follow a client's transaction from its beginning to its acknowledgement.
  void begin(unsigned client_id) { flights_[client_id].emplace_back(); }
  [[nodiscard]] ValuePtr get(unsigned client_id, Cell cell) const;
  void set(unsigned client_id, Cell cell, ValuePtr value);
  // The transaction found the key expired. Its removal may land with it or on its own.
  void lapse(unsigned client_id, Cell cell);
  void propose(unsigned client_id) { flights_[client_id].back().proposed = true; }
  void withdraw(unsigned client_id) { flights_[client_id].pop_back(); }
  void acknowledge(unsigned client_id);

  // It was evicted or swept, and must never be seen again.
  void remove(const ValuePtr& value) { replace(value, nullptr); }
  // The same for a hash that has lost some of its fields to the background.
  void replace(const ValuePtr& value, const ValuePtr& rest);
  // While a client does background work, any hash may lose its earliest fields before that is
  // reported.
  void set_sweeping(unsigned client_id, bool sweeping) { sweeping_[client_id] = sweeping; }
  // Allows the value to be either present or absent after a crash.
  void excuse(const ValuePtr& value) { excused_.push_back(value); }

  // Finds each allowed state that `seen` matches except for missing keys, and returns the values
  // that are missing from it. The result is empty if there is no such state.
  [[nodiscard]] std::vector<Missing> explain(const Digests& seen) const;
  // The keys at which `seen` differs from what was acknowledged.
  [[nodiscard]] std::string differences(const Digests& seen) const;
  [[nodiscard]] bool in_flight(unsigned client_id) const { return !flights_[client_id].empty(); }

  // After a crash: the one thing that the key can hold, unless it was in doubt.
  [[nodiscard]] std::optional<Digest> certain(Cell cell) const;
  // Makes `seen` the acknowledged state. explain() must have accepted it, or it must be empty.
  void adopt(const Digests& seen);

 private:
  struct Flight {
    std::vector<std::pair<Cell, ValuePtr>> writes;
    std::vector<ValuePtr> lapsed;
    bool proposed = false;
  };
  using State = std::array<const ValuePtr*, kCells>;

  [[nodiscard]] std::vector<ValuePtr> swept_forms(const ValuePtr& value) const;
  [[nodiscard]] bool is_optional(Digest digest) const;
  void explain_from(unsigned client_id, State state, const Digests& seen,
                    std::vector<Missing>& ways) const;

  std::array<ValuePtr, kCells> acknowledged_;
  std::array<std::vector<Flight>, kClients> flights_;
  std::vector<ValuePtr> excused_;
  std::array<bool, kClients> sweeping_{};
};

}  // namespace dewar::test::sim
