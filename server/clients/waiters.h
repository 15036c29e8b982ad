// The clients that are blocked on keys. Safe from any thread.
//
// A write signals its key. The writer's worker then runs the blocked commands itself, oldest first,
// and mails each client its reply. A waiter is added, signalled and claimed while its keys are
// locked in storage, so no signal is lost and no two workers serve the same waiter.
#pragma once

#include <optional>

#include "server/clients/client.h"
#include "server/clients/key_filter.h"

namespace dewar::server {

// One blocked command.
struct Waiter {
  enum class State : std::uint8_t {
    Added,  // its transaction has yet to commit
    Waiting,
    Claimed,  // a worker is running its command
    Done,
  };

  Waiter(Client& owner, const Command& command, Args args)
      : client(owner.shared_from_this()), request(command, args) {}

  const std::shared_ptr<Client> client;
  const StoredRequest request;
  Args keys;  // part of the request
  storage::Db db = 0;
  storage::Type type = storage::Type::None;
  bool needs_keys = false;  // it is also run again when a key goes, or takes another type
  bool silent = false;      // under CLIENT REPLY OFF or SKIP
  std::string timeout_reply;
  std::int64_t ticks_run = 0;  // by the command before it blocked

  // Waiters guards the rest.
  State state = State::Added;
  std::uint64_t position = 0;                      // lower ones are served first
  std::optional<std::string_view> deferred_reply;  // of a release() that came while it was claimed
};

// A key that has been signalled, and whose waiters a worker is to serve.
struct ReadyKey {
  storage::Db db;
  std::string name;
};

class Waiters {
 public:
  explicit Waiters(Observers& observers) : observers_(observers) {}

  // Blocking takes two steps, so that the one that can fail comes before the commit. If add()
  // throws, nothing has changed. Otherwise activate() or cancel() must follow.
  void add(const std::shared_ptr<Waiter>& waiter);
  void activate(Waiter& waiter) noexcept;
  void cancel(Waiter& waiter) noexcept;
  // Ends a client's wait with `reply`, which must be a literal, or with its timeout reply. Returns
  // its waiter, or null if it was not waiting.
  std::shared_ptr<const Waiter> release(
      ClientId client, std::optional<std::string_view> reply = std::nullopt) noexcept;

  // The reply must be short enough to need no memory.
  void set_timeout_reply(Waiter& waiter, std::string_view reply) noexcept;

  [[nodiscard]] bool may_concern(FilterKey key) const noexcept { return filter_.may_contain(key); }
  // The caller must serve the keys that these append. A key that cannot be appended for lack of
  // memory is left for a retry.
  void signal(storage::Db db, std::string_view key, std::vector<ReadyKey>& ready) noexcept;
  void signal_all(storage::Db db, std::vector<ReadyKey>& ready) noexcept;

  // For a key that has expired or been evicted, perhaps on a thread that serves no waiters. Those
  // that need the key are left for a retry.
  void signal_removal(storage::Db db, std::string_view key) noexcept;
  // Whether a waiter on the key has needs_keys.
  [[nodiscard]] bool is_needed(const ReadyKey& key) const noexcept;

  // The number of the key's latest signal, or 0 if that has been served.
  [[nodiscard]] std::uint64_t unserved_signal(storage::Db db, std::string_view key) const noexcept;
  void mark_served(const ReadyKey& key, std::uint64_t signal) noexcept;

  // A worker that has to leave a signal unserved asks for a retry, which any worker may make.
  void request_retry() noexcept { retry_requested_ = true; }
  [[nodiscard]] bool retry_requested() const { return retry_requested_; }
  // Appends every key with an unserved signal, and withdraws the request.
  void begin_retry(std::vector<ReadyKey>& ready) noexcept;

  // The oldest waiter on a key whose position is after `position`.
  [[nodiscard]] std::shared_ptr<Waiter> next(const ReadyKey& key,
                                             std::uint64_t position) const noexcept;
  // False if it is no longer there to be served. Otherwise finish() or put_back() must follow.
  [[nodiscard]] bool claim(Waiter& waiter) noexcept;
  void finish(Waiter& waiter, std::string_view reply) noexcept;
  // The same, but it may take over the buffer.
  void finish(Waiter& waiter, proto::Buffer& reply) noexcept;
  void put_back(Waiter& waiter) noexcept;

  [[nodiscard]] std::size_t clients() const;
  [[nodiscard]] std::size_t keys() const;
  [[nodiscard]] std::size_t needed_keys() const;

 private:
  struct Queue {
    std::map<std::uint64_t, std::shared_ptr<Waiter>> by_position;
    std::uint64_t unserved_signal = 0;
    std::size_t needing = 0;  // the waiters with needs_keys
  };

  // These need mutex_.
  void list_ready(storage::Db db, const std::string& key, std::vector<ReadyKey>& ready) noexcept;
  void finish_locked(Waiter& waiter, std::string_view reply) noexcept;
  void remove(Waiter& waiter) noexcept;

  Observers& observers_;
  KeyFilter filter_{16};
  std::atomic<bool> retry_requested_{false};

  alignas(64) mutable std::mutex mutex_;  // guards what follows
  std::array<NameMap<Queue>, storage::kDatabases> queues_;
  std::map<ClientId, std::shared_ptr<Waiter>> by_client_;
  std::size_t active_ = 0;
  std::uint64_t sequence_ = 0;  // numbers positions and signals
};

}  // namespace dewar::server
