// The requests that make up most of a cache's traffic, in their simplest forms.
#pragma once

#include "server/dispatch/pipeline.h"

namespace dewar::server {

bool get_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash);
// It takes a SET with no option, or with EX or PX alone.
bool set_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash);
bool setex_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash);

}  // namespace dewar::server
