// The program's own file, and running what is there now.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "storage/base/descriptor.h"

namespace dewar::server {

// The absolute path that this process was executed by. Symbolic links in it are not followed, since
// changing one is a usual way to install a release. Call it before changing the working folder.
[[nodiscard]] std::string program_path();

// Returns a text that changes when the file is replaced or written. It is empty if there is no
// file.
[[nodiscard]] std::string file_identity(const std::string& path);

// These throw std::system_error.
[[nodiscard]] Descriptor memory_file(std::string_view content);
[[nodiscard]] std::string read_whole(int fd, std::size_t most = SIZE_MAX);

// Runs a program with one argument and `input`, and returns the last line that it has printed.
// Throws std::runtime_error if it cannot be run, dies of a signal, takes too long, or is cancelled.
[[nodiscard]] std::string last_line_from(const std::string& program, const char* argument,
                                         std::string_view input,
                                         const std::function<bool()>& cancelled);

}  // namespace dewar::server
