// The arguments of GEOSEARCH, GEOSEARCHSTORE and the four older GEORADIUS commands.
#pragma once

#include "server/commands/geo/area.h"
#include "server/dispatch/context.h"

namespace dewar::server::geo {

// How a command spells a search.
struct SearchSyntax {
  enum class Centre : std::uint8_t {
    Point,   // key longitude latitude radius unit
    Member,  // key member radius unit
    Option,  // FROMMEMBER or FROMLONLAT, with BYRADIUS or BYBOX
  };

  Centre centre = Centre::Option;
  bool writes = false;

  // The positions of the key that is searched, and of the first option.
  [[nodiscard]] constexpr std::size_t source() const {
    return centre == Centre::Option && writes ? 2 : 1;
  }
  [[nodiscard]] constexpr std::size_t first_option() const {
    return centre == Centre::Point ? 6 : centre == Centre::Member ? 5 : source() + 1;
  }
};

struct SearchRequest {
  enum class Sort : std::uint8_t { None, NearestFirst, FarthestFirst };

  Area area;
  double unit = 1;  // in metres
  Sort sort = Sort::None;
  std::optional<std::size_t> count;
  bool any = false;  // the first `count` matches will do
  bool with_distance = false;
  bool with_score = false;
  bool with_point = false;
  std::size_t destination = 0;  // the position of the key to store in, or 0
  bool store_distances = false;
};

// `set` is null for a missing key, and the area then means nothing. If this returns nothing, it has
// replied with an error.
[[nodiscard]] std::optional<SearchRequest> parse_search(Context& c, SearchSyntax syntax,
                                                        const storage::SortedSet* set);

// The position of the key that a GEORADIUS command's last STORE or STOREDIST names, or 0.
[[nodiscard]] std::size_t find_destination(Args args, SearchSyntax syntax);

}  // namespace dewar::server::geo
