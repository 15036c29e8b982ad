#include "server/transport/output_queue.h"

#include <utility>

namespace dewar::server {

std::string_view OutputQueue::front() const {
  if (earlier_.empty()) return latest_.view();
  const Stretch& first = earlier_.front();
  return first.bytes.empty() ? first.loan.front() : first.bytes.view();
}

std::string OutputQueue::copy() const {
  std::string all;
  all.reserve(size());
  for (const Stretch& stretch : earlier_) {
    all += stretch.bytes.view();
    stretch.loan.append_to(all);
  }
  return all += latest_.view();
}

void OutputQueue::append(std::string_view bytes, storage::Loan loan) {
  std::list<Stretch> added;
  Stretch& stretch = added.emplace_back(Stretch{{}, std::move(loan)});
  latest_.append(bytes);
  std::swap(stretch.bytes, latest_);
  earlier_size_ += stretch.bytes.size() + stretch.loan.size();
  earlier_.splice(earlier_.end(), added);
}

void OutputQueue::consume(std::size_t count) noexcept {
  if (earlier_.empty()) return latest_.consume(count);
  Stretch& first = earlier_.front();
  first.bytes.empty() ? first.loan.drop_front(count) : first.bytes.consume(count);
  earlier_size_ -= count;
  if (first.loan.empty()) earlier_.pop_front();
}

void OutputQueue::clear() noexcept {
  earlier_.clear();
  earlier_size_ = 0;
  latest_.clear();
}

}  // namespace dewar::server
