#include "storage/loan.h"

#include "storage/space/allocator.h"

namespace dewar::storage {

Loan::~Loan() {
  for (const Run& run : runs_) allocator_.end_loan(SlotRef{run.slot});
}

void Loan::append_to(std::string& text) const {
  for (auto run = runs_.rbegin(); run != runs_.rend(); ++run) text += run->bytes;
}

void Loan::drop_front(std::size_t count) noexcept {
  size_ -= count;
  runs_.back().bytes.remove_prefix(count);
  if (!runs_.back().bytes.empty()) return;
  allocator_.end_loan(SlotRef{runs_.back().slot});
  runs_.pop_back();
}

}  // namespace dewar::storage
