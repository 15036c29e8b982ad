#include "server/clients/client_line.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/clock.h"
#include "server/clients/client_memory.h"

namespace dewar::server {
namespace {

std::string client_flags(const Client& client) {
  const std::pair<bool, char> letters[] = {
      {client.has(kReplicaLink), 'S'}, {client.has(kPrimaryLink), 'M'},
      {client.has(kMonitoring), 'O'},  {client.has(kSubscribed), 'P'},
      {client.has(kInMulti), 'x'},     {client.blocked || client.postponed, 'b'},
      {client.has(kTracking), 't'},    {client.redirect_broken, 'R'},
      {client.has(kBroadcast), 'B'},   {client.dirty, 'd'},
      {client.closing, 'c'},           {client.origin.unix_socket, 'U'},
      {client.no_evict, 'e'},          {client.has(kNoTouch), 'T'},
  };
  std::string flags;
  for (const auto& [set, letter] : letters) {
    if (set) flags += letter;
  }
  return flags.empty() ? "N" : flags;
}

}  // namespace

// The line has Redis's fields, in Redis's order. Those for buffers that Dewar lacks are 0.
std::string client_line(const Client& client, std::string_view last_command,
                        std::string_view user) {
  const std::int64_t now = steady_millis();
  const Client::Labels labels = client.labels();
  const std::size_t input = client.input_bytes;
  const std::size_t output = client.output_bytes;
  const std::size_t queued = client.multi.bytes();
  const auto seconds_since = [now](std::int64_t then) {
    return std::max<std::int64_t>(now - then, 0) / 1000;
  };
  return fmt::format(
      "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={} psub={} ssub={} "
      "multi={} qbuf={} qbuf-free=0 argv-mem=0 multi-mem={} rbs=0 rbp=0 obl=0 oll={} omem={} "
      "tot-mem={} events={} cmd={} user={} redir={} resp={} lib-name={} lib-ver={}",
      client.id, client.origin.address, client.origin.local_address, client.origin.fd, labels.name,
      seconds_since(client.created), seconds_since(client.last_active), client_flags(client),
      client.db.get(), client.subscriptions(Subscription::Channel),
      client.subscriptions(Subscription::Pattern), client.subscriptions(Subscription::Shard),
      client.has(kInMulti) ? static_cast<std::int64_t>(client.multi.size()) : -1, input, queued,
      output != 0 ? 1 : 0, output,
      sizeof(Client) + std::max(ClientMemory::of(client), input + output + queued),
      output != 0 ? "rw" : "r", last_command, user,
      client.has(kTracking) ? client.redirect.get() : -1, static_cast<int>(client.protocol.get()),
      labels.library, labels.library_version);
}

}  // namespace dewar::server
