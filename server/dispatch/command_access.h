// What a command's row means in the terms of access rules: its categories, and its use of keys.
#pragma once

#include "server/acl/selector.h"
#include "server/dispatch/command.h"

namespace dewar::server {

[[nodiscard]] acl::Categories categories_of(const CommandSpec& spec);

// Returns the most that the command may do to its first key, or to its others.
[[nodiscard]] KeyFlags key_flags(const CommandSpec& spec, bool of_first);
// Returns the flags of one of the keys that find_keys() has listed for this request.
[[nodiscard]] KeyFlags key_flags(const Command& command, Args args, const KeyList& keys,
                                 std::size_t position);
[[nodiscard]] acl::Access access_needed(KeyFlags flags);

// As COMMAND lists them: "RW", "access", "update"; "@read", "@string".
[[nodiscard]] std::vector<std::string_view> key_flag_names(KeyFlags flags);
[[nodiscard]] std::vector<std::string> category_names(const Command& command);

}  // namespace dewar::server
