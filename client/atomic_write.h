// Writes several pages to a file, all or nothing. This header is not installed.
//
// The old contents go first to an undo file beside it. They are not kept in Dewar, which may evict
// them before anyone comes to repair the file. The caller holds the file's exclusive lock.
#pragma once

#include <span>

#include "client/file.h"
#include "dewar/page_cache.h"

namespace dewar::client {

void write_atomically(const File& file, std::span<const PageCache::Page> pages);

// Returns true if a writer died and left its undo file. Unlike the other functions here, it needs
// only a shared lock.
bool has_unfinished_write(const File& file);
void repair_unfinished_write(const File& file);

}  // namespace dewar::client
