#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/admin/admin.h"

namespace dewar::server {

struct MetricValue {
  template <std::integral T>
  MetricValue(T number) : text(std::to_string(number)) {}
  MetricValue(double number);
  MetricValue(std::string words) : text(std::move(words)) {}
  MetricValue(std::string_view words) : text(words) {}
  MetricValue(const char* words) : text(words) {}

  std::string text;
};

// A row with no field is for Prometheus alone, and one with no series for INFO alone.
struct Metric {
  std::string field;
  MetricValue value;
  std::string series{};     // without "dewar_", and with its labels; a counter ends in "_total"
  std::string_view help{};  // on the first row of a family, whose rows are adjacent
};
using Metrics = std::vector<Metric>;

struct MetricSection {
  std::string_view title;
  Metrics (*rows)(Server& server, const Reading& now);
  bool by_default = true;  // shown by INFO with no argument
};

[[nodiscard]] std::span<const MetricSection> metric_sections();
[[nodiscard]] Metrics replication_metrics(Server& server, const Reading& now);

}  // namespace dewar::server
