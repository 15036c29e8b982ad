// The subcommands of `dewar`. Each returns the exit status, or throws.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "dewar/client.h"

namespace dewar::client::tool {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitIncomplete =
    3;  // it ran to the end, but found damage or left keys behind

int pool_info(const std::string& path);
int pool_check(const std::string& path);
int pool_format(const std::string& path, std::uint64_t size, bool confirmed);
int pool_grow(const std::string& path, std::uint64_t size);

struct ImportPlan {
  Options from;
  Options to;
  bool one_database = false;  // from.database into to.database, instead of each into its own
};
int import_keys(const ImportPlan& plan);

// Without `frames`, it runs until it is told to stop.
int top(const Options& server, std::chrono::milliseconds interval, unsigned frames);

}  // namespace dewar::client::tool
