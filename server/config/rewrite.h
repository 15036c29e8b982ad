// CONFIG REWRITE.
#pragma once

#include <string>
#include <string_view>

#include "server/config/reader.h"

namespace dewar::server::config {

// `text`, the content of `path`, changed as little as will make it give `wanted`. Throws Error.
[[nodiscard]] std::string rewritten(std::string_view text, const std::string& path,
                                    const Settings& wanted, const Files& files);

// Does that to wanted.config_file. A crash leaves the old file or the new. Throws Error.
void rewrite_file(const Settings& wanted);

}  // namespace dewar::server::config
