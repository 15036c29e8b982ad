// The golden pools' files.
#pragma once

#include <fmt/core.h>

#include <filesystem>

#include "storage/pool/pool.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test::golden {

inline const Words kFlags{"--pool-size", "8mb", "--maxmemory-policy", "noeviction"};

inline std::string golden_path(const std::string& variant) {
  return source_path(
      fmt::format("tests/golden/format-{}{}.pool.gz", storage::kFormatVersion, variant));
}

inline void unpack_golden_pool(const TestServer& server, const std::string& variant = "") {
  INFO(golden_path(variant) << " is written by scripts/write-golden-pool");
  REQUIRE(std::filesystem::exists(golden_path(variant)));
  write_file(server.pool_path() + ".gz", read_file(golden_path(variant)));
  REQUIRE(run({"gzip", "--decompress", server.pool_path() + ".gz"}).exit_code == 0);
}

inline void pack_golden_pool(const TestServer& server, const std::string& variant) {
  REQUIRE(run({"gzip", "--best", "--no-name", server.pool_path()}).exit_code == 0);
  write_file(golden_path(variant), read_file(server.pool_path() + ".gz"));
}

inline std::optional<storage::Word> features_of(const TestServer& server) {
  return storage::read_state(read_file(server.pool_path()).data(), storage::State::Features);
}

}  // namespace dewar::test::golden
