// Points, units and distances as requests and replies spell them.
#pragma once

#include <optional>

#include "server/commands/geo/geohash.h"
#include "server/dispatch/context.h"

namespace dewar::server::geo {

// A parser that returns nothing has replied with an error.

// Parses "longitude latitude" from args[i].
[[nodiscard]] std::optional<Point> parse_point(Context& c, std::size_t i);
// Returns the metres in the unit that args[i] names.
[[nodiscard]] std::optional<double> parse_unit(Context& c, std::size_t i);

void write_point(proto::Writer& reply, Point point);
// It has four decimal places, and is a string in RESP3 too.
void write_distance(proto::Writer& reply, double distance);

}  // namespace dewar::server::geo
