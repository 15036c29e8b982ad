// The geo commands that search an area.
#include <algorithm>
#include <string>

#include "server/commands/geo/search_request.h"
#include "server/commands/geo/wire.h"

namespace dewar::server {
namespace geo {
namespace {

using storage::SortedSet;

std::vector<Match> find_matches(const SortedSet& set, const SearchRequest& request) {
  using enum SearchRequest::Sort;
  const std::size_t count = request.count.value_or(SIZE_MAX);
  std::vector<Match> matches = find_in_area(set, request.area, request.any ? count : SIZE_MAX);
  // COUNT without ANY asks for the nearest.
  if (request.sort == None && (!request.count || request.any)) return matches;

  const double sign = request.sort == FarthestFirst ? -1 : 1;
  const auto before = [sign](const Match& a, const Match& b) {
    return std::tuple(sign * a.distance, a.score, a.member) <
           std::tuple(sign * b.distance, b.score, b.member);
  };
  if (count < matches.size()) {
    const auto end = matches.begin() + static_cast<std::ptrdiff_t>(count);
    std::nth_element(matches.begin(), end, matches.end(), before);
    matches.erase(end, matches.end());
  }
  std::sort(matches.begin(), matches.end(), before);
  return matches;
}

void write_matches(proto::Writer& reply, const SearchRequest& request,
                   const std::vector<Match>& matches) {
  const std::size_t details = request.with_distance + request.with_score + request.with_point;
  reply.array(matches.size());
  for (const Match& match : matches) {
    if (details != 0) reply.array(1 + details);
    reply.bulk(match.member);
    if (request.with_distance) write_distance(reply, match.distance / request.unit);
    if (request.with_score) reply.integer(static_cast<std::int64_t>(match.score));
    if (request.with_point) write_point(reply, point_of(match.score));
  }
}

void store_matches(Context& c, const SearchRequest& request, const std::vector<Match>& matches,
                   std::string_view event) {
  const storage::Key key = c.key(request.destination);
  if (matches.empty()) {
    if (c.txn().erase(c.db, key)) c.changed(key, Event::Generic, "del");
    c.replicate_value(key);
    return c.reply.integer(0);
  }
  // The members are copied first, because the destination may be the set that they lie in.
  std::vector<std::pair<std::string, double>> members;
  members.reserve(matches.size());
  for (const Match& match : matches) {
    members.emplace_back(match.member,
                         request.store_distances ? match.distance / request.unit : match.score);
  }
  if (!c.find(key, storage::Touch::None)) c.created(key);
  auto& result = c.txn().create<SortedSet>(c.db, key);
  for (const auto& [member, score] : members) result.set(member, score);
  c.changed(key, Event::SortedSet, event);
  c.replicate_value(key);  // ANY, and ties, may choose other members elsewhere
  c.reply.integer(static_cast<std::int64_t>(members.size()));
}

void search(Context& c, SearchSyntax syntax) {
  const auto set = c.view<SortedSet>(c.key(syntax.source()));
  if (set.refused) return;
  const auto request = parse_search(c, syntax, set.value);
  if (!request) return;
  const std::vector<Match> matches = set ? find_matches(*set, *request) : std::vector<Match>();
  if (request->destination == 0) return write_matches(c.reply, *request, matches);
  const bool by_options = syntax.centre == SearchSyntax::Centre::Option;
  store_matches(c, *request, matches, by_options ? "geosearchstore" : "georadiusstore");
}

constexpr auto kAroundPoint = SearchSyntax::Centre::Point;
constexpr auto kAroundMember = SearchSyntax::Centre::Member;
constexpr auto kByOptions = SearchSyntax::Centre::Option;

template <SearchSyntax::Centre kCentre>
void search_command(Context& c) {
  search(c, {kCentre, c.command.has(kWrite)});
}

template <SearchSyntax::Centre kCentre>
void find_radius_keys(Args args, KeyList& keys) {
  keys.add(1);
  if (const std::size_t at = find_destination(args, {kCentre, true}); at != 0) keys.add(at);
}

// These are macros so that each command's syntax is one literal.
#define DEWAR_GEO_UNIT " <M | KM | FT | MI>"
#define DEWAR_GEO_ORDER " [ASC | DESC] [COUNT count [ANY]]"
#define DEWAR_GEO_DETAILS " [WITHCOORD] [WITHDIST] [WITHHASH]"
#define DEWAR_GEO_RADIUS " radius" DEWAR_GEO_UNIT DEWAR_GEO_ORDER DEWAR_GEO_DETAILS
#define DEWAR_GEO_AREA                                                                   \
  " <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius" DEWAR_GEO_UNIT \
  " | BYBOX width height" DEWAR_GEO_UNIT ">" DEWAR_GEO_ORDER

constexpr KeyPositions kPointSearchKeys{1, 1, 1, find_radius_keys<kAroundPoint>};
constexpr KeyPositions kMemberSearchKeys{1, 1, 1, find_radius_keys<kAroundMember>};

constexpr CommandSpec kSearchCommands[] = {
    {"geosearch", search_command<kByOptions>, -7, kReadOnly, kOneKey, Group::Geo, "6.2.0",
     "key" DEWAR_GEO_AREA DEWAR_GEO_DETAILS, "Finds the members in a circle or a box."},
    {"geosearchstore", search_command<kByOptions>, -8, kWrite | kDenyOom,
     kTwoKeys.with(kOverwrites, kReads), Group::Geo, "6.2.0",
     "destination source" DEWAR_GEO_AREA " [STOREDIST]",
     "Stores the members in a circle or a box as another sorted set."},
    {"georadius", search_command<kAroundPoint>, -6, kWrite | kDenyOom,
     kPointSearchKeys.with(kReads, kOverwrites), Group::Geo, "3.2.0",
     "key longitude latitude" DEWAR_GEO_RADIUS " [STORE key | STOREDIST key]",
     "Finds or stores the members around a point."},
    {"georadius_ro", search_command<kAroundPoint>, -6, kReadOnly, kOneKey, Group::Geo, "3.2.10",
     "key longitude latitude" DEWAR_GEO_RADIUS, "Finds the members around a point."},
    {"georadiusbymember", search_command<kAroundMember>, -5, kWrite | kDenyOom,
     kMemberSearchKeys.with(kReads, kOverwrites), Group::Geo, "3.2.0",
     "key member" DEWAR_GEO_RADIUS " [STORE key | STOREDIST key]",
     "Finds or stores the members around one of them."},
    {"georadiusbymember_ro", search_command<kAroundMember>, -5, kReadOnly, kOneKey, Group::Geo,
     "3.2.10", "key member" DEWAR_GEO_RADIUS, "Finds the members around one of them."},
};

}  // namespace
}  // namespace geo

CommandFamily geo_search_commands() { return geo::kSearchCommands; }

}  // namespace dewar::server
