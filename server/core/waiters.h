// Clients that are blocked on keys.
//
// The worker that makes a key ready runs the blocked commands itself, oldest first, before it
// answers the write, and mails each client its reply. A waiter is added, signalled and claimed
// while its keys are locked in storage: so no wake-up is lost, and no two workers serve it.
#pragma once

#include <optional>

#include "server/core/client.h"
#include "server/core/name_map.h"

namespace dewar::server {

struct Waiter {
  Waiter(Client& owner, const Command& command, Args args)
      : client(owner.shared_from_this()), request(command, args) {}

  const std::shared_ptr<Client> client;
  const StoredRequest request;
  Args keys;  // part of the request
  storage::Db db = 0;
  storage::Type type = storage::Type::None;
  bool silent = false;  // under CLIENT REPLY OFF or SKIP
  std::string timeout_reply;

  // Guarded by Waiters.
  enum class State : std::uint8_t { Waiting, Claimed, Done } state = State::Waiting;
  std::uint64_t turn = 0;
  std::optional<std::string> parting_reply;  // from a release() that came while it was claimed
};

struct ReadyKey {
  storage::Db db;
  std::string name;
};

class Waiters {
 public:
  explicit Waiters(Observers& observers) : filter_(observers) {}

  void add(const std::shared_ptr<Waiter>& waiter);
  // Ends a client's wait with `reply`, or with its timeout reply. The command that it was in, or
  // null if it was not waiting.
  const Command* release(ClientId client, std::optional<std::string_view> reply = std::nullopt);

  // A writer calls these, and must then serve the keys that they append.
  void signal(storage::Db db, std::string_view key, std::vector<ReadyKey>& ready);
  void signal_all(storage::Db db, std::vector<ReadyKey>& ready);

  // The number of the key's latest signal, or 0 if that has been served.
  [[nodiscard]] std::uint64_t unserved_signal(storage::Db db, std::string_view key) const;
  void mark_served(const ReadyKey& key, std::uint64_t signal);

  // The oldest waiter on a key whose turn is after `turn`.
  [[nodiscard]] std::shared_ptr<Waiter> next(const ReadyKey& key, std::uint64_t turn) const;
  // False if it is no longer there to be served. Otherwise finish() or put_back() must follow.
  [[nodiscard]] bool claim(Waiter& waiter);
  void finish(Waiter& waiter, std::string_view reply);
  void put_back(Waiter& waiter);

  [[nodiscard]] std::size_t clients() const;
  [[nodiscard]] std::size_t keys() const;

 private:
  struct Queue {
    std::map<std::uint64_t, std::shared_ptr<Waiter>> by_turn;
    std::uint64_t unserved_signal = 0;
  };

  void finish_locked(Waiter& waiter, std::string_view reply);

  NameFilter filter_;
  mutable std::mutex mutex_;
  std::array<NameMap<Queue>, storage::kDatabases> queues_;
  std::map<ClientId, std::shared_ptr<Waiter>> by_client_;
  std::uint64_t sequence_ = 0;  // numbers turns and signals
};

}  // namespace dewar::server
