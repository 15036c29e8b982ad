#include "client/tool/dashboard.h"

#include <fmt/core.h>

#include <algorithm>

#include "client/tool/text.h"

namespace dewar::client::tool {
namespace {

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "-";
}

std::string human_micros(double micros) {
  if (micros < 1e3) return fmt::format("{:.1f} us", micros);
  return micros < 1e6 ? fmt::format("{:.1f} ms", micros / 1e3)
                      : fmt::format("{:.1f} s", micros / 1e6);
}

// Names mostly differ at their ends, so a long one loses its middle.
std::string key_label(const RankedKey& key) {
  constexpr std::size_t kWidth = 29;
  constexpr std::size_t kTail = 15;
  std::string label = (key.db == 0 ? "" : fmt::format("[{}] ", key.db)) + printable(key.name);
  if (label.size() > kWidth) label.replace(kWidth - kTail - 2, label.size() - kWidth + 2, "..");
  return label;
}

class Dashboard {
 public:
  Dashboard(const Sample& now, const Sample* before) : now_(now), info_(now.info) {
    seconds_ = std::max(1.0, info_.number("uptime_in_seconds"));
    if (before != nullptr && before->info.text("run_id") == info_.text("run_id") &&
        before->info.number("total_commands_processed") <=
            info_.number("total_commands_processed")) {
      before_ = before->info;
      seconds_ = std::chrono::duration<double>(now.taken - before->taken).count();
      recent_ = true;
    }
  }

  std::vector<std::string> draw(const std::string& address) {
    heading(address);
    tiers();
    traffic();
    keys();
    commands();
    return std::move(lines_);
  }

 private:
  [[nodiscard]] double change(std::string_view field) const {
    return std::max(0.0, info_.number(field) - before_.number(field));
  }
  [[nodiscard]] std::string rate(std::string_view field) const {
    return human_count(change(field) / seconds_);
  }
  [[nodiscard]] std::string text(std::string_view field) const {
    return printable(info_.text(field));
  }
  [[nodiscard]] std::string count(std::string_view field) const {
    return human_count(info_.number(field));
  }

  void heading(const std::string& address) {
    const bool dewar = !text("dewar_version").empty();
    lines_.push_back(fmt::format("{} {} at {}   up {}   clients {}   ping {}",
                                 dewar ? "Dewar" : "Redis",
                                 text(dewar ? "dewar_version" : "redis_version"), address,
                                 human_duration(info_.number("uptime_in_seconds")),
                                 count("connected_clients"), human_micros(now_.ping.count())));
    if (dewar) {
      lines_.push_back(fmt::format(
          "{} pool, {} start: {} in {:.0f} ms   corrupt records {}", text("pool_medium"),
          text("pool_start"),
          counted(static_cast<std::uint64_t>(info_.number("pool_recovered_keys")), "key"),
          info_.number("pool_recovery_ms"), count("pool_corrupt_records")));
    }
    lines_.emplace_back();
  }

  void tier(std::string_view name, double used, double size, double keys, std::string_view hits) {
    lines_.push_back(fmt::format("{:<6}{:<22}{:>11}{:>11}{:>10}{:>9}{:>10}", name,
                                 size > 0 ? bar(used / size, 20) : "", human_bytes(used),
                                 size > 0 ? human_bytes(size) : "-", human_count(keys), rate(hits),
                                 percent(change(hits), change("dram_hits") + change("pool_hits"))));
  }

  void tiers() {
    double keys = 0;
    for (const auto& [number, value] : info_.with_prefix("db")) {
      keys += info_.number("db" + number, "keys");
    }
    lines_.push_back(fmt::format("{:<28}{:>11}{:>11}{:>10}{:>9}{:>10}", "TIER", "USED", "SIZE",
                                 "KEYS", "HITS/S", "OF HITS"));
    if (text("pool_medium").empty()) {
      tier("memory", info_.number("used_memory"), info_.number("maxmemory"), keys, "keyspace_hits");
    } else {
      tier("dram", info_.number("dram_used"), info_.number("dram_size"), info_.number("dram_keys"),
           "dram_hits");
      tier("pool", info_.number("pool_used"), info_.number("pool_size"), keys, "pool_hits");
      if (text("pool_medium") == "file") {
        lines_.push_back(fmt::format(
            "{:<60}{:>9}{:>10}", "  of which from the disk", rate("pool_disk_hits"),
            percent(change("pool_disk_hits"), change("dram_hits") + change("pool_hits"))));
      }
      lines_.push_back(
          fmt::format("{:<28}{:>11}", "index", human_bytes(info_.number("index_bytes"))));
    }
    lines_.emplace_back();
  }

  void traffic() {
    const double hits = info_.number("keyspace_hits");
    const std::string ever = percent(hits, hits + info_.number("keyspace_misses"));
    const std::string lately =
        percent(change("keyspace_hits"), change("keyspace_hits") + change("keyspace_misses"));
    lines_.push_back(recent_ ? fmt::format("hit ratio {} now, {} since the start", lately, ever)
                             : fmt::format("hit ratio {}; rates are means since the start", ever));
    lines_.push_back(fmt::format("commands/s {}   misses/s {}   evicted/s {}   expired/s {}",
                                 rate("total_commands_processed"), rate("keyspace_misses"),
                                 rate("evicted_keys"), rate("expired_keys")));
    lines_.push_back(fmt::format("in {}/s   out {}/s",
                                 human_bytes(change("total_net_input_bytes") / seconds_),
                                 human_bytes(change("total_net_output_bytes") / seconds_)));
    lines_.emplace_back();
  }

  void keys() {
    const std::size_t rows = std::max(now_.hottest.size(), now_.largest.size());
    if (rows == 0) return;
    constexpr std::string_view kColumns = "{:<29}{:>8}   {:<29}{:>10}";
    lines_.push_back(fmt::format(kColumns, "HOTTEST KEY", "USES/S", "LARGEST KEY", "SIZE"));
    for (std::size_t i = 0; i < rows; ++i) {
      const RankedKey* hot = i < now_.hottest.size() ? &now_.hottest[i] : nullptr;
      const RankedKey* large = i < now_.largest.size() ? &now_.largest[i] : nullptr;
      lines_.push_back(fmt::format(kColumns, hot != nullptr ? key_label(*hot) : "",
                                   hot != nullptr ? human_count(hot->value) : "",
                                   large != nullptr ? key_label(*large) : "",
                                   large != nullptr ? human_bytes(large->value) : ""));
    }
    lines_.emplace_back();
  }

  void commands() {
    struct Row {
      std::string name;
      double calls;
      double micros;
    };
    std::vector<Row> rows;
    for (const auto& [name, value] : info_.with_prefix("cmdstat_")) {
      const std::string field = "cmdstat_" + name;
      const double calls = info_.number(field, "calls") - before_.number(field, "calls");
      const double micros = info_.number(field, "usec") - before_.number(field, "usec");
      if (calls > 0) rows.push_back({name, calls, std::max(0.0, micros)});
    }
    std::stable_sort(rows.begin(), rows.end(),
                     [](const Row& a, const Row& b) { return a.calls > b.calls; });

    constexpr std::string_view kColumns = "{:<24.24}{:>11}{:>11}{:>11}{:>11}{:>11}";
    lines_.push_back(fmt::format(kColumns, "COMMAND", "CALLS/S", "MEAN", "P50", "P99", "P99.9"));
    for (const Row& row : rows) {
      const std::string field = "latency_percentiles_usec_" + row.name;
      const auto percentile = [&](std::string_view part) {
        return info_.text(field).empty() ? "-" : human_micros(info_.number(field, part));
      };
      lines_.push_back(fmt::format(kColumns, printable(row.name), human_count(row.calls / seconds_),
                                   human_micros(row.micros / row.calls), percentile("p50"),
                                   percentile("p99"), percentile("p99.9")));
    }
  }

  const Sample& now_;
  const Info& info_;
  Info before_;
  double seconds_ = 0;
  bool recent_ = false;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> dashboard(const std::string& address, const Sample& now,
                                   const Sample* before) {
  return Dashboard(now, before).draw(address);
}

}  // namespace dewar::client::tool
