// A large string that is written to the pool while it arrives, a little at a time. The command that
// then stores it has little left to evict or copy, so nobody waits long for it.
//
// It is only a head start. The caller keeps all the bytes, and may drop an Upload at any time.
#pragma once

#include <memory>

#include "storage/base/basics.h"

namespace dewar::storage {

class Session;
struct StagedValue;

// It belongs to the session's thread, and must end before the session does.
class Upload {
 public:
  // `position` is the caller's own note of where the value lies in its request.
  Upload(Session& session, std::size_t size, std::size_t position);
  ~Upload();
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  // Makes room for the value's bytes so far, and writes them. It may evict any key but this one.
  // Call it inside a batch and outside a transaction.
  void advance(Db db, const Key& key, std::string_view arrived);
  // Until withdraw(), a Txn::put() of the value where it lies in `request` uses what has been done.
  void offer(const char* request) noexcept;
  void withdraw() noexcept;

 private:
  Session& session_;
  const std::size_t size_;
  const std::size_t position_;
  bool begun_ = false;
  std::unique_ptr<StagedValue> staged_;  // null if it is to get no head start
};

}  // namespace dewar::storage
