#include "server/transport/output_queue.h"

#include <algorithm>
#include <utility>

namespace dewar::server {

template <class Visit>
void OutputQueue::for_each_piece(Visit visit) const {
  for (const Stretch& stretch : earlier_) {
    if (!stretch.bytes.empty() && !visit(stretch.bytes.view())) return;
    for (std::size_t i = 0; i < stretch.loan.pieces(); ++i) {
      if (!visit(stretch.loan.piece(i))) return;
    }
  }
  if (!latest_.empty()) visit(latest_.view());
}

std::span<std::string_view> OutputQueue::front(std::span<std::string_view> pieces,
                                               std::size_t most) const {
  std::size_t count = 0;
  for_each_piece([&](std::string_view piece) {
    pieces[count] = piece.substr(0, most);
    most -= pieces[count].size();
    return ++count < pieces.size() && most != 0;
  });
  return pieces.first(count);
}

std::string OutputQueue::copy() const {
  std::string all;
  all.reserve(size());
  for_each_piece([&](std::string_view piece) {
    all += piece;
    return true;
  });
  return all;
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
  for (; !earlier_.empty(); earlier_.pop_front()) {
    Stretch& first = earlier_.front();
    const std::size_t own = std::min(count, first.bytes.size());
    const std::size_t lent = std::min(count - own, first.loan.size());
    first.bytes.consume(own);
    first.loan.drop_front(lent);
    earlier_size_ -= own + lent;
    count -= own + lent;
    if (!first.loan.empty()) return;
  }
  latest_.consume(count);
}

void OutputQueue::clear() noexcept {
  earlier_.clear();
  earlier_size_ = 0;
  latest_.clear();
}

}  // namespace dewar::server
