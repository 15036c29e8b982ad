// What access rules can name: the commands, and their categories.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "server/base/text.h"

namespace dewar::server::acl {

// Bit i is named kCategoryNames[i]. The order is the one in which Redis lists them.
using Categories = std::uint32_t;

inline constexpr std::array<std::string_view, 21> kCategoryNames{
    "keyspace", "read",   "write",       "set",       "sortedset",  "list",        "hash",
    "string",   "bitmap", "hyperloglog", "geo",       "stream",     "pubsub",      "admin",
    "fast",     "slow",   "blocking",    "dangerous", "connection", "transaction", "scripting"};

// The name is in any case, without its "@". Returns 0 if there is no such category.
[[nodiscard]] constexpr Categories category(std::string_view name) {
  for (std::size_t i = 0; i < kCategoryNames.size(); ++i) {
    if (equals_ignoring_case(name, kCategoryNames[i])) return Categories{1} << i;
  }
  return 0;
}

struct CatalogEntry {
  std::string_view name;  // as it was before any rename-command: "get", "config|get"
  Categories categories = 0;
  bool has_subcommands = false;
  // Dewar only answers that it lacks this command, and does not know its subcommands.
  bool unsupported = false;
};

// Every command and subcommand. A command's id is its position here.
using Catalog = std::span<const CatalogEntry>;

}  // namespace dewar::server::acl
