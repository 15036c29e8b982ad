// The subcommands of `dewar`. Each returns the exit status, or throws.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "dewar/client.h"

namespace dewar::client::tool {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;
// The command ran to the end, but found damage or left keys behind.
inline constexpr int kExitIncomplete = 3;

int pool_info(const std::string& path);
int pool_check(const std::string& path);
int pool_format(const std::string& path, std::uint64_t size, bool confirmed);
int pool_grow(const std::string& path, std::uint64_t size);

struct ImportPlan {
  Options from;
  Options to;
  // If set, only from.database is copied, into to.database. Otherwise every database is copied into
  // the one with the same number.
  bool one_database = false;
};
int import_keys(const ImportPlan& plan);
int import_file(const std::string& path, const Options& to);

// Only hashes whose fields have deadlines are written differently `for_valkey`.
int backup(const Options& from, const std::string& path, bool for_valkey);

// Shows `frames` updates. If that is 0, it runs until the user quits.
int top(const Options& server, std::chrono::milliseconds interval, unsigned frames);

}  // namespace dewar::client::tool
