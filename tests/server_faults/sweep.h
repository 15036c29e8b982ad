// Runs a few requests again and again, with each of their allocations failing in turn.
//
// The model is the same requests run with no failure. Each run must end exactly as that one does,
// or else answer with an error and leave everything as it was before. That covers the data, the
// data after reopening the pool, the client's own state, and what the other clients are told.
#pragma once

#include <algorithm>
#include <string>

#include "tests/server/support/embedded_server.h"
#include "tests/support/allocation_faults.h"

namespace dewar::test {

struct Scenario {
  // Only the last request may change anything, as with MULTI and EXEC.
  Words requests;
  Words prelude{};        // the same client sends these first, and none of their allocations fails
  std::string probe{};    // a request whose reply shows state that is not in the databases
  std::string payload{};  // takes the place of the word $payload in the requests
};

// Each scenario starts with these keys. The values of those named big-* are past the compact
// encodings, or span several slots.
//
//   database 0: string number ttl big-string hash big-hash list big-list set other-set big-set
//               zset other-zset hll other-hll expired (which is past its deadline)
//   database 1: elsewhere
//
// Returns a description of the first run that broke the rule, or nothing.
[[nodiscard]] std::string sweep(const Scenario& scenario, const server::Settings& settings);

// A request that can be run while allocations fail.
class PreparedRequest {
 public:
  explicit PreparedRequest(std::string_view line, const std::string& payload = {})
      : words_(split_words(line)) {
    std::replace(words_.begin(), words_.end(), std::string("$payload"), payload);
    args_.assign(words_.begin(), words_.end());
  }
  PreparedRequest(PreparedRequest&&) = default;

  [[nodiscard]] server::Args args() const { return args_; }

 private:
  Words words_;
  std::vector<std::string_view> args_;
};

inline constexpr AllocationFaults::Mode kFaultModes[] = {AllocationFaults::Mode::Once,
                                                         AllocationFaults::Mode::FromThenOn};
inline constexpr std::string_view kAllocationError =
    "-OOM the server could not allocate memory for this command";

}  // namespace dewar::test
