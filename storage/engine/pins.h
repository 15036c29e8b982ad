// The keys that eviction and relocation must leave alone.
#pragma once

#include <span>
#include <vector>

#include "storage/base/no_fail.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

// The hashes of the keys that the open transaction has used. Making room never evicts or moves
// them.
class Pins {
 public:
  void add(Db db, KeyHash hash) {
    if (keys_.empty() || keys_.back() != std::pair(CommitWord::kept(hash), db))
      keys_.emplace_back(CommitWord::kept(hash), db);
  }
  [[nodiscard]] bool contains(KeyHash hash);
  // Returns the keys sorted, without duplicates.
  [[nodiscard]] std::span<const std::pair<KeyHash, Db>> all();
  void clear() {
    keys_.clear();
    shrink_if_idle(keys_);
    sorted_ = 0;
  }

 private:
  std::vector<std::pair<KeyHash, Db>> keys_;
  std::size_t sorted_ = 0;
};

}  // namespace dewar::storage
