// Takes one worker's connections out of it for an upgrade in place, and puts them into the next
// program's worker. No worker runs meanwhile.
#pragma once

#include <functional>

#include "server/net/carried_clients.h"
#include "server/net/mail_delivery.h"

namespace dewar::server {

class ConnectionCarrier {
 public:
  // `give_turn` attends to a connection's events, as the worker's loop does.
  ConnectionCarrier(Dispatcher& dispatcher, EventLoop& loop, ConnectionTable& connections,
                    MailDelivery& mail, ReplySender& sender,
                    std::function<void(Connection&)> give_turn)
      : dispatcher_(dispatcher),
        loop_(loop),
        connections_(connections),
        mail_(mail),
        sender_(sender),
        give_turn_(std::move(give_turn)) {}

  // Adds the connections that can be carried to `carried`, and closes all. Those that cannot get
  // their replies first, if they take them by `deadline`.
  void pack(std::vector<CarriedConnection>& carried, std::int64_t deadline) noexcept;

  // Opens a connection with its state. It is closed if that fails.
  void unpack(const CarriedConnection& from) noexcept;
  // Lets it go on. Call it once all are unpacked, since it may run a command.
  void resume(const CarriedConnection& from) noexcept;

 private:
  [[nodiscard]] CarriedConnection describe(Connection& connection, const Waiter* waiter) const;
  void restore_state(Connection& connection, const CarriedConnection& from);
  void block_again(Connection& connection, const CarriedConnection& from);

  Dispatcher& dispatcher_;
  EventLoop& loop_;
  ConnectionTable& connections_;
  MailDelivery& mail_;
  ReplySender& sender_;
  const std::function<void(Connection&)> give_turn_;
};

}  // namespace dewar::server
