// Gives the large value of a SET a head start, while the rest of its request is still arriving.
#pragma once

#include "server/dispatch/services.h"
#include "storage/upload.h"

namespace dewar::server {

inline constexpr std::size_t kLeastUploadBytes = 2 * kMiB;

// `request` is what has arrived of the client's next one. This begins or advances `upload` if the
// request ends inside such a value, and would be admitted now. Lack of memory only stops it.
void advance_upload(Services& services, Client& client, std::string_view request,
                    std::unique_ptr<storage::Upload>& upload) noexcept;

}  // namespace dewar::server
