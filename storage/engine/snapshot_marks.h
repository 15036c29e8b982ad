// Which keys a snapshot has yet to read.
//
// An index entry has no bit to spare, so keys are marked by bucket: a range of tags in one shard,
// which holds about one key. A bucket has been read if the walk has passed it, or if a writer has
// marked it. A shard's lock guards its marks.
#pragma once

#include <cstdlib>

#include "storage/index/databases.h"

namespace dewar::storage {

class SnapshotMarks {
 public:
  // One keyspace that had keys when the snapshot began.
  class Marks {
   public:
    // `db` is the database that had it then.
    Marks(const Keyspace& keyspace, Db db);

    [[nodiscard]] Db db() const { return db_; }
    [[nodiscard]] const Keyspace* keyspace() const { return keyspace_; }
    [[nodiscard]] std::uint32_t bucket_of(Tag tag) const { return tag >> shift_; }
    [[nodiscard]] Tag first_tag(std::uint32_t bucket) const { return bucket << shift_; }
    [[nodiscard]] std::uint32_t buckets() const { return 1U << (kTagBits - shift_); }

    [[nodiscard]] bool is_unread(std::size_t shard, std::uint32_t bucket) const {
      return bucket >= walked_[shard] && (word(shard, bucket) >> bucket % 64 & 1) == 0;
    }
    void mark(std::size_t shard, std::uint32_t bucket) {
      word(shard, bucket) |= std::uint64_t{1} << bucket % 64;
    }
    // The first bucket that the walk has not passed.
    [[nodiscard]] std::uint32_t& walked(std::size_t shard) { return walked_[shard]; }

   private:
    friend class SnapshotMarks;
    struct Free {
      void operator()(std::uint64_t* bits) const { std::free(bits); }
    };

    [[nodiscard]] std::uint64_t& word(std::size_t shard, std::uint32_t bucket) const {
      return bits_[(shard * buckets() + bucket) / 64];
    }

    const Keyspace* keyspace_;  // null once it has been flushed
    Db db_;
    unsigned shift_;
    std::vector<std::uint32_t> walked_;
    std::unique_ptr<std::uint64_t[], Free> bits_;
  };

  // These two need the store lock exclusively.
  explicit SnapshotMarks(const Databases& databases);
  void forget(const Keyspace& flushed);

  // The rest need the store lock.
  [[nodiscard]] std::span<Marks> all() { return all_; }
  // Null if the snapshot has no use for the keyspace.
  [[nodiscard]] Marks* of(const Keyspace& keyspace) {
    for (Marks& marks : all_) {
      if (marks.keyspace_ == &keyspace) return &marks;
    }
    return nullptr;
  }
  // Whether the key's bucket must be read before the key may change. It needs the shard's lock.
  [[nodiscard]] bool is_unread(const Place& at) {
    const Marks* const marks = of(at.keyspace);
    return marks != nullptr &&
           marks->is_unread(&at.shard - at.keyspace.shards().data(), marks->bucket_of(at.tag));
  }

 private:
  std::vector<Marks> all_;
};

}  // namespace dewar::storage
