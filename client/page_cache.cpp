// In Dewar, each file has a metadata key, which holds the file's stamp (see file.h) and a random
// generation. Each cached page has a key that holds a generation and the page, padded with zeros.
//
// A page is served only if the metadata has the file's present stamp and the page has the
// metadata's generation. So evicting or deleting the metadata key invalidates every page at once.
//
// A write deletes the metadata key, changes the file, and then stores the pages and the new
// metadata in one command. A crash between those steps leaves no metadata, and so no valid page.
// The file's lock keeps readers and writers apart.
#include "dewar/page_cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>

#include "client/atomic_write.h"
#include "client/file.h"

namespace dewar::client {
namespace {

constexpr std::size_t kPage = PageCache::kPageBytes;
constexpr std::size_t kPagesPerFetch = 256;
constexpr std::size_t kGenerationBytes = 16;
constexpr std::uint64_t kPageNumberLimit = std::numeric_limits<off_t>::max() / kPage;

// Returns the generation in the metadata, or an empty string if the metadata is missing or the file
// has changed since it was stored.
std::string generation_of(const Reply& metadata, const std::string& stamp) {
  if (metadata.is_nil() || metadata.string().size() != stamp.size() + kGenerationBytes ||
      !metadata.string().starts_with(stamp)) {
    return {};
  }
  return metadata.string().substr(stamp.size());
}

std::string page_value(const std::string& generation, std::string_view bytes) {
  std::string value = generation;
  value.append(bytes).resize(kGenerationBytes + kPage);
  return value;
}

void check_pages(std::span<const PageCache::Page> pages, std::uint64_t file_size) {
  if (pages.size() > PageCache::kMaxPagesPerWrite) {
    throw std::invalid_argument("one write takes at most " +
                                std::to_string(PageCache::kMaxPagesPerWrite) + " pages");
  }
  std::vector<std::uint64_t> numbers;
  for (const PageCache::Page& page : pages) {
    const auto refuse = [&](const char* why) {
      throw std::invalid_argument("page " + std::to_string(page.number) + why);
    };
    if (page.number >= kPageNumberLimit) refuse(" is beyond the largest possible file");
    if (page.bytes.empty() || page.bytes.size() > kPage) refuse(" must have 1 to 4096 bytes");
    if (page.bytes.size() < kPage && page.number * kPage + page.bytes.size() < file_size) {
      refuse(" is short, but does not reach the end of the file");
    }
    numbers.push_back(page.number);
  }
  std::sort(numbers.begin(), numbers.end());
  if (const auto twice = std::adjacent_find(numbers.begin(), numbers.end());
      twice != numbers.end()) {
    throw std::invalid_argument("page " + std::to_string(*twice) + " is given twice");
  }
}

// Returns the stamp of a file that has just been written, or nothing if a further change might
// leave the same stamp. It first tries to set the modification time to the nanosecond. A later
// change would replace that time, so there is then no need to wait for the next tick.
std::optional<std::string> stamp_after_write(const File& file) {
  std::array<timespec, 2> times{{{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, {}}};
  clock_gettime(CLOCK_REALTIME, &times[1]);
  const bool set = futimens(file.fd(), times.data()) == 0;
  const struct stat status = file.status();
  if ((set && status.st_mtim.tv_nsec == times[1].tv_nsec) || wait_for_next_tick(status)) {
    return stamp_of(status);
  }
  return std::nullopt;
}

}  // namespace

// Serves one call of read(), under the file's shared lock. The file is opened for each call, to
// notice when another file has been renamed over it.
class PageCache::Reader {
 public:
  explicit Reader(PageCache& cache) : cache_(cache), file_(cache.path_, O_RDONLY) {
    file_.lock(LOCK_SH);
    while (has_unfinished_write(file_)) {
      file_.lock(LOCK_UN);
      repair();
      file_.lock(LOCK_SH);
    }
    status_ = file_.status();
    stamp_ = stamp_of(status_);
  }

  std::string read(std::uint64_t first, std::size_t count) {
    const std::uint64_t size = status_.st_size;
    const std::uint64_t pages = (size + kPage - 1) / kPage;
    if (first >= pages) return {};
    count = std::min<std::uint64_t>(count, pages - first);
    std::string bytes(count * kPage, '\0');
    for (std::size_t done = 0; done < count; done += kPagesPerFetch) {
      read_batch(first + done, std::min(kPagesPerFetch, count - done), &bytes[done * kPage]);
    }
    bytes.resize(std::min<std::uint64_t>(bytes.size(), size - first * kPage));
    return bytes;
  }

 private:
  void repair() const {
    const File writable(file_.path(), O_RDWR);
    writable.lock(LOCK_EX);
    repair_unfinished_write(writable);
  }

  void read_batch(std::uint64_t first, std::size_t count, char* out) {
    // If this process dies after sending the MSET below, the file's lock is released while the MSET
    // may still be on its way. A writer that takes the lock deletes the metadata key, so this WATCH
    // stops the late MSET from storing stale pages.
    std::array<Command, 3> fetch{
        {{"UNWATCH"}, {"WATCH", cache_.metadata_key_}, {"MGET", cache_.metadata_key_}}};
    for (std::size_t i = 0; i < count; ++i) fetch.back().add(cache_.key_of(first + i));
    const std::vector<Reply> replies = cache_.server_.pipeline(fetch);
    const std::vector<Reply>& values = replies.back().array();
    std::string generation = generation_of(values.at(0), stamp_);

    std::vector<std::size_t> missing;
    for (std::size_t i = 0; i < count; ++i) {
      const Reply& value = values.at(i + 1);
      if (!generation.empty() && !value.is_nil() && value.string().starts_with(generation) &&
          value.string().size() == kGenerationBytes + kPage) {
        value.string().copy(out + i * kPage, kPage, kGenerationBytes);
      } else {
        missing.push_back(i);
      }
    }
    cache_.stats_.hits += count - missing.size();
    cache_.stats_.misses += missing.size();
    if (missing.empty()) return;

    Command fill{"MSET"};
    bool cacheable = !replies[1].is_error();
    if (generation.empty()) {
      cacheable = cacheable && wait_for_next_tick(status_);
      generation = random_id();
      fill.add(cache_.metadata_key_).add(stamp_ + generation);
    }
    read_runs(first, missing, out);
    if (!cacheable || stamp_of(file_.status()) != stamp_) return;
    for (const std::size_t i : missing) {
      fill.add(cache_.key_of(first + i)).add(page_value(generation, {out + i * kPage, kPage}));
    }
    try {
      cache_.server_.transaction({&fill, 1});
    } catch (const Error&) {
      // The pages have been read from the file, so a full or unreachable server only means that
      // they stay uncached.
      return;
    }
  }

  // Reads the missing pages from the file, with one system call for each run of adjacent pages.
  void read_runs(std::uint64_t first, const std::vector<std::size_t>& missing, char* out) const {
    for (std::size_t begin = 0, end = 1; begin < missing.size(); begin = end++) {
      while (end < missing.size() && missing[end] == missing[end - 1] + 1) ++end;
      const std::string run = file_.read((first + missing[begin]) * kPage, (end - begin) * kPage);
      run.copy(out + missing[begin] * kPage, run.size());
    }
  }

  PageCache& cache_;
  File file_;
  struct stat status_ {};
  std::string stamp_;
};

PageCache::PageCache(const Options& server, const std::string& path)
    : path_(canonical_path(path)),
      metadata_key_("dewar:pages:" + to_hex(stable_hash(path_))),
      server_(server) {
  if (!has_reliable_timestamps(File(path_, O_RDONLY).fd())) {
    throw Error(path_ + " cannot be cached: its file system does not show when it changes");
  }
}

std::string PageCache::key_of(std::uint64_t page) const {
  return metadata_key_ + ":" + std::to_string(page);
}

std::string PageCache::read(std::uint64_t first_page, std::size_t count) {
  return Reader(*this).read(first_page, count);
}

void PageCache::write(std::uint64_t page, std::string_view bytes) {
  const Page one{page, bytes};
  write({&one, 1});
}

void PageCache::write(std::span<const Page> pages) {
  if (pages.empty()) return;
  const File file(path_, O_RDWR);
  file.lock(LOCK_EX);
  repair_unfinished_write(file);
  check_pages(pages, file.size());

  std::string generation =
      generation_of(server_.call({"GETDEL", metadata_key_}), stamp_of(file.status()));
  if (generation.empty()) generation = random_id();

  write_atomically(file, pages);

  const std::optional<std::string> stamp = stamp_after_write(file);
  if (!stamp) return;
  Command store{"MSET", metadata_key_, *stamp + generation};
  for (const Page& page : pages) {
    store.add(key_of(page.number)).add(page_value(generation, page.bytes));
  }
  try {
    server_.call(store);
  } catch (const Error&) {
    // The file has been written. Its metadata key is gone, so reads will go to the file.
    return;
  }
}

void PageCache::drop(std::uint64_t page) { server_.call({"DEL", key_of(page)}); }

}  // namespace dewar::client
