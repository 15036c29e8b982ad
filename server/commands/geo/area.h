// Finds the members of a sorted set that lie in a circle or a box. It reads only the members of at
// most nine cells, each about as large as the area.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/commands/geo/geohash.h"
#include "storage/types/sorted_set.h"

namespace dewar::server::geo {

struct Area {
  enum class Shape : std::uint8_t { Circle, Box };

  Shape shape = Shape::Circle;
  Point centre;
  // In metres. Both are the radius of a circle.
  double half_width = 0;
  double half_height = 0;

  // Returns the point's distance from the centre in metres, or nothing if it lies outside.
  [[nodiscard]] std::optional<double> distance_if_inside(Point point) const;
};

// The cell of the area's centre, and then those of its neighbours that the area reaches.
[[nodiscard]] std::vector<Cell> cells_covering(const Area& area);

struct Match {
  std::string_view member;  // lasts until the set is changed
  double score = 0;
  double distance = 0;  // in metres
};

// Returns the first `limit` members that it finds in the area, in Redis's order for a search that
// is not sorted: cell by cell, and by score within a cell.
[[nodiscard]] std::vector<Match> find_in_area(const storage::SortedSet& set, const Area& area,
                                              std::size_t limit);

}  // namespace dewar::server::geo
