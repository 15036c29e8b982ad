// Where users are kept between runs: the configuration's `user` lines, or an ACL file.
#pragma once

#include "server/acl/user_table.h"
#include "server/config/reader.h"

namespace dewar::server::acl {

[[nodiscard]] RuleContext rule_context(Catalog commands, const Settings& settings);

// Returns the users that the settings give. Unless they define the default user, it may do
// everything, and its password is requirepass. Throws config::Error, which names the file and the
// line, and never shows a password.
[[nodiscard]] UserTable load_users(Catalog commands, const Settings& settings,
                                   const config::Files& files = {});

// Returns the text of an ACL file that holds these users.
[[nodiscard]] std::string acl_file_text(const UserTable& users);

// Returns the `user` lines that make a server with these settings start with these users. A line
// of settings.users stays as it was written if it still gives its user.
[[nodiscard]] std::vector<UserLine> user_lines(const UserTable& users, Catalog commands,
                                               const Settings& settings);

}  // namespace dewar::server::acl
