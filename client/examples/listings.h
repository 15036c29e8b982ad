// The directory listings of one search, encoded as one string. Each directory has its identity, its
// stamp (size and times) and its listing, in the order of the walk. The next walk usually asks for
// them in the same order, so they are sorted for binary search only once it departs from that.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace dewar::client::example {

struct DirectoryId {
  static DirectoryId of(const struct stat& status) { return {status.st_dev, status.st_ino}; }
  bool operator==(const DirectoryId&) const = default;
  bool operator<(const DirectoryId& other) const {
    return device != other.device ? device < other.device : inode < other.inode;
  }

  std::uint64_t device;
  std::uint64_t inode;
};

class Listings {
 public:
  static void add(std::string& encoded, const struct stat& status, std::string_view listing) {
    const Header header{DirectoryId::of(status), Stamp::of(status), listing.size()};
    encoded.append(reinterpret_cast<const char*>(&header), sizeof header).append(listing);
  }

  // `encoded` must outlive this object. A truncated entry at its end is ignored.
  explicit Listings(std::string_view encoded = {}) {
    for (Header header{}; encoded.size() >= sizeof header;
         encoded.remove_prefix(header.listing_bytes)) {
      std::memcpy(&header, encoded.data(), sizeof header);
      encoded.remove_prefix(sizeof header);
      if (header.listing_bytes > encoded.size()) break;
      records_.push_back({header, encoded.data()});
    }
  }

  // Returns nothing if the directory is not cached, or has changed.
  std::optional<std::string_view> find(const struct stat& status) {
    const DirectoryId id = DirectoryId::of(status);
    if (!sorted_ && (next_ == records_.size() || records_[next_].header.id != id)) {
      std::sort(records_.begin(), records_.end(),
                [](const Record& a, const Record& b) { return a.header.id < b.header.id; });
      sorted_ = true;
    }
    const auto found =
        sorted_ ? std::partition_point(records_.begin(), records_.end(),
                                       [id](const Record& r) { return r.header.id < id; })
                : records_.begin() + static_cast<std::ptrdiff_t>(next_++);
    if (found == records_.end() || found->header.id != id ||
        found->header.stamp != Stamp::of(status))
      return std::nullopt;
    return std::string_view(found->listing, found->header.listing_bytes);
  }

 private:
  // The change time is included because, unlike the modification time, no program can set it back.
  struct Stamp {
    static Stamp of(const struct stat& status) {
      return {status.st_size, status.st_mtim.tv_sec, status.st_ctim.tv_sec,
              static_cast<std::int32_t>(status.st_mtim.tv_nsec),
              static_cast<std::int32_t>(status.st_ctim.tv_nsec)};
    }
    bool operator==(const Stamp&) const = default;

    std::int64_t size;
    std::int64_t modified;
    std::int64_t changed;
    std::int32_t modified_nanos;
    std::int32_t changed_nanos;
  };
  struct Header {
    DirectoryId id;
    Stamp stamp;
    std::uint64_t listing_bytes;
  };
  struct Record {
    Header header;
    const char* listing;
  };

  std::vector<Record> records_;
  std::size_t next_ = 0;
  bool sorted_ = false;
};

}  // namespace dewar::client::example
