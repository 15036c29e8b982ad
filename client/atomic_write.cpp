#include "client/atomic_write.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

namespace dewar::client {
namespace {

using PageImage = std::array<char, PageCache::kPageBytes>;  // zeros past the end of the file

// An undo file is the header, the entries, and stable_hash() of both in hex.
constexpr std::uint64_t kUndoSignature = 0x316f646e75726564;
constexpr std::size_t kUndoChecksumBytes = 16;

struct UndoHeader {
  std::uint64_t signature = kUndoSignature;
  std::uint64_t inode = 0;
  std::uint64_t old_size = 0;
  std::uint64_t new_size = 0;
};

struct UndoEntry {
  std::uint64_t offset = 0;
  PageImage before{};
  PageImage after{};
};
static_assert(sizeof(UndoHeader) == 32 && sizeof(UndoEntry) == 8200);

struct Undo {
  UndoHeader header;
  std::vector<UndoEntry> entries;
};

std::string undo_path(const File& file) { return file.path() + ".dewar-undo"; }

PageImage read_image(const File& file, std::uint64_t offset) {
  PageImage image{};
  file.read(offset, image.size()).copy(image.data(), image.size());
  return image;
}

void remove_undo(const File& file) {
  const std::string path = undo_path(file);
  if (unlink(path.c_str()) != 0) throw_errno("remove", path);
  sync_parent(path);
}

void save_undo(const File& file, const Undo& undo) {
  std::string bytes(reinterpret_cast<const char*>(&undo.header), sizeof undo.header);
  bytes.append(reinterpret_cast<const char*>(undo.entries.data()),
               undo.entries.size() * sizeof(UndoEntry));
  bytes += to_hex(stable_hash(bytes));
  const File saved(undo_path(file), O_WRONLY | O_CREAT | O_EXCL, 0600);
  saved.write(0, bytes);
  saved.sync();
  sync_parent(saved.path());
}

// Returns nothing if the undo file is incomplete. It is synced before the first page is written, so
// in that case the data file is unchanged.
std::optional<Undo> load_undo(const File& file) {
  const File saved(undo_path(file), O_RDONLY | O_NOFOLLOW);
  const uid_t owner = saved.status().st_uid;
  if (owner != 0 && owner != geteuid() && owner != file.status().st_uid) {
    throw Error(saved.path() + " belongs to another user, who must open the file to repair it");
  }
  constexpr std::size_t kFrame = sizeof(UndoHeader) + kUndoChecksumBytes;
  constexpr std::size_t kLimit = kFrame + PageCache::kMaxPagesPerWrite * sizeof(UndoEntry);
  const std::string bytes = saved.read(0, std::min<std::uint64_t>(saved.size(), kLimit));
  Undo undo;
  std::memcpy(&undo.header, bytes.data(), std::min(bytes.size(), sizeof undo.header));
  if (undo.header.signature != kUndoSignature && undo.header.signature != 0) {
    throw Error(saved.path() + " is not an undo file of this version; move it away");
  }
  if (bytes.size() <= kFrame) return std::nullopt;
  const std::string_view body(bytes.data(), bytes.size() - kUndoChecksumBytes);
  if (!bytes.ends_with(to_hex(stable_hash(body)))) return std::nullopt;
  undo.entries.resize((bytes.size() - kFrame) / sizeof(UndoEntry));
  std::copy_n(&bytes[sizeof undo.header], undo.entries.size() * sizeof(UndoEntry),
              reinterpret_cast<char*>(undo.entries.data()));
  return undo;
}

// Returns true if the file holds a part of the write, and every other byte of those pages is as it
// was before. A file that another program has changed since the crash must not be rolled back.
bool is_half_written(const File& file, const Undo& undo) {
  const std::uint64_t size = file.size();
  const UndoHeader& header = undo.header;
  if (file.status().st_ino != header.inode || size < header.old_size || size > header.new_size) {
    return false;
  }
  bool complete = size == header.new_size;
  for (const UndoEntry& entry : undo.entries) {
    const PageImage now = read_image(file, entry.offset);
    if (now == entry.after) continue;
    complete = false;
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (now[i] != entry.before[i] && now[i] != entry.after[i]) return false;
    }
  }
  return !complete;
}

void roll_back(const File& file, const Undo& undo) {
  const std::uint64_t size = undo.header.old_size;
  file.truncate(size);
  for (const UndoEntry& entry : undo.entries) {
    // Unchanged pages are skipped, because writing to a hole in a sparse file would fail on a full
    // disk.
    if (entry.offset >= size || read_image(file, entry.offset) == entry.before) continue;
    file.write(entry.offset, {entry.before.data(),
                              std::min<std::uint64_t>(entry.before.size(), size - entry.offset)});
  }
  file.sync();
}

}  // namespace

void write_atomically(const File& file, std::span<const PageCache::Page> pages) {
  Undo undo;
  undo.header.inode = file.status().st_ino;
  undo.header.old_size = undo.header.new_size = file.size();
  undo.entries.reserve(pages.size());
  for (const PageCache::Page& page : pages) {
    UndoEntry& entry = undo.entries.emplace_back();
    entry.offset = page.number * PageCache::kPageBytes;
    entry.before = read_image(file, entry.offset);
    page.bytes.copy(entry.after.data(), entry.after.size());
    undo.header.new_size = std::max(undo.header.new_size, entry.offset + page.bytes.size());
  }

  // A signal cannot split the write of one aligned page, so one page needs no undo file.
  const bool needs_undo_file = pages.size() > 1;
  if (needs_undo_file) save_undo(file, undo);
  try {
    for (const PageCache::Page& page : pages) {
      file.write(page.number * PageCache::kPageBytes, page.bytes);
    }
    file.sync();
  } catch (...) {
    roll_back(file, undo);
    if (needs_undo_file) remove_undo(file);
    throw;
  }
  if (needs_undo_file) remove_undo(file);
}

bool has_unfinished_write(const File& file) { return access(undo_path(file).c_str(), F_OK) == 0; }

void repair_unfinished_write(const File& file) {
  if (!has_unfinished_write(file)) return;
  const std::optional<Undo> undo = load_undo(file);
  if (undo && is_half_written(file, *undo)) {
    roll_back(file, *undo);
  } else {
    file.sync();
  }
  remove_undo(file);
}

}  // namespace dewar::client
