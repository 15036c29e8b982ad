// The requests that make up most of a cache's traffic, in their simplest forms.
#pragma once

#include "server/core/command.h"

namespace dewar::server {

bool get_shortcut(const PlainClient& client, Args args, storage::KeyHash hash);
// With no option, or with EX or PX alone.
bool set_shortcut(const PlainClient& client, Args args, storage::KeyHash hash);
bool setex_shortcut(const PlainClient& client, Args args, storage::KeyHash hash);

}  // namespace dewar::server
