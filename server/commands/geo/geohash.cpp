#include "server/commands/geo/geohash.h"

#include <algorithm>
#include <cmath>
#include <string_view>

namespace dewar::server::geo {
namespace {

// The degrees from -limit to limit, cut into 2^level equal parts.
struct Axis {
  double limit;

  [[nodiscard]] std::uint32_t part_at(double degrees, int level) const {
    return static_cast<std::uint32_t>((degrees + limit) / (2 * limit) * (1U << level));
  }
  [[nodiscard]] double start_of(double part, int level) const {
    return part / (1U << level) * (2 * limit) - limit;
  }
  [[nodiscard]] double middle_of(double part) const {
    const double sum = start_of(part, kFinestLevel) + start_of(part + 1, kFinestLevel);
    return std::clamp(sum / 2, -limit, limit);
  }
};

constexpr Axis kLongitudes{180};
constexpr Axis kMapLatitudes{85.05112878};
constexpr Axis kAllLatitudes{90};

// Entry i has runs of 2^i ones, each followed by as many zeros.
constexpr std::uint64_t kRuns[] = {0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F,
                                   0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF};

// Moves bit n to bit 2n.
std::uint64_t spread_bits(std::uint64_t bits) {
  for (int i = 4; i >= 0; --i) bits = (bits | bits << (1U << i)) & kRuns[i];
  return bits;
}

// Moves bit 2n to bit n, and drops the odd bits.
std::uint32_t gather_bits(std::uint64_t bits) {
  bits &= kRuns[0];
  for (int i = 0; i <= 4; ++i) bits = (bits | bits >> (1U << i)) & kRuns[i + 1];
  return static_cast<std::uint32_t>(bits);
}

std::uint64_t interleave(std::uint32_t column, std::uint32_t row) {
  return spread_bits(column) << 1 | spread_bits(row);
}

double score_at(std::uint64_t code, int level) {
  return static_cast<double>(code << 2 * (kFinestLevel - level));
}

}  // namespace

bool is_on_map(Point point) {
  return std::abs(point.longitude) <= kLongitudes.limit &&
         std::abs(point.latitude) <= kMapLatitudes.limit;
}

Cell Cell::containing(Point point, int level) {
  return {kLongitudes.part_at(point.longitude, level), kMapLatitudes.part_at(point.latitude, level),
          level};
}

Point Cell::south_west() const {
  return {kLongitudes.start_of(column, level), kMapLatitudes.start_of(row, level)};
}

Point Cell::north_east() const { return Cell{column + 1, row + 1, level}.south_west(); }

Cell Cell::neighbour(int east, int north) const {
  const auto step = [this](std::uint32_t from, int by) {
    return by == 0 ? from : (from + static_cast<std::uint32_t>(by)) % (1U << level);
  };
  return {step(column, east), step(row, north), level};
}

double Cell::first_score() const { return score_at(interleave(column, row), level); }
double Cell::end_score() const { return score_at(interleave(column, row) + 1, level); }

double score_of(Point point) { return Cell::containing(point, kFinestLevel).first_score(); }

Point point_of(double score) {
  const std::uint64_t code =
      score >= 0 && score < 0x1p64 ? static_cast<std::uint64_t>(score) : UINT64_MAX;
  return {kLongitudes.middle_of(gather_bits(code >> 1)),
          kMapLatitudes.middle_of(gather_bits(code))};
}

std::string geohash_text(Point point) {
  constexpr std::string_view kBase32 = "0123456789bcdefghjkmnpqrstuvwxyz";
  const std::uint64_t code = interleave(kLongitudes.part_at(point.longitude, kFinestLevel),
                                        kAllLatitudes.part_at(point.latitude, kFinestLevel));
  std::string text;
  for (int shift = 2 * kFinestLevel - 5; shift >= 0; shift -= 5) {
    text += kBase32[code >> shift & 31];
  }
  // The two bits that are left do not make a character, and Redis puts a zero in its place.
  return text + '0';
}

double distance_between_latitudes(double from, double to) {
  return kEarthRadius * std::abs(to * kRadiansPerDegree - from * kRadiansPerDegree);
}

// This is the haversine formula.
double distance_between(Point from, Point to) {
  const auto half_sine = [](double a, double b) {
    return std::sin((b * kRadiansPerDegree - a * kRadiansPerDegree) / 2);
  };
  const double across = half_sine(from.longitude, to.longitude);
  if (across == 0) return distance_between_latitudes(from.latitude, to.latitude);
  const double along = half_sine(from.latitude, to.latitude);
  const double narrowing =
      std::cos(from.latitude * kRadiansPerDegree) * std::cos(to.latitude * kRadiansPerDegree);
  // Between opposite points, rounding can take the sum above 1.
  const double haversine = std::min(along * along + narrowing * across * across, 1.0);
  return 2 * kEarthRadius * std::asin(std::sqrt(haversine));
}

}  // namespace dewar::server::geo
