// Runs one worker's requests: checks them against the table, builds their transactions, commits.
//
// Replies may be sent only after end_batch() has said so.
#pragma once

#include <functional>
#include <optional>

#include "server/core/effects.h"
#include "server/core/server.h"

namespace dewar::server {

struct Request {
  Args args;  // not empty
  // Set by prepare().
  const Command* command = nullptr;
  Shortcut shortcut = nullptr;  // the command's, if the request has the right arity
  std::size_t hashed_position = 0;
  storage::KeyHash hash{};
};

class Dispatcher {
 public:
  // `serve_others` attends to this worker's other clients, without waiting, while a script is busy.
  Dispatcher(Server& server, std::size_t worker, std::function<void()> serve_others);
  ~Dispatcher();
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  // Looks the requests up, and starts loading their keys.
  void prepare(const Client& client, std::span<Request> requests);
  // Runs the leading requests for which a shortcut will do, and says how many. It begins none once
  // the replies have reached `enough`. The next one is for execute().
  [[nodiscard]] std::size_t take_shortcuts(Client& client, std::span<const Request> requests,
                                           proto::Writer& reply, proto::Writer::Mark enough);
  // False if CLIENT PAUSE holds the request, which must be tried again later. Afterwards the
  // client may be `blocked` or `closing`, and then its further requests must not be run.
  [[nodiscard]] bool execute(Client& client, const Request& request, proto::Writer& reply);
  // Leaves the store. False if a sync has failed, and nothing more may be sent.
  [[nodiscard]] bool end_batch();
  // Waits until the writes that other workers have sent mail about are durable. Same result.
  [[nodiscard]] bool await_other_batches() const;

  // Takes a client out of every table.
  void disconnect(Client& client);
  // Picks up CONFIG SET. It ends references to the settings.
  void refresh_settings() {
    if (!lending_ && settings_.refresh()) adopt_settings();
  }

  [[nodiscard]] Server& server() const { return server_; }
  [[nodiscard]] Hub& hub() const { return hub_; }
  [[nodiscard]] Desk& desk() const { return desk_; }
  [[nodiscard]] const Settings& settings() const { return *settings_; }
  [[nodiscard]] bool commits_in_groups() const { return commits_in_groups_; }
  [[nodiscard]] bool needs_auth(const Client& client) const {
    return !client.authenticated && !settings_->requirepass.empty();
  }

  // For handlers in the core.
  void run_queued(Context& c);
  void end_multi(Client& client);
  void watch(Context& c);
  std::size_t publish(Context& c, Subscription kind);
  // Ends MULTI, subscriptions, tracking and MONITOR.
  void leave_modes(Client& client);
  // For a kNoKeyspace command, outside MULTI and scripts, that another thread will answer. It is
  // Context::block() with no keys; `hand_over` gets the waiter to claim and finish.
  using HandOver = void (*)(Server& server, std::shared_ptr<Waiter> waiter);
  void defer(Context& c, HandOver hand_over) { block_ = {0, 0, {}, 0, c.reply.mark(), hand_over}; }

 private:
  friend class Context;
  using Mark = proto::Writer::Mark;
  enum class Admission : std::uint8_t { Run, Answered, Postponed };
  struct Block {
    std::size_t first;
    std::size_t keys;
    storage::Type type;
    storage::Millis timeout;
    Mark reply_start;
    HandOver hand_over = nullptr;
  };

  // admission.cpp: whether a request runs now.
  Admission admit(Client& client, const Request& request, proto::Writer& reply);
  void refuse_malformed(Client& client, const Request& request, proto::Writer& reply);
  void refuse(Client& client, const Command* command, proto::Writer& reply, std::string_view error);
  void enqueue(Client& client, const Request& request, proto::Writer& reply);
  [[nodiscard]] std::uint32_t flags_of(const Client& client, const Command& command) const {
    return &command == exec_ ? client.queued_flags & ~kNoKeyspace : command.flags;
  }

  // pipeline.cpp: what is done for many requests at once.
  [[nodiscard]] bool is_plain(const Client& client) const;

  // dispatcher.cpp: running it.
  void adopt_settings();
  [[nodiscard]] bool enter_store();
  [[nodiscard]] bool enter_store_alone();
  void run(Client& client, const Request& request, proto::Writer& reply, bool silent);
  // Running out of memory or of reply space fails one command, and nothing else.
  template <class Body>
  static std::string_view guarded(Body body) {
    try {
      body();
      return {};
    } catch (const proto::BufferFull&) {
      return "ERR the reply is larger than client-output-buffer-limit";
    } catch (const std::bad_alloc&) {
      return "OOM the server could not allocate memory for this command";
    }
  }
  template <class Body, class BeforeUnlock>
  bool transact(Context& c, std::uint32_t flags, Body body, BeforeUnlock before_unlock);
  void run_on_keys(Context& c, std::uint32_t flags, bool silent);
  void run_without_keys(Context& c, bool silent);
  void run_nested(Context& outer, Context& inner, std::uint32_t flags);
  void invoke(Context& c);
  void declare(const Context& c);
  void declare_keys(storage::Txn& txn, const Command& command, Args args, storage::Db db);
  void account(const Context& c, Mark start, std::int64_t ticks);
  void count_call(const Client& client, const Command& command, Args args, std::int64_t ticks) {
    const std::uint64_t nanos = hub_.ticks.nanos(ticks);
    desk_.tally.commands[command.id].add_call(nanos);
    if (nanos >= slow_nanos_) [[unlikely]] {
      note_slow(client, command, args, nanos / 1000);
    }
  }
  void note_slow(const Client& client, const Command& command, Args args, std::uint64_t micros);
  void note_if_error(const Command& command, std::string_view reply) {
    if (reply.starts_with('-')) desk_.tally.add_failure(command, reply.substr(1));
  }

  [[nodiscard]] std::shared_ptr<Waiter> make_waiter(Context& c, bool silent);
  void start_waiting(const std::shared_ptr<Waiter>& waiter);
  [[nodiscard]] bool would_jump_queue(const Context& c);
  void serve_ready_keys();
  [[nodiscard]] bool serve_waiter(const ReadyKey& key, Waiter& waiter);

  Server& server_;
  Hub& hub_;
  const std::size_t worker_;
  Desk& desk_;
  const bool commits_in_groups_;
  const bool alone_;  // the only worker, which has no need of the gate
  const Command* const exec_;
  const Command* const select_;
  const std::function<void()> serve_others_;
  SettingsView settings_;
  Effects effects_;
  storage::Session session_;

  // Derived from the settings.
  const Observers always_observed_{1};
  const Observers* observers_ = nullptr;
  std::uint64_t slow_nanos_ = 0;  // the least that the slow log or the latency monitor wants

  bool in_batch_ = false;
  bool closed_gate_ = false;
  bool busy_ = false;     // this worker's script is past its time
  bool lending_ = false;  // inside serve_others_, with that script's transaction open
  std::int64_t last_tick_ = 0;

  // Of the command in progress.
  std::string failure_;
  std::optional<Block> block_;
  KeyList keys_;
  std::array<storage::Lookup, storage::Session::kMostPrefetched> lookups_;
};

}  // namespace dewar::server
