// tests/differential/ compares far more geo replies with Redis's own. These tests need no peer.
#include <cmath>
#include <numbers>
#include <random>

#include "server/commands/geo/area.h"
#include "storage/logged/logged_sorted_set.h"
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

namespace geo = server::geo;

constexpr std::string_view kAddCities =
    "GEOADD cities 2.3522 48.8566 paris -0.1276 51.5072 london 4.8357 45.764 lyon";

// The angle between two unit vectors, which shares no formula with the server.
double metres_between(geo::Point a, geo::Point b) {
  const auto vector_of = [](geo::Point point) {
    const double longitude = point.longitude * std::numbers::pi / 180;
    const double latitude = point.latitude * std::numbers::pi / 180;
    return std::array{std::cos(latitude) * std::cos(longitude),
                      std::cos(latitude) * std::sin(longitude), std::sin(latitude)};
  };
  const auto u = vector_of(a);
  const auto v = vector_of(b);
  return 2 * geo::kEarthRadius * std::asin(std::hypot(u[0] - v[0], u[1] - v[1], u[2] - v[2]) / 2);
}

TEST_CASE("places have Redis's scores, coordinates and distances") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  CHECK(mismatches(
            c, {
                   {kAddCities, ":3"},
                   {"ZSCORE cities paris", "3663832779122514"},
                   {"GEOPOS cities london nowhere",
                    "[[-0.12760072946548462, 51.50720053692975853], nil]"},
                   {"GEOHASH cities paris nowhere", "[u09tvw0f640, nil]"},
                   {"GEODIST cities paris london km", "343.6268"},
                   {"GEOSEARCH cities FROMLONLAT 2 49 BYBOX 600 600 km DESC WITHDIST WITHHASH",
                    "[[london, 317.2379, :2163557714838307], [paris, 30.2787, :3663832779122514]]"},
                   {"GEORADIUSBYMEMBER_RO cities lyon 500 mi COUNT 2", "[lyon, paris]"},
                   {"HELLO 3", "{..."},
                   {"GEOPOS cities london", "[[,-0.12760072946548462, ,51.50720053692975853]]"},
               }) == "");
}

TEST_CASE("a GEOADD with one bad place stores none of them") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  CHECK(mismatches(c, {
                          {"GEOADD g 1 1 a 1 86 b",
                           "-ERR invalid longitude,latitude pair 1.000000,86.000000"},
                          {"GEOADD g 1 1 a nan 1 b", "-ERR value is not a valid float"},
                          {"GEOADD g 1 1 a 1", "-ERR syntax error"},
                          {"GEOADD g XX 1 1 a", ":0"},
                          {"EXISTS g", ":0"},
                      }) == "");
}

TEST_CASE("any score is a place on the map") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("ZADD z -inf a -1 b 0.5 c 1e19 d inf e");
  for (const Reply& place : c.call("GEOPOS z a b c d e").items) {
    CHECK(geo::is_on_map({std::stod(place.items.at(0).text), std::stod(place.items.at(1).text)}));
  }
  CHECK(c("GEOSEARCH z FROMMEMBER c BYRADIUS inf m") == "[c]");
}

TEST_CASE("a search may store over its own source, is announced, and survives kill -9") {
  EmbeddedServer server;
  {
    EmbeddedClient c(server);
    EmbeddedClient listener(server, 1);
    c("CONFIG SET notify-keyspace-events Kgz");
    listener("SUBSCRIBE __keyspace@0__:cities");
    c(kAddCities);
    c("EXPIRE cities 100");
    CHECK(c("GEOSEARCHSTORE cities cities FROMMEMBER lyon BYRADIUS 500 km") == ":2");
    CHECK(c("GEORADIUSBYMEMBER cities lyon 500 km COUNT 1 STOREDIST nearest") == ":1");
    CHECK(c("GEORADIUSBYMEMBER cities paris 1 m STORE cities") == ":1");
    Words events;
    for (const Reply& message : listener.take_replies()) events.push_back(message.items.at(2).text);
    CHECK(events == Words{"zadd", "expire", "geosearchstore", "georadiusstore"});
  }
  server.reopen();
  EmbeddedClient c(server);
  CHECK(mismatches(
            c, {
                   {"ZRANGE cities 0 -1", "[paris]"},
                   {"TTL cities", ":-1"},
                   {"ZRANGE nearest 0 -1 WITHSCORES", "[lyon, 0]"},
                   {"COMMAND GETKEYS GEORADIUS a 0 0 1 m STORE b STOREDIST store", "[a, store]"},
                   {"GEORADIUS_RO cities 0 0 1 m STORE nearest", "-ERR syntax error"},
                   {"GEORADIUS cities 0 0 1 m STORE nearest", ":0"},
                   {"EXISTS nearest", ":0"},
               }) == "");
}

TEST_CASE("a search finds what a look at every member finds, also across the date line") {
  std::mt19937 random(1);
  const auto between = [&random](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  std::size_t found = 0;
  for (int round = 0; round < 200; ++round) {
    geo::Area area;
    area.centre = {round % 4 == 0 ? 179.9999 : between(-180, 180), between(-75, 75)};
    area.half_width = area.half_height = std::pow(10, between(0.5, 5.8));
    CAPTURE(round, area.centre.longitude, area.centre.latitude, area.half_width);
    const double degrees = 3 * area.half_width / 111'000;
    storage::LoggedSortedSet set;
    Words inside;
    for (int i = 0; i < 300; ++i) {
      const double score =
          geo::score_of({std::remainder(area.centre.longitude + between(-degrees, degrees), 360),
                         area.centre.latitude + between(-degrees, degrees) / 2});
      set.set(std::to_string(i), score);
      if (metres_between(area.centre, geo::point_of(score)) <= area.half_width) {
        inside.push_back(std::to_string(i));
      }
    }
    Words matched;
    for (const geo::Match& match : find_in_area(set, area, SIZE_MAX)) {
      matched.emplace_back(match.member);
    }
    std::sort(inside.begin(), inside.end());
    std::sort(matched.begin(), matched.end());
    REQUIRE(matched == inside);
    CHECK(find_in_area(set, area, 5).size() == std::min<std::size_t>(5, inside.size()));
    found += inside.size();
  }
  CHECK(found > 2000);
}

TEST_CASE("a search reads only cells near its area") {
  for (const double radius : {10.0, 1000.0, 100'000.0}) {
    const geo::Area area{geo::Area::Shape::Circle, {2.3522, 48.8566}, radius, radius};
    const std::vector<geo::Cell> cells = cells_covering(area);
    CHECK(cells.size() <= 9);
    for (const geo::Cell& cell : cells) {
      CHECK(metres_between(area.centre, geo::point_of(cell.first_score())) < 12 * radius);
      CHECK(metres_between(area.centre, geo::point_of(cell.end_score() - 1)) < 12 * radius);
    }
  }
}

}  // namespace
}  // namespace dewar::test
