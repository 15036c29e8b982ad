// One writer of the kill test: the requests that it makes up, and what they must leave behind.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "storage/base/hashing.h"
#include "tests/support/connection.h"

namespace dewar::test {

// A writer has keys of its own, so their history is known exactly. The writers meet in the pool,
// in the shards, and on two keys that all of them add to.
class ModelledWriter {
 public:
  static constexpr const char* kSharedTotal = "shared:total";
  static constexpr const char* kSharedLedger = "shared:ledger";

  ModelledWriter(unsigned number, std::uint64_t seed);

  // Sends one pipeline and reads its replies. Throws std::runtime_error once the server is gone.
  void write_some(RawConnection& server);

  // The server must hold all that was acknowledged, and then a whole number of the requests that
  // were in flight, in order. The model takes those on. Returns what is wrong, or nothing.
  [[nodiscard]] std::string reconcile(Requester& server);

  [[nodiscard]] std::size_t key_count() const { return model_.size(); }
  // What it has added to the shared keys, under name() in the ledger.
  [[nodiscard]] long long share() const;
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t acknowledged() const { return acknowledged_; }
  [[nodiscard]] std::uint64_t kept_unacknowledged() const { return kept_unacknowledged_; }

 private:
  struct Value {
    std::string text;
    Words list;
    std::map<std::string, std::string> members;  // of a hash, a set or a sorted set
    std::string deadline = "-1";
    bool operator==(const Value&) const = default;
  };
  using Keys = std::map<std::string, Value>;

  struct Request {
    enum class Form : std::uint8_t { Single, Multi, Script };
    Form form = Form::Single;
    std::vector<Words> commands;
  };

  std::string pick_key(char family);
  std::string make_value(bool may_be_large);
  Words make_string_command();
  Words make_collection_command();
  Words make_command();
  Request make_request();
  static std::vector<Words> on_the_wire(const Request& request);
  void apply(const Words& command);
  void apply_oldest();
  [[nodiscard]] Keys read_keys(Requester& server) const;
  [[nodiscard]] std::string differences(const Keys& found) const;

  std::string name_;
  storage::Random random_;
  Keys model_;
  std::deque<Request> in_flight_;
  std::string unexpected_reply_;
  std::uint64_t serial_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t kept_unacknowledged_ = 0;
};

}  // namespace dewar::test
