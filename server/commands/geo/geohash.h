// Places on the Earth as the scores of a sorted set, and the distances between them.
//
// The map is a grid of 2^26 columns and as many rows. A score interleaves the bits of a column and
// a row, so each cell of a coarser grid is one range of scores. Scores and distances are compared
// with those of Redis bit for bit, so the order of the floating-point operations matters.
#pragma once

#include <cstdint>
#include <numbers>
#include <string>

namespace dewar::server::geo {

inline constexpr double kEarthRadius = 6372797.560856;  // in metres
inline constexpr double kRadiansPerDegree = std::numbers::pi / 180;
inline constexpr int kFinestLevel = 26;

// In degrees.
struct Point {
  double longitude = 0;
  double latitude = 0;
};

// The map is Web Mercator's, which leaves out the poles.
[[nodiscard]] bool is_on_map(Point point);

// A cell of the grid that has 2^level columns and rows. Column 0 starts at 180 degrees west, and
// row 0 in the south. The map's eastern and northern edges have the column and the row 2^level.
struct Cell {
  std::uint32_t column = 0;
  std::uint32_t row = 0;
  int level = kFinestLevel;

  // The point must be on the map.
  [[nodiscard]] static Cell containing(Point point, int level);

  [[nodiscard]] Point south_west() const;
  [[nodiscard]] Point north_east() const;
  // Each step is -1, 0 or 1. The grid wraps around in both directions.
  [[nodiscard]] Cell neighbour(int east, int north) const;

  // The places in the cell have the scores from the first up to, but not including, the end.
  [[nodiscard]] double first_score() const;
  [[nodiscard]] double end_score() const;

  bool operator==(const Cell&) const = default;
};

// The point must be on the map.
[[nodiscard]] double score_of(Point point);
// The middle of the score's cell. Any score gives a point on the map, since ZADD can store any.
[[nodiscard]] Point point_of(double score);

// The standard geohash, whose latitudes reach the poles, in eleven characters.
[[nodiscard]] std::string geohash_text(Point point);

// These are in metres, on a sphere.
[[nodiscard]] double distance_between(Point from, Point to);
[[nodiscard]] double distance_between_latitudes(double from, double to);

}  // namespace dewar::server::geo
