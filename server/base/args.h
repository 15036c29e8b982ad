#pragma once

#include <span>
#include <string_view>

namespace dewar::server {

// The words of a request, borrowed from the buffer that it came in. The first names the command.
using Args = std::span<const std::string_view>;

}  // namespace dewar::server
