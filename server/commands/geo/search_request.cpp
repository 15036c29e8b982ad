#include "server/commands/geo/search_request.h"

#include <fmt/core.h>

#include "server/commands/geo/wire.h"

namespace dewar::server::geo {
namespace {

// Each function that returns false has replied with an error. The checks are in Redis's order,
// which decides the error when several apply.
class SearchParser {
 public:
  SearchParser(Context& c, SearchSyntax syntax, const storage::SortedSet* set)
      : c_(c), syntax_(syntax), set_(set) {}

  std::optional<SearchRequest> parse() {
    if (!read_leading_arguments()) return std::nullopt;
    for (next_ = syntax_.first_option(); next_ < c_.args.size();) {
      if (!read_option()) return std::nullopt;
    }
    return check_combination() ? std::optional(request_) : std::nullopt;
  }

 private:
  using Centre = SearchSyntax::Centre;

  bool refuse(std::string_view error) {
    c_.reply.error(error);
    return false;
  }

  // Moves past the next argument if it is this option, and has this many values after it.
  bool accept(std::string_view option, std::size_t values = 0) {
    if (next_ + values >= c_.args.size() || !c_.is(next_, option)) return false;
    ++next_;
    return true;
  }

  bool read_leading_arguments() {
    switch (syntax_.centre) {
      case Centre::Point: return read_point() && read_radius();
      // For a missing key, Redis does not look at the radius.
      case Centre::Member: return set_ == nullptr || (read_member() && read_radius());
      case Centre::Option: request_.destination = syntax_.writes ? 1 : 0;
    }
    return true;
  }

  bool read_option() {
    const std::pair<std::string_view, bool*> switches[] = {{"withdist", &request_.with_distance},
                                                           {"withhash", &request_.with_score},
                                                           {"withcoord", &request_.with_point},
                                                           {"any", &request_.any}};
    for (const auto& [option, value] : switches) {
      if (!accept(option)) continue;
      *value = true;
      return true;
    }
    if (accept("asc")) {
      request_.sort = SearchRequest::Sort::NearestFirst;
    } else if (accept("desc")) {
      request_.sort = SearchRequest::Sort::FarthestFirst;
    } else if (accept("count", 1)) {
      return read_count();
    } else {
      return syntax_.centre == Centre::Option ? read_geosearch_option() : read_georadius_option();
    }
    return true;
  }

  bool read_georadius_option() {
    request_.store_distances = accept("storedist", 1);
    if (!syntax_.writes || !(request_.store_distances || accept("store", 1))) {
      return refuse(errors::kSyntax);
    }
    request_.destination = next_++;
    return true;
  }

  bool read_geosearch_option() {
    if (!has_point_ && accept("frommember", 1)) return read_member();
    if (!has_member_ && accept("fromlonlat", 2)) return read_point();
    if (!has_box_ && accept("byradius", 2)) return read_radius();
    if (!has_radius_ && accept("bybox", 3)) return read_box();
    if (!syntax_.writes || !accept("storedist")) return refuse(errors::kSyntax);
    request_.store_distances = true;
    return true;
  }

  bool read_count() {
    const auto count = c_.integer(next_++);
    if (!count) return false;
    if (*count <= 0) return refuse("ERR COUNT must be > 0");
    request_.count = static_cast<std::size_t>(*count);
    return true;
  }

  bool read_point() {
    const auto point = parse_point(c_, next_);
    if (!point) return false;
    next_ += 2;
    has_point_ = true;
    request_.area.centre = *point;
    return true;
  }

  bool read_member() {
    const std::string_view member = c_.args[next_++];
    has_member_ = true;
    if (set_ == nullptr) return true;
    const auto score = set_->score(member);
    if (!score) return refuse("ERR could not decode requested zset member");
    request_.area.centre = point_of(*score);
    return true;
  }

  bool read_radius() {
    const auto radius = c_.real(next_++, "ERR need numeric radius");
    if (!radius) return false;
    if (*radius < 0) return refuse("ERR radius cannot be negative");
    has_radius_ = true;
    return read_unit(Area::Shape::Circle, *radius, *radius);
  }

  bool read_box() {
    const auto width = c_.real(next_++, "ERR need numeric width");
    if (!width) return false;
    const auto height = c_.real(next_++, "ERR need numeric height");
    if (!height) return false;
    if (*width < 0 || *height < 0) return refuse("ERR height or width cannot be negative");
    has_box_ = true;
    return read_unit(Area::Shape::Box, *width / 2, *height / 2);
  }

  bool read_unit(Area::Shape shape, double half_width, double half_height) {
    const auto unit = parse_unit(c_, next_++);
    if (!unit) return false;
    request_.unit = *unit;
    request_.area = {shape, request_.area.centre, half_width * *unit, half_height * *unit};
    return true;
  }

  bool check_combination() {
    const bool by_options = syntax_.centre == Centre::Option;
    if (request_.destination != 0 &&
        (request_.with_distance || request_.with_score || request_.with_point)) {
      return refuse(
          fmt::format("ERR {} is not compatible with WITHDIST, WITHHASH and WITHCOORD options",
                      by_options ? "GEOSEARCHSTORE" : "STORE option in GEORADIUS"));
    }
    const auto lacks = [this](std::string_view choice) {
      return refuse(
          fmt::format("ERR exactly one of {} can be specified for {}", choice, c_.args[0]));
    };
    if (by_options && !has_member_ && !has_point_) return lacks("FROMMEMBER or FROMLONLAT");
    if (by_options && !has_radius_ && !has_box_) return lacks("BYRADIUS and BYBOX");
    if (request_.any && !request_.count) {
      return refuse("ERR the ANY argument requires COUNT argument");
    }
    return true;
  }

  Context& c_;
  const SearchSyntax syntax_;
  const storage::SortedSet* const set_;
  SearchRequest request_;
  std::size_t next_ = 2;
  bool has_point_ = false;
  bool has_member_ = false;
  bool has_radius_ = false;
  bool has_box_ = false;
};

}  // namespace

std::optional<SearchRequest> parse_search(Context& c, SearchSyntax syntax,
                                          const storage::SortedSet* set) {
  return SearchParser(c, syntax, set).parse();
}

std::size_t find_destination(Args args, SearchSyntax syntax) {
  std::size_t destination = 0;
  for (std::size_t i = syntax.first_option(); i + 1 < args.size(); ++i) {
    if (equals_ignoring_case(args[i], "store") || equals_ignoring_case(args[i], "storedist")) {
      destination = ++i;
    }
  }
  return destination;
}

}  // namespace dewar::server::geo
