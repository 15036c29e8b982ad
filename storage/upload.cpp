#include "storage/upload.h"

#include "storage/session.h"
#include "storage/transactions/txn_core.h"
#include "storage/txn.h"

namespace dewar::storage {

Upload::Upload(Session& session, std::size_t size, std::size_t position)
    : session_(session), size_(size), position_(position) {}

Upload::~Upload() = default;

void Upload::advance(Db db, const Key& key, std::string_view arrived) {
  if (begun_ && !staged_) return;
  TxnCore& core = session_.txn_core();
  Txn txn(session_, Intent::Grow);
  txn.declare(db, key);
  static_cast<void>(core.place(db, key.hash));
  if (!std::exchange(begun_, true)) staged_ = core.begin_staging(key, size_);
  if (staged_) core.stage(*staged_, arrived);
  static_cast<void>(txn.commit());  // Only a sync can fail, which the end of the batch reports.
}

void Upload::offer(const char* request) noexcept {
  if (!staged_ || staged_->used) return;
  staged_->bytes = request + position_;
  session_.txn_core().offer(*staged_);
}

void Upload::withdraw() noexcept {
  if (staged_) session_.txn_core().withdraw(*staged_);
}

}  // namespace dewar::storage
