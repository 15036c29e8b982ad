// What `dewar top` shows, as plain lines of at most 80 columns.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "client/info.h"

namespace dewar::client::tool {

struct RankedKey {
  std::int64_t db = 0;
  std::string name;
  double value = 0;
};

struct Sample {
  Info info;
  std::vector<RankedKey> hottest;  // by uses a second
  std::vector<RankedKey> largest;  // by bytes
  std::chrono::steady_clock::time_point taken;
  std::chrono::duration<double, std::micro> ping{};
};

// Rates cover the time since `before`. If that is null, or the server has restarted since, they
// cover the time since the server started.
std::vector<std::string> dashboard(const std::string& address, const Sample& now,
                                   const Sample* before);

}  // namespace dewar::client::tool
