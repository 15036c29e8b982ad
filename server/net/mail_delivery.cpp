#include "server/net/mail_delivery.h"

namespace dewar::server {

void MailDelivery::deliver_all(const Connection* current, proto::Buffer* replies) noexcept {
  sender_.note_mail_delivered();
  const auto deliver_to = [&](std::shared_ptr<Client> client) {
    auto& connection = static_cast<Connection&>(*client);
    const bool is_current = &connection == current;
    if (connection.executing() && !is_current) {
      deferred_ = std::move(client);
      return;
    }
    // The current connection is still in use, so closing is left to the next flush.
    const OutputLoss loss =
        catch_output_loss([&] { apply_mail(connection, is_current ? replies : nullptr); });
    if (loss != OutputLoss::None) connection.lose_output(loss);
    sender_.flush_later(connection);
  };
  if (deferred_) deliver_to(std::exchange(deferred_, nullptr));
  for (std::shared_ptr<Client>& client : mailbox_.take()) deliver_to(std::move(client));
}

void MailDelivery::apply_mail(Connection& connection, proto::Buffer* replies) {
  Mail mail = connection.take_mail();
  if (connection.closed()) return;
  if (!connection.opened()) connections_.open(connection);
  if (mail.unblocked) {
    connection.blocked = false;
    connection.last_active = loop_.now_millis();
    connection.cancel_timer();
  }
  if (mail.killed) connection.abort();
  if (mail.overflowed) connection.lose_output(OutputLoss::OverLimit);
  if (mail.out_of_memory) connection.lose_output(OutputLoss::OutOfMemory);
  if (mail.evicted) connection.lose_output(OutputLoss::Evicted);
  replies != nullptr ? replies->append(mail.bytes.view()) : connection.output().take(mail.bytes);
}

}  // namespace dewar::server
