// What the dispatcher does once for many requests of one client: looking them up, prefetching their
// keys, and running those that need no transaction.
#include "server/core/dispatcher.h"

namespace dewar::server {
namespace {

// A pipeline mostly repeats one command, and the commonest have three letters.
inline bool is_same_short_name(std::string_view a, std::string_view b) {
  return a.size() == 3 && b.size() == 3 && a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
}

}  // namespace

void Dispatcher::prepare(const Client& client, std::span<Request> requests) {
  std::size_t count = 0;
  std::string_view last_name;
  const Command* command = nullptr;
  for (Request& request : requests) {
    const Args args = request.args;
    if (!is_same_short_name(args[0], last_name)) {
      command = server_.commands().resolve(args);
      last_name = command != nullptr && command->shortcut != nullptr ? args[0] : "";
    }
    request.command = command;
    request.shortcut = nullptr;
    request.hashed_position = 0;
    if (command == nullptr || command->keys.first == 0 || command->has(kNoKeyspace)) continue;
    const auto argc = static_cast<int>(args.size());
    const KeyPositions& at = command->keys;
    const int last = std::min(at.last < 0 ? argc + at.last : at.last, argc - 1);
    if (at.first > last) continue;
    if (command->accepts(args.size())) request.shortcut = command->shortcut;
    request.hashed_position = at.first;
    storage::KeyHash hash = request.hash = session_.key(args[at.first]).hash;
    for (int i = at.first; count < lookups_.size(); hash = session_.key(args[i]).hash) {
      lookups_[count++] = {hash, client.db, command->has(kWrite)};
      i += std::max(at.step, 1);
      if (i > last) break;
    }
  }
  // One key alone has nothing to overlap with.
  if (count > 1 && !client.in_multi && !needs_auth(client) && enter_store()) {
    session_.prefetch({lookups_.data(), count});
  }
  last_tick_ = TickClock::now();
}

// Whether admit() would have nothing to say, and running a command nothing to add to it.
bool Dispatcher::is_plain(const Client& client) const {
  return client.reply_mode == ReplyMode::On && !needs_auth(client) && !client.in_multi &&
         !client.listens() && !client.tracks(kTracking) && !client.caching && !client.no_touch &&
         !hub_.gate.busy() && !hub_.pause.active() && !hub_.monitors.any();
}

// No shortcut changes what is_plain() looks at. What other workers change meanwhile races with
// these requests anyway, since they have all arrived.
std::size_t Dispatcher::take_shortcuts(Client& client, std::span<const Request> requests,
                                       proto::Writer& reply, Mark enough) {
  if (requests.front().shortcut == nullptr) return 0;
  refresh_settings();
  // Notifications are told even of a miss.
  if (!is_plain(client) || observers_ == &always_observed_) return 0;
  if (!in_batch_ || lending_) {
    if (!enter_store()) return 0;
    if (!alone_) last_tick_ = TickClock::now();
  }

  const PlainClient plain{session_, *observers_, client.db, reply};
  std::size_t done = 0;
  Mark answered = reply.mark();
  // If there is no room for a reply, the handler will find that too and report it.
  guarded([&] {
    for (const Request& request : requests) {
      if (request.shortcut == nullptr || answered >= enough) return;
      const bool writes = request.command->has(kWrite);
      if (writes && plain.observers.load(std::memory_order_relaxed) != 0) return;
      if (!request.shortcut(plain, request.args, request.hash)) return;
      answered = reply.mark();
      ++done;
      desk_.tally.changes += writes ? 1 : 0;
      const std::int64_t began = std::exchange(last_tick_, TickClock::now());
      count_call(client, *request.command, request.args, last_tick_ - began);
    }
  });
  reply.truncate(answered);
  if (done != 0) client.last_command = requests[done - 1].command;
  return done;
}

}  // namespace dewar::server
