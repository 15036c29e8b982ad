// SLOWLOG and LATENCY.
#include <algorithm>
#include <ctime>
#include <numeric>
#include <set>

#include "server/admin/admin.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

using Spike = LatencyMonitor::Spike;

void slowlog_get(Context& c) {
  if (c.args.size() > 3) return c.subcommand_error();
  const auto count =
      c.args.size() == 2
          ? 10
          : c.integer_in(2, -1, INT64_MAX, "ERR count should be greater than or equal to -1");
  if (!count) return;
  const auto entries = c.server().slow_log().latest(*count < 0 ? SIZE_MAX : *count);
  c.reply.array(entries.size());
  for (const SlowLog::Entry& entry : entries) {
    c.reply.array(6);
    c.reply.integer(entry.id);
    c.reply.integer(entry.unix_seconds);
    c.reply.integer(entry.microseconds);
    c.reply.array(entry.args.size());
    for (const std::string& arg : entry.args) c.reply.bulk(arg);
    c.reply.bulk(entry.client_address);
    c.reply.bulk(entry.client_name);
  }
}

void slowlog_len(Context& c) {
  c.reply.integer(static_cast<std::int64_t>(c.server().slow_log().size()));
}

void slowlog_reset(Context& c) {
  c.server().slow_log().reset();
  c.reply.ok();
}

LatencyMonitor& latency_monitor(Context& c) { return c.server().extension<Admin>().latency(); }

void latency_latest(Context& c) {
  const auto histories = latency_monitor(c).histories();
  c.reply.array(histories.size());
  for (const auto& [event, history] : histories) {
    c.reply.array(4);
    c.reply.bulk(event);
    c.reply.integer(history.spikes.back().unix_seconds);
    c.reply.integer(history.spikes.back().milliseconds);
    c.reply.integer(history.worst_ever);
  }
}

void latency_history(Context& c) {
  const auto histories = latency_monitor(c).histories();
  const auto found = histories.find(c.args[2]);
  if (found == histories.end()) return c.reply.array(0);
  c.reply.array(found->second.spikes.size());
  for (const Spike& spike : found->second.spikes) {
    c.reply.array(2);
    c.reply.integer(spike.unix_seconds);
    c.reply.integer(spike.milliseconds);
  }
}

void latency_reset(Context& c) {
  std::size_t forgotten = c.args.size() == 2 ? latency_monitor(c).reset_all() : 0;
  for (const std::string_view event : c.args.subspan(2))
    forgotten += latency_monitor(c).reset(event);
  c.reply.integer(static_cast<std::int64_t>(forgotten));
}

void latency_graph(Context& c) {
  constexpr std::int64_t kBarWidth = 50;
  const auto histories = latency_monitor(c).histories();
  const auto found = histories.find(c.args[2]);
  if (found == histories.end()) {
    return c.reply.error(
        fmt::format("ERR No samples available for event '{}'", c.args[2].substr(0, 128)));
  }
  const auto& [event, history] = *found;
  const auto [low, high] = std::minmax_element(
      history.spikes.begin(), history.spikes.end(),
      [](const Spike& a, const Spike& b) { return a.milliseconds < b.milliseconds; });
  std::string text = fmt::format("{} - high {} ms, low {} ms (all time high {} ms)\n", event,
                                 high->milliseconds, low->milliseconds, history.worst_ever);
  for (const Spike& spike : history.spikes) {
    const std::string bar(1 + spike.milliseconds * kBarWidth / (high->milliseconds + 1), '#');
    text += fmt::format("{:>7} s ago {:>7} ms {}\n", std::time(nullptr) - spike.unix_seconds,
                        spike.milliseconds, bar);
  }
  c.reply.verbatim(text);
}

void latency_doctor(Context& c) {
  std::string text;
  for (const auto& [event, history] : latency_monitor(c).histories()) {
    text += fmt::format(
        "{}: spikes in {} different seconds, the latest {} ms and the worst {} ms. {}\n", event,
        history.spikes.size(), history.spikes.back().milliseconds, history.worst_ever,
        event == "save" ? "This is the disk's speed; other clients do not wait for it."
                        : "SLOWLOG GET names the commands.");
  }
  if (text.empty()) {
    text = c.settings().latency_monitor_threshold == 0
               ? "The latency monitor is off. Set latency-monitor-threshold to turn it on.\n"
               : "Nothing has taken as long as latency-monitor-threshold.\n";
  }
  c.reply.verbatim(text);
}

void write_histogram(proto::Writer& reply, const CommandStats& stats) {
  const auto& buckets = stats.histogram;
  reply.map(2);
  reply.bulk("calls");
  reply.integer(
      static_cast<std::int64_t>(std::accumulate(buckets.begin(), buckets.end(), std::uint64_t{0})));
  reply.bulk("histogram_usec");
  reply.map(buckets.size() - std::count(buckets.begin(), buckets.end(), 0));
  std::int64_t below = 0;
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    if (buckets[i] == 0) continue;
    reply.integer(std::int64_t{1} << i);
    reply.integer(below += static_cast<std::int64_t>(buckets[i]));
  }
}

void latency_histogram(Context& c) {
  const CommandTable& table = c.server().commands();
  std::set<const Command*> asked;
  for (const std::string_view name : c.args.subspan(2)) asked.insert(table.find(name));
  asked.erase(nullptr);
  const ServerStats stats = c.server().stats();
  const auto start = c.reply.mark();
  std::size_t shown = 0;
  for (const Command& command : table.all()) {
    if (c.args.size() > 2 && !asked.contains(&command) && !asked.contains(command.parent)) continue;
    if (stats.commands[command.id].histogram == CommandStats{}.histogram) continue;
    c.reply.bulk(command.name);
    write_histogram(c.reply, stats.commands[command.id]);
    ++shown;
  }
  c.reply.map_at(start, shown);
}

constexpr std::uint32_t kSlowLogFlags = kAdmin | kNoKeyspace;
constexpr std::uint32_t kLatencyFlags = kSlowLogFlags | kNoScript;

constexpr CommandSpec kSlowLogSubcommands[] = {
    {"slowlog|get", slowlog_get, -2, kSlowLogFlags, kNoKeys, Group::Server, "2.2.12", "[count]",
     "Returns the newest slow commands: 10 unless told, and all for -1."},
    {"slowlog|len", slowlog_len, 2, kSlowLogFlags, kNoKeys, Group::Server, "2.2.12", "",
     "Counts the slow commands that are remembered."},
    {"slowlog|reset", slowlog_reset, 2, kSlowLogFlags, kNoKeys, Group::Server, "2.2.12", "",
     "Forgets the slow commands."},
    {"slowlog|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Server, "6.2.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kLatencySubcommands[] = {
    {"latency|latest", latency_latest, 2, kLatencyFlags, kNoKeys, Group::Server, "2.8.13", "",
     "Returns each event's latest and worst spike."},
    {"latency|history", latency_history, 3, kLatencyFlags, kNoKeys, Group::Server, "2.8.13",
     "event", "Returns an event's spikes."},
    {"latency|graph", latency_graph, 3, kLatencyFlags, kNoKeys, Group::Server, "2.8.13", "event",
     "Draws an event's spikes."},
    {"latency|doctor", latency_doctor, 2, kLatencyFlags, kNoKeys, Group::Server, "2.8.13", "",
     "Sums up the spikes in words."},
    {"latency|reset", latency_reset, -2, kLatencyFlags, kNoKeys, Group::Server, "2.8.13",
     "[event [event ...]]", "Forgets the spikes of some events, or of all."},
    {"latency|histogram", latency_histogram, -2, kLatencyFlags, kNoKeys, Group::Server, "7.0.0",
     "[command [command ...]]", "Returns how long commands have taken, in cumulative buckets."},
    {"latency|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Server, "2.8.13", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kLatencyCommands[] = {
    {"slowlog", nullptr, -2, kNoKeyspace, kNoKeys, Group::Server, "2.2.12", "",
     "Shows commands that were slow.", kSlowLogSubcommands},
    {"latency", nullptr, -2, kNoKeyspace, kNoKeys, Group::Server, "2.8.13", "",
     "Shows latency spikes and histograms.", kLatencySubcommands},
};

}  // namespace

CommandFamily latency_commands() { return kLatencyCommands; }

}  // namespace dewar::server
