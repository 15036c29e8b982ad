#include "server/commands/geo/wire.h"

#include <fmt/core.h>

#include <cmath>

#include "proto/numbers.h"

namespace dewar::server::geo {

std::optional<Point> parse_point(Context& c, std::size_t i) {
  const auto longitude = c.real(i);
  const auto latitude = longitude ? c.real(i + 1) : std::nullopt;
  if (!longitude || !latitude) return std::nullopt;
  const Point point{*longitude, *latitude};
  if (is_on_map(point)) return point;
  c.reply.error(
      fmt::format("ERR invalid longitude,latitude pair {:f},{:f}", *longitude, *latitude));
  return std::nullopt;
}

std::optional<double> parse_unit(Context& c, std::size_t i) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"m", 1}, {"km", 1000}, {"ft", 0.3048}, {"mi", 1609.34}};
  for (const auto& [unit, metres] : kUnits) {
    if (c.is(i, unit)) return metres;
  }
  c.reply.error("ERR unsupported unit provided. please use M, KM, FT, MI");
  return std::nullopt;
}

// Redis 7 gives a coordinate 17 decimal places, where Writer::real() would give the fewest digits.
void write_point(proto::Writer& reply, Point point) {
  reply.array(2);
  for (const double degrees : {point.longitude, point.latitude}) {
    const std::string text = proto::format_long_double(degrees);
    reply.resp3() ? reply.raw(fmt::format(",{}\r\n", text)) : reply.bulk(text);
  }
}

void write_distance(proto::Writer& reply, double distance) {
  constexpr long long kScale = 10'000;
  const long long scaled = std::llrint(distance * kScale);
  reply.bulk(fmt::format("{}.{:04}", scaled / kScale, scaled % kScale));
}

}  // namespace dewar::server::geo
