// Applies to one worker's connections the mail that other threads have left for them: messages, the
// replies to blocking commands, and CLIENT KILL. A new connection arrives as an empty piece of
// mail.
#pragma once

#include "server/net/reply_sender.h"

namespace dewar::server {

class MailDelivery {
 public:
  MailDelivery(Mailbox& mailbox, const EventLoop& loop, ConnectionTable& connections,
               ReplySender& sender)
      : mailbox_(mailbox), loop_(loop), connections_(connections), sender_(sender) {}

  [[nodiscard]] bool pending() const { return mailbox_.pending() || deferred_ != nullptr; }

  void deliver() noexcept {
    if (pending()) deliver_all(nullptr, nullptr);
  }
  // The same, between two commands of `current`. Its mail is added to `replies`, to keep the order.
  void deliver(Connection& current, proto::Buffer& replies) noexcept {
    if (pending()) [[unlikely]] {
      deliver_all(&current, &replies);
    }
  }

 private:
  void deliver_all(const Connection* current, proto::Buffer* replies) noexcept;
  void apply_mail(Connection& connection, proto::Buffer* replies);

  Mailbox& mailbox_;
  const EventLoop& loop_;
  ConnectionTable& connections_;
  ReplySender& sender_;
  // The client whose script is busy, if it has mail. Its reply is half written, so the mail waits.
  std::shared_ptr<Client> deferred_;
};

}  // namespace dewar::server
