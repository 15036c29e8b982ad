#include "server/admin/metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "server/admin/metric_table.h"
#include "server/base/text.h"

namespace dewar::server {
namespace {

bool is_asked_for(const MetricSection& section, std::span<const std::string_view> asked) {
  if (asked.empty()) return section.by_default;
  return std::any_of(asked.begin(), asked.end(), [&](std::string_view word) {
    return equals_ignoring_case(word, section.title) || equals_ignoring_case(word, "all") ||
           equals_ignoring_case(word, "everything") ||
           (section.by_default && equals_ignoring_case(word, "default"));
  });
}

std::string family_header(const Metric& first) {
  constexpr std::string_view kBucket = "_bucket";
  std::string_view family = std::string_view(first.series).substr(0, first.series.find('{'));
  std::string_view type = family.ends_with("_total") ? "counter" : "gauge";
  if (family.ends_with(kBucket)) {
    family.remove_suffix(kBucket.size());
    type = "histogram";
  }
  return fmt::format("# HELP dewar_{0} {1}\n# TYPE dewar_{0} {2}\n", family, first.help, type);
}

}  // namespace

std::string info_text(Server& server, std::span<const std::string_view> sections) {
  const Reading now = server.extension<Admin>().read();
  std::string text;
  for (const MetricSection& section : metric_sections()) {
    if (!is_asked_for(section, sections)) continue;
    text += fmt::format("{}# {}\r\n", text.empty() ? "" : "\r\n", section.title);
    for (const Metric& row : section.rows(server, now)) {
      if (!row.field.empty()) text += row.field + ":" + log::one_line(row.value.text) + "\r\n";
    }
  }
  return text;
}

std::string prometheus_text(Server& server) {
  const Reading now = server.extension<Admin>().read();
  std::string text;
  for (const MetricSection& section : metric_sections()) {
    for (const Metric& row : section.rows(server, now)) {
      if (!row.help.empty()) text += family_header(row);
      if (!row.series.empty()) text += "dewar_" + row.series + " " + row.value.text + "\n";
    }
  }
  return text;
}

std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{}B", bytes);
  auto scaled = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; scaled >= 1024; ++unit) scaled /= 1024;
  return fmt::format("{:.2f}{}", scaled, *unit);
}

double latency_percentile(const CommandStats& stats, double percent) {
  const auto& buckets = stats.histogram;
  double rank = std::accumulate(buckets.begin(), buckets.end(), 0.0) * (percent / 100);
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    const auto count = static_cast<double>(buckets[i]);
    if (count > 0 && rank <= count) {
      const double upper = std::exp2(static_cast<double>(i));
      const double lower = i == 0 ? 0 : upper / 2;
      return lower + (upper - lower) * rank / count;
    }
    rank -= count;
  }
  return 0;
}

}  // namespace dewar::server
