// CONFIG REWRITE.
#pragma once

#include <string>
#include <string_view>

#include "server/config/reader.h"

namespace dewar::server::config {

// Returns `text`, the content of `path`, with the fewest changes that make it give the `wanted`
// settings. Throws Error.
[[nodiscard]] std::string rewritten(std::string_view text, const std::string& path,
                                    const Settings& wanted, const Files& files);

// Rewrites wanted.config_file in that way. A crash leaves either the old file or the new. Throws
// Error.
void rewrite_file(const Settings& wanted);

}  // namespace dewar::server::config
