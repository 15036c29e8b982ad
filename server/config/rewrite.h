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

// Rewrites wanted.config_file in that way. Throws Error.
void rewrite_file(const Settings& wanted);

// A crash leaves either the old file or the new. If the path is a symbolic link, its target is
// replaced and the link stays. A file that did not exist gets mode 0600. Throws Error.
void replace_file(const std::string& link_or_path, std::string_view content);

}  // namespace dewar::server::config
