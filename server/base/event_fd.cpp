#include "server/base/event_fd.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

namespace dewar::server {

EventFd::EventFd() : fd_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!fd_) throw std::system_error(errno, std::generic_category(), "cannot create an eventfd");
}

void EventFd::signal() const noexcept { ::eventfd_write(fd_.get(), 1); }

void EventFd::clear() const noexcept {
  eventfd_t count = 0;
  ::eventfd_read(fd_.get(), &count);
}

}  // namespace dewar::server
