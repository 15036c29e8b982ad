#include "tests/support/dataset.h"

#include <algorithm>
#include <span>
#include <stdexcept>

namespace dewar::test {
namespace {

// clang-format off
// @s is a key of the family s. See fill_in() for the words that begin with %.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): a script takes two lines
constexpr std::string_view kWrites[] = {
    "SET @s %v", "SET @s %v EX %long", "SET @s %v NX", "SET @s %v XX GET KEEPTTL", "SETEX @s %long %v",
    "PSETEX @s 9999999 %v", "SETNX @s %v", "GETSET @s %v", "GETDEL @s", "GETEX @s EX %long",
    "GETEX @s PERSIST", "MSET @s %v @s %v", "MSETNX @s %v @s %v", "APPEND @s %m", "SETRANGE @s %n %m",
    "INCR @n", "DECRBY @n %n", "INCRBYFLOAT @f 0.1", "SETBIT @b %n 1", "BITOP XOR @b @b @b",
    "BITFIELD @b INCRBY u8 %n 7", "PFADD @p %m %m", "PFMERGE @p @p", "PFCOUNT @p",
    "DEL @any", "UNLINK @any @any", "EXPIRE @any %long", "EXPIRE @any %long GT", "PEXPIRE @any -1",
    "PERSIST @any", "RENAME @h @h", "RENAMENX @l @l", "COPY @z @z REPLACE", "COPY @e @e DB %db",
    "MOVE @any %db", "SELECT %db",
    "RPUSH @l %v %m %m", "LPUSH @l %m %m %m", "LPOP @l", "RPOP @l 2", "LSET @l 0 %v", "LREM @l 1 %m",
    "LINSERT @l BEFORE %m %m", "LTRIM @l 0 40", "LMOVE @l @l LEFT RIGHT", "LMPOP 2 @l @l LEFT COUNT 2",
    "SORT @l ALPHA STORE @l", "SORT @e BY nosort STORE @l",
    "HSET @h %m %v %m %m", "HSETNX @h %m %m", "HDEL @h %m", "HINCRBY @h n %n", "HINCRBYFLOAT @h f 1.1",
    "SADD @e %m %m %n", "SREM @e %m", "SPOP @e", "SPOP @e 3", "SMOVE @e @e %m", "SUNIONSTORE @e @e @e",
    "SINTERSTORE @e @e @e", "SDIFFSTORE @e @e @e",
    "ZADD @z %n %m %n %m", "ZADD @z GT %n %m", "ZINCRBY @z 0.5 %m", "ZREM @z %m", "ZPOPMIN @z",
    "ZMPOP 2 @z @z MAX COUNT 2", "ZUNIONSTORE @z 2 @z @z AGGREGATE MAX", "ZRANGESTORE @z @z 0 5",
    "ZREMRANGEBYSCORE @z 0 10", "ZREMRANGEBYRANK @z 30 -1", "ZREMRANGEBYLEX @z [m1 [m2",
    "GEOADD @g 13.%n 38.%n %m", "GEOSEARCHSTORE @g @g FROMLONLAT 13 38 BYRADIUS 90 km ASC COUNT 3 STOREDIST",
    "XADD @x * %m %v", "XADD @x MAXLEN ~ 20 * f %m", "XADD @x MAXLEN 30 * f %m g %m", "XTRIM @x MAXLEN ~ 5",
    "XGROUP CREATE @x %g 0 MKSTREAM", "XGROUP CREATECONSUMER @x %g %c", "XGROUP DELCONSUMER @x %g %c",
    "XGROUP SETID @x %g $", "XREADGROUP GROUP %g %c COUNT 2 STREAMS @x >",
    "XREADGROUP GROUP %g %c COUNT 2 NOACK STREAMS @x >", "XAUTOCLAIM @x %g %c 0 0 COUNT 2",
    "EVAL \"local p = redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1)[1] "
    "return p and redis.call('XACK', KEYS[1], ARGV[1], p[1])\" 1 @x %g",
    "EVAL \"local e = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 2)[2] "
    "return e and redis.call('XDEL', KEYS[1], e[1])\" 1 @x",
    "EVAL \"redis.call('SET', KEYS[1], redis.call('TIME')[2]) return redis.call('SPOP', KEYS[2])\" 2 @s @e",
    "EVAL \"redis.call('SET', KEYS[1], 'before an error') return redis.call('NOSUCH')\" 1 @s",
    "EVAL \"local d = redis.call('DUMP', KEYS[1]) "
    "return d and redis.call('RESTORE', KEYS[2], 9999999, d, 'REPLACE')\" 2 @h @h",
    "FUNCTION LOAD REPLACE %lib", "FCALL push 1 @l %m", "PUBLISH news %m",
};
// NOLINTEND(bugprone-suspicious-missing-comma)
// Sent inside MULTI, where they do not wait.
constexpr std::string_view kBlocking[] = {
    "BLPOP @l @l 1", "BLMOVE @l @l RIGHT LEFT 1", "BLMPOP 1 1 @l RIGHT COUNT 2", "BZPOPMAX @z @z 1",
    "BZMPOP 1 1 @z MIN COUNT 2"};
constexpr std::string_view kShortLives[] = {"SET @s %v PX %short", "PEXPIRE @any %short"};
constexpr std::string_view kFieldWrites[] = {
    "HSET @t %m %m %m %m", "HEXPIRE @t %long FIELDS 2 %m %m", "HEXPIRE @t %long LT FIELDS 1 %m",
    "HPERSIST @t FIELDS 1 %m", "HSETEX @t EX %long FIELDS 1 %m %m", "HGETEX @t EX %long FIELDS 1 %m",
    "HINCRBYFLOAT @t f 0.3", "HEXPIRE @t %long FIELDS 1 f", "HPEXPIRE @t 0 FIELDS 1 %m"};
constexpr std::string_view kShortFieldLives[] = {"HPEXPIRE @t %short FIELDS 3 %m %m %m",
                                                 "HSETEX @t PX %short FIELDS 1 %m %m"};
constexpr std::string_view kOnlyForDewar[] = {
    "SWAPDB %db %db", "XREADGROUP GROUP %g %c STREAMS @x 0", "HGETDEL @h FIELDS 1 %m",
    "EVAL \"local d = redis.call('DUMP', KEYS[1]) "
    "return d and redis.call('RESTORE', KEYS[2], 0, d, 'REPLACE')\" 2 @any @r"};
// clang-format on

std::string render_pairs(const Reply& reply) {
  std::map<std::string, std::string> sorted;
  for (std::size_t i = 0; i + 1 < reply.items.size(); i += 2)
    sorted[reply.items[i].text] = reply.items[i + 1].text;
  std::string text;
  for (const auto& [name, value] : sorted) text.append(name).append("=").append(value).append(" ");
  return text;
}

const Reply& field_of(const Reply& map, std::string_view name) {
  static const Reply kNone;
  for (std::size_t i = 0; i + 1 < map.items.size(); i += 2) {
    if (map.items[i].text == name) return map.items[i + 1];
  }
  return kNone;
}

// Redis's own replicas differ from their primaries in what is left out: times, and entries-read.
std::string render_stream(const Reply& info) {
  std::string text;
  for (const char* name : {"last-generated-id", "max-deleted-entry-id", "entries-added", "entries"})
    text += field_of(info, name).render() + " ";
  for (const Reply& group : field_of(info, "groups").items) {
    text += field_of(group, "name").text + " at " + field_of(group, "last-delivered-id").text;
    for (const Reply& pending : field_of(group, "pending").items)
      text += " " + pending.items.at(0).text + ":" + pending.items.at(1).text;
    text += "; ";
  }
  return text;
}

Words reader_of(const std::string& type, const std::string& key) {
  if (type == "list") return {"LRANGE", key, "0", "-1"};
  if (type == "set") return {"SMEMBERS", key};
  if (type == "hash") return {"HGETALL", key};
  if (type == "zset") return {"ZRANGE", key, "0", "-1", "WITHSCORES"};
  if (type == "stream") return {"XINFO", "STREAM", key, "FULL", "COUNT", "0"};
  return {"GET", key};
}

std::string render_value(Requester& server, const std::string& type, const std::string& key,
                         Reply& value) {
  if (type == "stream") return render_stream(value);
  // Servers lay a HyperLogLog out in their own ways.
  if (value.text.starts_with("HYLL")) return server({"PFCOUNT", key});
  if (type == "set") std::ranges::sort(value.items, {}, &Reply::text);
  for (std::size_t i = 1; type == "zset" && i < value.items.size(); i += 2)
    value.items[i].text = std::to_string(std::stod(value.items[i].text));
  if (type != "hash") return value.render();
  Words ask{"HPEXPIRETIME", key, "FIELDS", std::to_string(value.items.size() / 2)};
  for (std::size_t i = 0; i < value.items.size(); i += 2) ask.push_back(value.items[i].text);
  const Reply deadlines = server.call(ask);
  for (std::size_t i = 0; i < deadlines.items.size(); ++i) {
    if (deadlines.items[i].text != "-1")
      value.items[2 * i + 1].text += " until " + deadlines.items[i].text;
  }
  return render_pairs(value);
}

void add_keys(Requester& server, const std::string& db, std::span<const std::string> keys,
              Contents& contents) {
  for (const std::string& key : keys) server.send({"TYPE", key});
  Words types;
  while (types.size() < keys.size()) types.push_back(server.read());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    server.send(reader_of(types[i], keys[i]));
    server.send({"PEXPIRETIME", keys[i]});
  }
  std::vector<Reply> replies;
  while (replies.size() < 2 * keys.size()) replies.push_back(server.read_reply());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    // Redis and Valkey list a hash whose fields have all expired until they reclaim it.
    if (types[i] == "none" || (types[i] == "hash" && replies[2 * i].items.empty())) continue;
    contents["db" + db + " " + keys[i]] = types[i] + " until " + replies[2 * i + 1].text + " " +
                                          render_value(server, types[i], keys[i], replies[2 * i]);
  }
}

}  // namespace

std::string Workload::fill_in(const std::string& word) {
  const auto number = [&](unsigned limit) { return std::to_string(below(limit)); };
  if (word == "@any") return std::string(1, "snlhezxt"[below(8)]) + ":" + number(shape_.keys);
  if (word.starts_with('@')) return word.substr(1) + ":" + number(shape_.keys);
  if (word == "%v") {
    const unsigned size = below(50) == 0 ? below(9000) : below(40);
    return number(1000) + std::string(size, static_cast<char>('a' + below(26)));
  }
  if (word == "%m") return "m" + number(30);
  if (word == "%g") return "g" + number(2);
  if (word == "%c") return "c" + number(3);
  if (word == "%db") return std::to_string(below(3) * 7);
  if (word == "%long") return std::to_string(10'000 + below(10'000));
  if (word == "%short") return std::to_string(1 + below(40));
  if (word == "%lib") {
    return "#!lua name=pushes\nredis.register_function('push', function(keys, args) return "
           "redis.call('RPUSH', keys[1], args[1] .. " +
           number(9) + ") end)";
  }
  return word.ends_with("%n") ? word.substr(0, word.size() - 2) + number(100) : word;
}

Words Workload::command() {
  std::span<const std::string_view> choices = kWrites;
  const unsigned draw = below(100);
  if (draw < 4 && shape_.short_lives) choices = kShortLives;
  if (draw >= 4 && draw < 12 && shape_.field_ttls) choices = kFieldWrites;
  if (draw >= 12 && draw < 14 && shape_.field_ttls && shape_.short_lives)
    choices = kShortFieldLives;
  if (draw >= 14 && draw < 17 && shape_.only_for_dewar) choices = kOnlyForDewar;
  if (shape_.flushes && below(5000) == 0) return {"FLUSHDB"};
  Words words = split_words(choices[below(choices.size())]);
  if (words[0] == "HINCRBYFLOAT" && words[1] == "@t" && !shape_.field_floats) return command();
  for (std::string& word : words) word = fill_in(word);
  return words;
}

std::vector<Words> Workload::next() {
  if (below(10) != 0) return {command()};
  Words blocking = split_words(kBlocking[below(std::size(kBlocking))]);
  for (std::string& word : blocking) word = fill_in(word);
  return {{"MULTI"}, command(), command(), blocking, {"EXEC"}};
}

void Workload::run(Requester& server, unsigned count) {
  unsigned unread = 0;
  for (unsigned done = 1; done <= count; ++done) {
    for (const Words& words : next()) {
      server.send(words);
      ++unread;
    }
    for (; unread != 0 && (done % 50 == 0 || done == count); --unread) server.read_reply();
  }
}

Contents contents_of(Requester& server) {
  constexpr std::size_t kKeysAtOnce = 200;
  Contents contents;
  for (int db = 15; db >= 0; --db) {
    server({"SELECT", std::to_string(db)});
    const Reply listed = server.call("KEYS *");
    if (listed.type == '-') throw std::runtime_error(listed.text);
    const Words keys = listed.texts();
    for (std::size_t i = 0; i < keys.size(); i += kKeysAtOnce) {
      add_keys(server, std::to_string(db),
               std::span(keys).subspan(i, std::min(kKeysAtOnce, keys.size() - i)), contents);
    }
  }
  for (const Reply& library : server.call("FUNCTION LIST WITHCODE").items)
    contents["library " + field_of(library, "library_name").text] =
        field_of(library, "library_code").text;
  return contents;
}

std::string differences(const Contents& expected, const Contents& actual) {
  constexpr std::size_t kMostBytes = 2000;
  std::string text;
  for (const auto& [key, value] : expected) {
    const auto found = actual.find(key);
    if (found != actual.end() && found->second == value) continue;
    if (text.size() > kMostBytes) return text;
    if (found == actual.end()) {
      text += key + " is missing: " + value.substr(0, 100) + "\n";
      continue;
    }
    const std::size_t same = std::ranges::mismatch(value, found->second).in1 - value.begin();
    const std::size_t from = same - std::min<std::size_t>(same, 60);
    text += key + " should have\n  " + value.substr(from, 150) + "\nbut has\n  " +
            found->second.substr(from, 150) + "\n";
  }
  for (const auto& [key, value] : actual) {
    if (!expected.contains(key) && text.size() <= kMostBytes)
      text += key + " is extra: " + value.substr(0, 100) + "\n";
  }
  return text;
}

}  // namespace dewar::test
