// INFO's replication section, with the fields that Sentinel reads.
#include "server/admin/metric_table.h"
#include "server/dispatch/shared_state.h"
#include "server/replication/replication.h"

namespace dewar::server {
namespace {

using replication::PrimaryLink;
using replication::ReplicaFeed;
using replication::Replication;

void add_link_metrics(Metrics& rows, Replication& replication, const Endpoint& primary,
                      const Settings& settings) {
  const PrimaryLink::Status link = replication.link().status();
  const PrimaryLink::Counters& counters = replication.link().counters();
  const bool up = link.state == PrimaryLink::State::Up;
  const bool syncing = link.state == PrimaryLink::State::Syncing;
  const auto seconds_since = [](std::int64_t then) { return (steady_millis() - then) / 1000; };
  const std::uint64_t offset = replication.timeline().offset();
  // clang-format off
  rows.insert(rows.end(), {
      {"master_host", primary.host},
      {"master_port", primary.port},
      {"master_link_status", up ? "up" : "down"},
      {"", up, "primary_link_up", "On a replica, 1 while it follows its primary."},
      {"master_last_io_seconds_ago", up ? seconds_since(counters.last_input) : -1, "primary_silent_seconds",
       "On a replica, the time since its primary last sent anything. -1 while the link is down."},
      {"master_sync_in_progress", syncing, "full_sync_in_progress", "On a replica, 1 during a full sync."},
      {"slave_read_repl_offset", offset + counters.unapplied_bytes},
      {"slave_repl_offset", offset},
  });
  // clang-format on
  if (syncing) rows.push_back({"master_sync_read_bytes", counters.sync_bytes.get()});
  if (!up) {
    rows.push_back({"master_link_down_since_seconds",
                    link.down_since != 0 ? seconds_since(link.down_since) : -1});
    if (!link.error.empty()) rows.push_back({"master_link_error", link.error});
  }
  // Sentinel must not promote a replica that has dropped its data for a sync that has not ended.
  const bool incomplete = replication.timeline().history().incomplete;
  rows.push_back({"slave_priority", incomplete ? 0 : settings.replica_priority});
  rows.push_back({"slave_read_only", settings.replica_read_only});
  rows.push_back({"replica_announced", settings.replica_announced});
}

std::string_view state_name(ReplicaFeed::State state) {
  if (state == ReplicaFeed::State::Online) return "online";
  return state == ReplicaFeed::State::SendingFile ? "send_bulk" : "wait_bgsave";
}

void add_replica_metrics(Metrics& rows, const std::vector<ReplicaFeed::Status>& replicas,
                         std::uint64_t offset) {
  Metrics bytes;
  Metrics seconds;
  for (std::size_t i = 0; i < replicas.size(); ++i) {
    const ReplicaFeed::Status& each = replicas[i];
    rows.push_back({fmt::format("slave{}", i),
                    fmt::format("ip={},port={},state={},offset={},lag={}", each.ip, each.port,
                                state_name(each.state), each.acknowledged, each.silent_seconds)});
    // A replica that has reconnected is listed twice until its old link times out.
    const bool superseded = std::any_of(
        replicas.begin() + static_cast<std::ptrdiff_t>(i) + 1, replicas.end(),
        [&](const auto& later) { return later.ip == each.ip && later.port == each.port; });
    if (superseded) continue;
    const std::string label = fmt::format("{{replica=\"{}:{}\"}}", each.ip, each.port);
    bytes.push_back({"", offset - std::min(offset, each.acknowledged), "replica_lag_bytes" + label,
                     bytes.empty() ? "Commands that each replica has yet to acknowledge." : ""});
    seconds.push_back({"", each.silent_seconds, "replica_lag_seconds" + label,
                       seconds.empty() ? "The time since each replica last answered." : ""});
  }
  rows.insert(rows.end(), bytes.begin(), bytes.end());
  rows.insert(rows.end(), seconds.begin(), seconds.end());
}

std::string_view failover_name(Replication::Failover::State state) {
  using State = Replication::Failover::State;
  if (state == State::None) return "no-failover";
  return state == State::AwaitingReplica ? "waiting-for-sync" : "failover-in-progress";
}

}  // namespace

Metrics replication_metrics(Server& server, const Reading& now) {
  auto& replication = server.extension<Replication>();
  const Settings& settings = *now.settings;
  const Endpoint primary = replication.primary();
  const storage::Backlog backlog(server.store());
  const std::uint64_t offset = replication.timeline().offset();
  const std::uint64_t start = backlog.exists() ? std::min(backlog.start(), offset) : 0;
  const std::vector<ReplicaFeed::Status> replicas = replication.replicas().statuses();
  const replication::History history = replication.timeline().history();
  const auto* const earlier = history.ancestors.empty() ? nullptr : &history.ancestors.front();

  Metrics rows{{"role", primary ? "slave" : "master"},
               {"", static_cast<bool>(primary), "is_replica", "1 on a replica."}};
  if (primary) add_link_metrics(rows, replication, primary, settings);
  rows.push_back(
      {"connected_slaves", replicas.size(), "connected_replicas", "Replicas with a link."});
  if (settings.min_replicas_to_write != 0 && settings.min_replicas_max_lag != 0) {
    rows.push_back({"min_slaves_good_slaves", replication.replicas().count_good()});
  }
  add_replica_metrics(rows, replicas, offset);
  // clang-format off
  rows.insert(rows.end(), {
      {"master_failover_state", failover_name(replication.failover_state())},
      {"master_replid", history.id},
      {"master_replid2", earlier != nullptr ? earlier->id : std::string(replication::kIdBytes, '0')},
      {"master_repl_offset", offset, "replication_offset_bytes", "The commands written, or on a replica applied."},
      {"second_repl_offset", earlier != nullptr ? static_cast<std::int64_t>(earlier->end) + 1 : -1},
      {"repl_backlog_active", backlog.exists()},
      {"repl_backlog_size", backlog.capacity(), "replication_backlog_bytes", "The backlog's capacity."},
      {"repl_backlog_first_byte_offset", backlog.exists() ? start + 1 : 0},
      {"repl_backlog_histlen", offset - start},
      {"repl_empty_primary_wait_left", replication.guard().seconds_left(), "empty_primary_wait_seconds",
       "How much longer a primary that has lost its data waits for a role."},
  });
  // clang-format on
  return rows;
}

}  // namespace dewar::server
