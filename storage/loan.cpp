#include "storage/loan.h"

#include "storage/space/allocator.h"

namespace dewar::storage {

Loan::~Loan() {
  for (const Run& run : runs_) allocator_.end_loan(SlotRef{run.slot});
}

void Loan::drop_front(std::size_t count) noexcept {
  size_ -= count;
  for (; !runs_.empty() && count >= runs_.back().bytes.size(); runs_.pop_back()) {
    count -= runs_.back().bytes.size();
    allocator_.end_loan(SlotRef{runs_.back().slot});
  }
  if (count != 0) runs_.back().bytes.remove_prefix(count);
}

}  // namespace dewar::storage
