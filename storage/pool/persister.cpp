// What a persister does under any durability but Ordered.
#include "storage/pool/persister.h"

#include "storage/pool/header.h"
#include "storage/pool/redo_log.h"
#include "storage/pool/write_behind.h"

namespace dewar::storage {

void Medium::copy(const Persister& writer, Offset at, std::span<const std::string_view> parts,
                  std::size_t /*room*/) {
  char* const start = bytes().data() + raw(at);
  char* end = start;
  for (const std::string_view part : parts) end = std::copy(part.begin(), part.end(), end);
  stored(writer, at, end - start);
}

Persister::Persister(Medium& medium, std::atomic<bool>& failed, WriteBehind& behind)
    : Persister(medium, Durability::Deferred, failed) {
  behind_ = &behind;
  base_ = behind.view();
}

void Persister::fill_and_report(Offset at, std::span<const std::string_view> parts,
                                std::size_t room) {
  if (behind_ != nullptr) return behind_->write(at, parts);
  medium_.copy(*this, at, parts, room);
  std::size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  if (reports_) await_barrier(at, size);
}

void Persister::zero(Offset at, std::size_t size) {
  if (stopped()) return;
  if (behind_ == nullptr) {
    std::memset(base_ + raw(at), 0, size);
    return include(at, size);
  }
  static constexpr std::array<char, kPageBytes> kZeros{};
  for (std::size_t done = 0; done < size; done += kZeros.size())
    write(at + done, kZeros.data(), std::min(kZeros.size(), size - done));
}

void Persister::store_and_report(Offset at, Word word) {
  if (behind_ != nullptr) return behind_->store(at, word);
  if (stopped()) return;
  widen(at, sizeof word);
  if (log_ != nullptr) return log_->store(at, word);
  __atomic_store_n(reinterpret_cast<Word*>(base_ + raw(at)), word, __ATOMIC_RELEASE);
  medium_.stored(*this, at, sizeof word);
}

void Persister::await_barrier(Offset at, std::size_t size) {
  widen(at, size);
  if (log_ != nullptr) log_->record(at, size);
}

void Persister::make_durable(Barrier why) {
  if (log_ != nullptr) {
    log_->barrier(why);
  } else if (!medium_.barrier(*this, why, Offset{begin_}, Offset{end_})) {
    fail();
  }
  forget_range();
}

bool Persister::commit_through_log(std::span<const WordChange> changes) {
  if (behind_ != nullptr) return behind_->commit(changes);
  if (log_ == nullptr || !log_->commit(changes)) return false;
  forget_range();
  return true;
}

// After a failed sync the kernel takes the pages for written, and may drop them and read the old
// bytes back. That is no worse than a power cut, which a DirtyMsync pool is made to survive: the
// next start only has to write every page again. A DirtyOrdered pool is lost. One that is clean or
// being discarded has only pages that the next start stores to anyway.
void Persister::fail() {
  failed_.store(true);
  const auto status =
      static_cast<PoolStatus>(read_state(medium_.bytes().data(), State::Status).value_or(0));
  if (status != PoolStatus::DirtyOrdered && status != PoolStatus::DirtyMsync) return;
  std::atomic<bool> ignored{false};
  Persister out(medium_, Durability::Ordered, ignored);
  // A SyncFailed pool is trusted only in the boot that it names. A start that is failing may not
  // have named its own yet.
  write_state(out, State::BootId, status == PoolStatus::DirtyMsync ? medium_.traits().boot_id : 0);
  write_status(out, PoolStatus::SyncFailed);
}

}  // namespace dewar::storage
