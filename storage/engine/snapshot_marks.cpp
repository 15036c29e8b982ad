#include "storage/engine/snapshot_marks.h"

namespace dewar::storage {
namespace {

// A shard's marks are whole words. A database's take at most 16 MiB.
constexpr std::uint64_t kLeastBuckets = 64;
constexpr std::uint64_t kMostBuckets = std::uint64_t{1} << 17;

}  // namespace

// calloc() leaves a large array's pages untouched, so this takes no time.
SnapshotMarks::Marks::Marks(const Keyspace& keyspace, Db db)
    : keyspace_(&keyspace), db_(db), walked_(keyspace.shards().size()) {
  const std::uint64_t wanted =
      std::clamp(std::bit_ceil(2 * keyspace.size() / walked_.size()), kLeastBuckets, kMostBuckets);
  shift_ = kTagBits - std::countr_zero(wanted);
  bits_.reset(static_cast<std::uint64_t*>(
      std::calloc(walked_.size() * wanted / 64, sizeof(std::uint64_t))));
  if (!bits_) throw std::bad_alloc();
}

SnapshotMarks::SnapshotMarks(const Databases& databases) {
  for (Db db = 0; db < kDatabases; ++db) {
    if (databases.keyspace(db).size() != 0) all_.emplace_back(databases.keyspace(db), db);
  }
}

void SnapshotMarks::forget(const Keyspace& flushed) {
  if (Marks* const marks = of(flushed)) marks->keyspace_ = nullptr;
}

}  // namespace dewar::storage
