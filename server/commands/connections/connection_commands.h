// What HELLO and CLIENT share.
#pragma once

#include "server/dispatch/context.h"

namespace dewar::server {

// Names and library labels go into CLIENT LIST unquoted. If the value is unfit for that, this
// replies with an error that calls it `what`, and returns false.
[[nodiscard]] bool check_client_label(Context& c, std::string_view value, std::string_view what);

// CLIENT's tracking subcommands.
void client_tracking(Context& c);
void client_caching(Context& c);
void client_getredir(Context& c);
void client_trackinginfo(Context& c);

}  // namespace dewar::server
