// Whether the pool and the limits fit each other, and the memory that the process may use.
#pragma once

#include <cstdint>
#include <string>

#include "server/config/settings.h"

namespace dewar::server {

// A file on tmpfs is charged to whoever allocates it, and the kernel kills a process that goes over
// its limit. So this throws std::runtime_error unless a file of `size` at `path` is somewhere else,
// exists already, or needs no more than `available`.
void require_room_on_tmpfs(const std::string& path, std::uint64_t size, std::uint64_t available);

// What this process could still allocate, if the kernel dropped its page cache and used all the
// swap.
[[nodiscard]] std::uint64_t available_memory();

// Each logs a warning, or does nothing. `medium` is StartReport::medium.
void warn_if_memory_is_short(const Settings& settings, std::string_view medium);
void warn_if_maxmemory_exceeds_pool(const Settings& settings);

}  // namespace dewar::server
