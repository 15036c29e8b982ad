#include "server/commands/geo/area.h"

#include <algorithm>
#include <cmath>

namespace dewar::server::geo {
namespace {

// The longitudes and latitudes that an area spans. They may reach beyond the map.
struct Bounds {
  Point south_west;
  Point north_east;
};

Bounds bounds_of(const Area& area) {
  const Point centre = area.centre;
  const double up = area.half_height / kEarthRadius / kRadiansPerDegree;
  // The area spans the most longitudes at the edge that is nearer to a pole.
  const double edge = centre.latitude < 0 ? centre.latitude - up : centre.latitude + up;
  const double sideways =
      area.half_width / kEarthRadius / std::cos(edge * kRadiansPerDegree) / kRadiansPerDegree;
  return {{centre.longitude - sideways, centre.latitude - up},
          {centre.longitude + sideways, centre.latitude + up}};
}

// The finest level at which a cell is, as a rule, wider than the area's reach from its centre.
int level_for(const Area& area) {
  constexpr double kHalfEquator = 20037726.37;  // on the map, in metres
  const double reach = area.shape == Area::Shape::Circle
                           ? area.half_width
                           : std::hypot(area.half_width, area.half_height);
  if (reach == 0) return kFinestLevel;
  int doublings = 0;
  while (std::ldexp(reach, doublings) < kHalfEquator) ++doublings;
  // Cells get narrower towards the poles.
  const double latitude = std::abs(area.centre.latitude);
  const int coarser = latitude > 80 ? 2 : latitude > 66 ? 1 : 0;
  return std::clamp(doublings - 1 - coarser, 1, kFinestLevel);
}

bool neighbours_fall_short(const Cell& middle, const Bounds& bounds) {
  const Point low = middle.neighbour(-1, -1).south_west();
  const Point high = middle.neighbour(1, 1).north_east();
  return low.longitude > bounds.south_west.longitude || low.latitude > bounds.south_west.latitude ||
         high.longitude < bounds.north_east.longitude || high.latitude < bounds.north_east.latitude;
}

}  // namespace

std::vector<Cell> cells_covering(const Area& area) {
  const Bounds bounds = bounds_of(area);
  Cell middle = Cell::containing(area.centre, level_for(area));
  if (middle.level > 1 && neighbours_fall_short(middle, bounds)) {
    middle = Cell::containing(area.centre, middle.level - 1);
  }
  const Point low = middle.south_west();
  const Point high = middle.north_east();
  const auto out_of_reach = [&](int east, int north) {
    return (east < 0 && low.longitude < bounds.south_west.longitude) ||
           (east > 0 && high.longitude > bounds.north_east.longitude) ||
           (north < 0 && low.latitude < bounds.south_west.latitude) ||
           (north > 0 && high.latitude > bounds.north_east.latitude);
  };

  constexpr std::pair<int, int> kSteps[] = {{0, 1}, {0, -1}, {1, 0},  {-1, 0},
                                            {1, 1}, {-1, 1}, {1, -1}, {-1, -1}};
  std::vector<Cell> cells{middle};
  for (const auto& [east, north] : kSteps) {
    // At level 1 the area may wrap around the Earth, and opposite steps lead to the same cell.
    if (middle.level > 1 && out_of_reach(east, north)) continue;
    const Cell cell = middle.neighbour(east, north);
    if (std::find(cells.begin(), cells.end(), cell) == cells.end()) cells.push_back(cell);
  }
  return cells;
}

std::optional<double> Area::distance_if_inside(Point point) const {
  if (shape == Shape::Circle) {
    const double distance = distance_between(centre, point);
    return distance <= half_width ? std::optional(distance) : std::nullopt;
  }
  // A box's width is measured at the point's latitude.
  if (distance_between_latitudes(point.latitude, centre.latitude) > half_height ||
      distance_between(point, {centre.longitude, point.latitude}) > half_width) {
    return std::nullopt;
  }
  return distance_between(centre, point);
}

std::vector<Match> find_in_area(const storage::SortedSet& set, const Area& area,
                                std::size_t limit) {
  // A walk cannot be cut short, so a cell is read in batches until there are enough matches.
  constexpr std::size_t kBatch = 256;
  std::vector<Match> matches;
  const auto consider = [&](std::string_view member, double score) {
    if (matches.size() == limit) return;
    if (const auto distance = area.distance_if_inside(point_of(score))) {
      matches.push_back({member, score, *distance});
    }
  };
  for (const Cell& cell : cells_covering(area)) {
    const std::size_t end = set.count_below(cell.end_score(), false);
    for (std::size_t rank = set.count_below(cell.first_score(), false); rank < end;
         rank += kBatch) {
      set.walk(rank, std::min(kBatch, end - rank), storage::Order::Forward, consider);
      if (matches.size() == limit) return matches;
    }
  }
  return matches;
}

}  // namespace dewar::server::geo
