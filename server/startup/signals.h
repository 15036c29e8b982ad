// What signals do. They are read from a descriptor, by one thread.
#pragma once

#include "storage/base/descriptor.h"

namespace dewar::server {

class Server;
class Upgrader;

// Build it before any thread, so that all of them inherit the mask. A signal that comes during
// recovery or an upgrade then waits, and takes effect afterwards.
class Signals {
 public:
  Signals();

  // Returns once the server is stopping, whatever the cause.
  void forward_to(Server& server, Upgrader& upgrader) const;

 private:
  Descriptor pending_;
};

}  // namespace dewar::server
