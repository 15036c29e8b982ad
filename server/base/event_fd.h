#pragma once

#include "storage/base/descriptor.h"

namespace dewar::server {

// Wakes a thread that polls the descriptor, which is readable from signal() until clear().
class EventFd {
 public:
  EventFd();
  void signal() const noexcept;  // safe in a signal handler
  void clear() const noexcept;
  [[nodiscard]] int descriptor() const { return fd_.get(); }

 private:
  Descriptor fd_;
};

}  // namespace dewar::server
