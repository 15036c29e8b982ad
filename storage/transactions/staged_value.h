// A large string on its way into the pool, before it has a record.
#pragma once

#include "storage/space/allocator.h"
#include "storage/space/record.h"

namespace dewar::storage {

// Hashes a value, and writes what its head has no room for. Each block is written just after it is
// hashed, while it is still in the cache.
class ValueCopier {
 public:
  explicit ValueCopier(std::size_t in_head) : in_head_(in_head) {}

  [[nodiscard]] std::size_t in_head() const { return in_head_; }
  // Goes on to the end of `front`, which is the value's first bytes or all of them.
  void copy(Persister& out, const Body& extents, std::string_view front) {
    constexpr std::size_t kBlockBytes = std::size_t{64} << 10;
    while (done_ < front.size()) {
      const std::string_view block = front.substr(done_, done_ < in_head_ ? in_head_ : kBlockBytes);
      hash_.add(block);
      if (done_ >= in_head_) extents.write(out, done_ - in_head_, block);
      done_ += block.size();
    }
  }
  [[nodiscard]] std::uint64_t digest() const { return hash_.digest(); }

 private:
  std::size_t in_head_;
  std::size_t done_ = 0;
  Xxh3Stream hash_;
};

// The runs that a string has been given while it arrives. The pool's table calls them free, so a
// crash leaves nothing to undo.
struct StagedValue {
  StagedValue(Allocator& from, std::size_t value_bytes, std::size_t in_head, ChunkId whole_chunks)
      : allocator(from), size(value_bytes), chunks(whole_chunks), copier(in_head) {}
  StagedValue(const StagedValue&) = delete;
  StagedValue& operator=(const StagedValue&) = delete;
  ~StagedValue() {
    for (const Extent& run : runs) allocator.give_run(run.slot);
  }

  [[nodiscard]] std::uint64_t capacity() const { return runs.empty() ? 0 : runs.back().end; }

  Allocator& allocator;
  const std::size_t size;
  ChunkId chunks;  // that it is still to be given
  ValueCopier copier;
  Extents runs;
  const char* bytes = nullptr;  // of the whole value, while it is offered
  bool used = false;            // a transaction has taken its runs, and may have been undone since
};

}  // namespace dewar::storage
