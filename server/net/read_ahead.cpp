#include "server/net/read_ahead.h"

namespace dewar::server {

std::size_t ReadAhead::run() noexcept {
  std::array<Connection*, kMostConnections> chosen;
  std::size_t count = 0;
  std::size_t seen = 0;
  loop_.peek_ready([&](EventSource& source) {
    if (&source != &other_ && suits(static_cast<Connection&>(source)))
      chosen[count++] = &static_cast<Connection&>(source);
    return ++seen < kMostConnections;
  });
  if (count < 2) return seen;
  for (Connection* const connection : std::span(chosen).first(count)) {
    if (!best_effort([&] { read(*connection); })) connection->lose_output(OutputLoss::OutOfMemory);
  }
  best_effort([&] { prefetch(std::span(chosen).first(count)); });
  return seen;
}

bool ReadAhead::suits(Connection& connection) const {
  return connection.sends_singly() && connection.events() == kSocketReadable &&
         connection.input().empty() && !connection.executing() && !connection.input_ended() &&
         !connection.socket().uses_tls() && sender_.may_execute(connection) &&
         !dispatcher_.needs_auth(connection);
}

void ReadAhead::read(Connection& connection) {
  const std::size_t got = connection.read(bytes_, dispatcher_.worker_state().stats);
  connection.add_runnable_input({bytes_.data(), got});
}

void ReadAhead::prefetch(std::span<Connection* const> connections) {
  std::array<NextRequest, kMostConnections> requests;
  std::array<std::size_t, kMostConnections + 1> first_arg{};
  std::size_t count = 0;
  args_.clear();
  for (Connection* const connection : connections) {
    // An inline command's arguments may lie in the parser, which the next one reuses.
    const std::string_view input = connection->input().view();
    if (!input.starts_with('*')) continue;
    proto::Progress progress;
    static_cast<void>(parser_.parse(input, {}, progress, args_));
    if (args_.size() == first_arg[count]) continue;
    requests[count].client = connection;
    first_arg[++count] = args_.size();
  }
  for (std::size_t i = 0; i < count; ++i)
    requests[i].args = Args(args_).subspan(first_arg[i], first_arg[i + 1] - first_arg[i]);
  dispatcher_.prefetch(std::span(requests).first(count));
}

}  // namespace dewar::server
