#pragma once

#include "server/clients/client.h"

namespace dewar::server {

// Describes a client as CLIENT LIST and ACL LOG do, with no newline. Safe from any thread.
[[nodiscard]] std::string client_line(const Client& client, std::string_view last_command,
                                      std::string_view user);

}  // namespace dewar::server
