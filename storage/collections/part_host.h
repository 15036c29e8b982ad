// What a collection needs from the transaction that it is used in.
#pragma once

#include "storage/engine/part_editor.h"
#include "storage/engine/session_state.h"

namespace dewar::storage {

class PartHost {
 public:
  [[nodiscard]] Status status() const { return status_; }
  [[nodiscard]] bool ok() const { return status_ == Status::Ok; }
  void fail(Status why) {
    // Room that has to be read from the disk first is still room.
    if (ok())
      status_ = why == Status::NoRoom && session_.pages().missed() ? Status::NotInMemory : why;
  }
  // As ok(), but it also notices a failed sync, on any thread. Nothing is written to the pool after
  // one, so a part must not be read after it was written until this has been asked.
  [[nodiscard]] bool usable() {
    if (session_.persister().failed()) fail(Status::SyncFailed);
    return ok();
  }
  [[nodiscard]] SessionState& session() const { return session_; }
  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] PartEditor& editor() { return editor_; }

  // Fails the transaction because of this record, which is dropped after the rollback.
  virtual void fail_as_damaged(KeyRef key, SlotRef head) = 0;
  // Whether that much more could fit, if all that may be evicted were.
  virtual Status could_fit(std::uint64_t bytes) = 0;
  // It evicts if it must. None if there is no room even then.
  virtual SlotRef allocate_slot(Heap& heap, ClassId size_class) = 0;
  // A buffer that lasts to the end of the command.
  virtual std::string& buffer() = 0;

 protected:
  explicit PartHost(SessionState& session)
      : session_(session),
        engine_(session.engine()),
        editor_(engine_, session.persister(), session.slot_cache(), session.commit(),
                PartEditor::Role::Transaction) {}
  ~PartHost() = default;

  SessionState& session_;
  Engine& engine_;
  PartEditor editor_;
  Status status_ = Status::Ok;
};

}  // namespace dewar::storage
