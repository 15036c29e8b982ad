#include "storage/session.h"

#include "storage/converter.h"
#include "storage/engine/part_prefetch.h"
#include "storage/engine/prefetch.h"
#include "storage/session_parts.h"
#include "storage/store.h"

namespace dewar::storage {

Session::Session(Store& store, Listener* listener)
    : parts_(std::make_unique<Parts>(*store.engine_, listener)), converter_(*store.converter_) {}

Session::~Session() = default;

TxnCore& Session::txn_core() const { return parts_->txn; }

KeyHash Session::hash(std::string_view name) const { return parts_->state.engine().hasher()(name); }

Millis Session::now() const { return parts_->state.engine().clock().now(); }

void Session::set_applies_primary() { parts_->state.set_applies_primary(); }

void Session::begin_batch() { parts_->state.begin_batch(); }

Status Session::end_batch() noexcept {
  parts_->state.end_batch();
  return parts_->state.persister().failed() ? Status::SyncFailed : Status::Ok;
}

void Session::prefetch(std::span<const Lookup> lookups) {
  parts_->state.lock_shared();
  for (std::size_t done = 0; done < lookups.size(); done += kMostLookups)
    prefetch_keys(parts_->state, lookups.subspan(done));
  parts_->state.unlock_unless_batching();
}

void Session::prefetch_members(std::span<const MemberLookup> lookups) {
  parts_->state.lock_shared();
  storage::prefetch_members(parts_->state, lookups);
  parts_->state.unlock_unless_batching();
}

bool Session::avoid_disk_waits(bool on) noexcept {
  parts_->state.pages().turn(on);
  return parts_->state.pages().active();
}

bool Session::missed_pages() const { return parts_->state.pages().missed(); }

std::vector<PageRange>& Session::wanted_pages() { return parts_->state.pages().wanted(); }

std::size_t Session::want_records(std::span<const Lookup> lookups) {
  parts_->state.lock_shared();
  const std::size_t ready = storage::want_records(parts_->state, lookups);
  parts_->state.unlock_unless_batching();
  return ready;
}

std::chrono::milliseconds Session::maintain() noexcept {
  const std::lock_guard guard(parts_->state.engine().size_lock());
  const std::chrono::milliseconds rest = parts_->maintenance.step();
  FieldExpirer& fields = parts_->field_expirer;
  const bool more_fields =
      parts_->maintenance.run_other([&] { return fields.step(); }, fields.is_searching());
  parts_->state.unlock();
  return converter_.step(*this) || more_fields ? std::min(rest, std::chrono::milliseconds(1))
                                               : rest;
}

}  // namespace dewar::storage
