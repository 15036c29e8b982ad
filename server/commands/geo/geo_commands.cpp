// The geo commands that name their members. A geospatial index is an ordinary sorted set.
#include <vector>

#include "server/commands/geo/wire.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace geo {
namespace {

using storage::SortedSet;

struct AddOptions {
  bool only_new = false;
  bool only_existing = false;
  bool count_moved = false;
  std::size_t first = 2;  // the position of the first longitude
};

std::optional<AddOptions> parse_add_options(Context& c) {
  AddOptions options;
  for (; options.first < c.args.size(); ++options.first) {
    if (c.is(options.first, "nx")) {
      options.only_new = true;
    } else if (c.is(options.first, "xx")) {
      options.only_existing = true;
    } else if (c.is(options.first, "ch")) {
      options.count_moved = true;
    } else {
      break;
    }
  }
  const std::size_t rest = c.args.size() - options.first;
  if (rest != 0 && rest % 3 == 0 && !(options.only_new && options.only_existing)) return options;
  c.syntax_error();
  return std::nullopt;
}

void geoadd(Context& c) {
  const auto options = parse_add_options(c);
  if (!options) return;
  std::vector<storage::Scored> places;
  for (std::size_t i = options->first; i < c.args.size(); i += 3) {
    const auto point = parse_point(c, i);
    if (!point) return;
    places.push_back({c.args[i + 2], score_of(*point)});
  }

  const storage::Key key = c.key(1);
  if (options->only_existing && !c.find(key, storage::Touch::Write)) return c.reply.integer(0);
  auto* const set = c.edit_or_create<SortedSet>(key);
  if (set == nullptr) return;
  const bool conditional = options->only_new || options->only_existing;
  std::int64_t added = 0;
  std::int64_t moved = 0;
  for (const auto& [member, score] : places) {
    if (conditional && set->score(member).has_value() == options->only_new) continue;
    const auto old = set->set(member, score);
    added += old ? 0 : 1;
    moved += old && *old != score ? 1 : 0;
  }
  if (added + moved > 0) c.changed(key, Event::SortedSet, "zadd");
  c.reply.integer(options->count_moved ? added + moved : added);
}

std::optional<Point> locate(Found<const SortedSet> set, std::string_view member) {
  const auto score = set ? set->score(member) : std::nullopt;
  return score ? std::optional(point_of(*score)) : std::nullopt;
}

// Replies with an array, which `write` gives an element for each member that the request names.
template <class Write>
void describe_members(Context& c, const Write& write) {
  const auto set = c.view<SortedSet>(c.key(1));
  if (set.refused) return;
  c.reply.array(c.args.size() - 2);
  for (const std::string_view member : c.args.subspan(2)) write(locate(set, member));
}

void geopos(Context& c) {
  describe_members(c, [&c](std::optional<Point> point) {
    point ? write_point(c.reply, *point) : c.reply.null_array();
  });
}

void geohash(Context& c) {
  describe_members(c, [&c](std::optional<Point> point) {
    point ? c.reply.bulk(geohash_text(*point)) : c.reply.null();
  });
}

void geodist(Context& c) {
  if (c.args.size() > 5) return c.syntax_error();
  const auto unit = c.args.size() == 5 ? parse_unit(c, 4) : 1.0;
  if (!unit) return;
  const auto set = c.view<SortedSet>(c.key(1));
  if (set.refused) return;
  const auto from = locate(set, c.args[2]);
  const auto to = locate(set, c.args[3]);
  if (!from || !to) return c.reply.null();
  write_distance(c.reply, distance_between(*from, *to) / *unit);
}

constexpr CommandSpec kMemberCommands[] = {
    {"geoadd", geoadd, -5, kWrite | kDenyOom, kOneKey.with(kUpdates), Group::Geo, "3.2.0",
     "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]",
     "Adds places to a sorted set, or moves them."},
    {"geodist", geodist, -4, kReadOnly, kOneKey, Group::Geo, "3.2.0",
     "key member1 member2 [M | KM | FT | MI]", "Measures the distance between two members."},
    {"geohash", geohash, -2, kReadOnly, kOneKey, Group::Geo, "3.2.0", "key [member [member ...]]",
     "Gives the members' places as geohash strings."},
    {"geopos", geopos, -2, kReadOnly, kOneKey, Group::Geo, "3.2.0", "key [member [member ...]]",
     "Gives the members' longitudes and latitudes."},
};

}  // namespace
}  // namespace geo

CommandFamily geo_commands() { return geo::kMemberCommands; }

}  // namespace dewar::server
