// Where one worker's requests come in. It asks Admission about each, and then refuses it, queues
// it or has the Executor run it. Afterwards it serves the blocked clients whose keys are ready.
//
// Replies may be sent only after end_batch() has said so.
#pragma once

#include "server/dispatch/executor.h"
#include "server/dispatch/pipeline.h"
#include "server/dispatch/uploads.h"
#include "server/dispatch/waiter_service.h"

namespace dewar::server {

class Dispatcher {
 public:
  // `serve_others` attends to this worker's other clients, without waiting, while a script is busy.
  Dispatcher(Server& server, std::size_t worker, std::function<void()> serve_others);

  // Call it in each turn of the worker's loop, and end_batch() afterwards. It picks up CONFIG SET,
  // which ends references to the settings, and serves blocked clients that had to be left waiting.
  void begin_turn();

  // Looks the requests up, and starts loading their keys.
  void prepare(const Client& client, std::span<Request> requests) {
    pipeline_.prepare(client, requests);
  }
  // Starts loading the keys of requests that several clients are about to run.
  void prefetch(std::span<const NextRequest> requests) { pipeline_.prefetch(requests); }
  // See uploads.h.
  void advance_upload(Client& client, std::string_view request,
                      std::unique_ptr<storage::Upload>& upload);
  // Runs the leading requests for which a shortcut will do, and says how many. It begins none once
  // the replies have reached `enough`. The next request is for execute().
  [[nodiscard]] std::size_t take_shortcuts(Client& client, std::span<const Request> requests,
                                           proto::Writer& reply, proto::Writer::Mark enough);
  // False if the request must be tried again later: the client `awaits_disk`, or else CLIENT PAUSE
  // holds it. Afterwards the client may be `blocked` or `closing`, and then its further requests
  // must not be run. It throws only if there is no room even for an error. Nothing has run then,
  // and the connection must be closed.
  [[nodiscard]] bool execute(Client& client, const Request& request, proto::Writer& reply);

  // Leaves the store. False if a sync has failed, and nothing more may be sent.
  [[nodiscard]] bool end_batch() noexcept { return services_.store.end_batch(); }
  // Waits until the writes that other workers have sent mail about are durable. Same result.
  [[nodiscard]] bool await_other_batches() const { return services_.store.await_other_batches(); }

  // From now on, a request that needs a page from the disk is put off. The caller must have those
  // pages read, and empty the list.
  void avoid_disk_waits() { services_.store.avoid_disk_waits(); }
  [[nodiscard]] std::vector<storage::PageRange>& wanted_pages() {
    return services_.store.session().wanted_pages();
  }

  // Gives a blocked client the reply for a timeout.
  void time_out(const Client& client) noexcept;
  // Takes a client out of every table.
  void disconnect(Client& client) noexcept;

  [[nodiscard]] Server& server() const { return services_.server; }
  [[nodiscard]] SharedState& shared() const { return services_.shared; }
  [[nodiscard]] WorkerState& worker_state() const { return services_.worker_state; }
  [[nodiscard]] const Settings& settings() const { return services_.settings(); }
  [[nodiscard]] bool commits_in_groups() const { return commits_in_groups_; }
  [[nodiscard]] bool needs_auth(const Client& client) const {
    return shared().users.needs_auth(client);
  }

 private:
  [[nodiscard]] Try first_try(const Command& command) const;
  void run(Client& client, const Request& request, proto::Writer& reply, bool silent, Try attempt);
  [[nodiscard]] bool run_in_store(Context& c, bool give_way);
  [[nodiscard]] bool is_repeatable(const Context& c) const;
  [[nodiscard]] bool enter_store(std::uint32_t flags);
  void serve_waiters();
  void enqueue(Client& client, const Request& request, proto::Writer& reply);
  void refuse(Client& client, const Request& request, proto::Writer& reply, Verdict verdict);
  void refuse(Client& client, const Command* command, proto::Writer& reply, std::string_view error);
  [[nodiscard]] bool drop_if_http(Client& client, Args args);

  const bool commits_in_groups_;
  Services services_;
  Pipeline pipeline_{services_};
  Executor executor_{services_};
  WaiterService waiter_service_{services_, executor_};
};

}  // namespace dewar::server
