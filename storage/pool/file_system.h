// What a pool's file asks of its file system.
#pragma once

#include <cstdint>
#include <string>

namespace dewar::storage {

std::string folder_of(const std::string& path);

// A copy has another inode or birth time. The device number is left out: it changes with mounts.
std::uint64_t identity_of(int fd);

// False once the file has been deleted, replaced or renamed.
bool is_named(int fd, const std::string& path);

// Whether a mapping of the file reaches a device with no page cache in between.
bool bypasses_page_cache(int fd);
// Whether, besides, flushing the processor's caches makes a store durable. That is fs-DAX.
bool maps_synchronously(int fd);

// Gives blocks to the holes that `truncate` or a copy has left. Returns an error number.
int fill_holes(int fd);

// Whether the kernel has failed to write any page of the file since `fd` was opened or last asked.
// It writes nothing, and waits for nothing.
bool take_write_error(int fd);

}  // namespace dewar::storage
