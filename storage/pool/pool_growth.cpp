// Growing a pool. Chunks are added after the last one, so nothing moves but the redo log.
#include <fmt/core.h>

#include "storage/base/no_fail.h"
#include "storage/pool/pool.h"

namespace dewar::storage {

// The new chunks' table entries may lie on anything, so they are durably zero before they count.
void Pool::add_chunks(Persister& out, std::uint64_t size, std::vector<bool> quarantined) {
  const ChunkId first_new = geometry_.chunks();
  adopt_size(size, std::move(quarantined));
  clear_tables(out, first_new);
  out.barrier(Barrier::GrowTables);
  write_state(out, State::Size, size);
}

void Pool::make_room_to_grow(std::uint64_t size) {
  const std::uint64_t log_bytes = log_ || behind_ ? log_bytes_for(size) : 0;
  const Offset log = LogRing::after(size);
  const std::uint64_t end = log_bytes != 0 ? raw(log) + log_bytes : size;
  if (const std::uint64_t reach = medium_->reach(); end > reach) {
    const std::uint64_t most = std::max<std::uint64_t>(reach - std::min(reach, end - size), size_);
    throw OpenError(medium_->traits().is_device
                        ? fmt::format("the device holds {} bytes", reach)
                        : fmt::format("until a restart, the pool can have {} bytes at most", most));
  }
  const ScopeExit note_failure([this] {
    if (medium_->failed_to_sync()) durable().fail();
  });
  medium_->extend(end);
  if (log_bytes != 0 && !medium_->can_read(log, log_bytes))
    refuse(*medium_, "the disk cannot read where the redo log would go");
  if (behind_) static_cast<void>(medium_->open_view(raw(log)));
}

// The log is emptied first. An entry is valid only at its own position, and positions go on
// counting, so the log is then just as empty in its new place or with its new length. A crash may
// therefore keep either of those two words without the other.
void Pool::grow_while_serving(std::uint64_t size) {
  std::vector<bool> quarantined = quarantined_chunks(base_, Geometry(super_, size));
  const std::uint64_t log_bytes = log_ || behind_ ? log_bytes_for(size) : 0;
  const auto record = [&] {
    Persister out = durable();
    if (read_state(base_, State::GrownFrom).value_or(0) == 0)
      write_state(out, State::GrownFrom, size_);
    add_chunks(out, size, std::move(quarantined));
    write_state(out, State::LogBytes, log_bytes);
    out.barrier(Barrier::GrowSize);
  };
  if (behind_) {
    behind_->move_ring(LogRing::after(size), log_bytes, record);
  } else if (log_) {
    log_->move_ring(LogRing::after(size), log_bytes, record);
  } else {
    record();
  }
}

}  // namespace dewar::storage
