// What a transaction means for other clients, gathered as it runs and applied as it commits.
#pragma once

#include "server/config/settings.h"
#include "server/core/context.h"
#include "server/core/hub.h"

namespace dewar::server {

// One for each thread that uses the store.
class Effects final : public storage::Listener {
 public:
  enum class Kind : std::uint8_t {
    Changed,    // a write to a key
    Expired,    // a key found past its deadline
    Noted,      // only a notification
    Displaced,  // only breaks watches
    Read,       // by a tracking client
    Flushed,
    Swapped,
    Published,
    ShardPublished,
    Action,
  };

  // The maintenance thread has no `desk`, and no commit to wait for.
  Effects(Hub& hub, const SettingsView& settings, Desk* desk, bool commits_in_groups)
      : hub_(hub), settings_(settings), desk_(desk), commits_in_groups_(commits_in_groups) {}

  void add(Kind kind, storage::Db db, std::string_view key = {}, Event type = Event::Generic,
           std::string_view event = {});
  void add_message(Subscription kind, std::string_view channel, std::string_view message);
  void add_action(std::function<void()> action);
  void removed(storage::Db db, std::string_view key, storage::Removal why) noexcept override;

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  // With the transaction's locks still held.
  void apply(const Client* source);
  void discard();

  // With `pool-sync always`, mail from now until batch_synced() must not reach a socket.
  void hold_mail();
  [[nodiscard]] bool holding_mail() const { return holding_mail_; }
  void batch_synced();

  // Keys that apply() has made ready, and that the worker must serve.
  std::vector<ReadyKey> ready;

 private:
  struct Entry {
    Kind kind;
    Event type;
    storage::Db db;
    std::string_view event;
    std::size_t offset;  // of the key in text_; a message follows its channel
    std::size_t key_size;
    std::size_t message_size = 0;
  };

  void notify(storage::Db db, std::string_view key, Event type, std::string_view event) const;

  Hub& hub_;
  const SettingsView& settings_;
  Desk* const desk_;
  const bool commits_in_groups_;
  bool holding_mail_ = false;
  bool has_reads_ = false;
  std::vector<Entry> entries_;
  std::string text_;
  std::vector<std::function<void()>> actions_;
};

}  // namespace dewar::server
