#include "tests/golden/contents.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>

namespace dewar::test::golden {
namespace {

using Entries = std::vector<Entry>;

// No two lines are alike, so a misplaced part shows, and yet it compresses well.
std::string text(std::size_t size) {
  std::string lines;
  for (int line = 0; lines.size() < size; ++line) lines += fmt::format("{:.>249}\n", line);
  return lines.substr(0, size);
}

std::vector<Words> commands(std::initializer_list<std::string_view> lines) {
  std::vector<Words> split;
  for (const std::string_view line : lines) split.push_back(split_words(line));
  return split;
}

Entry plain(const std::string& key, const std::string& value) {
  return {key, {{"SET", key, value}}, "string", {value}};
}

Entry with_deadline(Entry entry, long long deadline) {
  entry.writes.push_back({"PEXPIREAT", entry.key, std::to_string(deadline)});
  entry.deadline = deadline;
  return entry;
}

Entry in_db(int db, Entry entry) {
  entry.db = db;
  return entry;
}

Entries plain_strings() {
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  return {
      plain("", "the empty key"),
      plain("empty", ""),
      plain(every_byte, every_byte),
      plain(text(61'440), "the longest key"),
      plain("spilled", text(5000)),
      plain("several chunks", text(700'001)),
      {"counter", commands({"SET counter 40", "INCRBY counter 2"}), "string", {"42"}},
      {"replaced", commands({"RPUSH replaced old", "SET replaced new"}), "string", {"new"}},
      {"renamed", commands({"SET before value", "RENAME before renamed"}), "string", {"value"}},
  };
}

Entries edited_strings() {
  Entry appended = plain("appended", text(600));
  for (int i = 0; i < 40; ++i) {
    const std::string more = std::to_string(i) + text(3000);
    appended.writes.push_back({"APPEND", "appended", more});
    appended.value[0] += more;
  }
  Entry patched = plain("patched", text(2000));
  patched.writes.push_back({"SETRANGE", "patched", "100", "middle"});
  patched.writes.push_back({"SETBIT", "patched", "24001", "1"});
  patched.value[0].replace(100, 6, "middle").append(1000, '\0').append("\x40");
  return {appended, patched};
}

Entries small_collections() {
  return {
      {"hash",
       commands({"HSET hash a 1 b 2 c 3", "HSET hash d 4", "HINCRBY hash a 10", "HDEL hash b"}),
       "hash",
       {"a", "11", "c", "3", "d", "4"}},
      {"set", commands({"SADD set a b c", "SADD set d", "SREM set b"}), "set", {"a", "c", "d"}},
      {"integers", commands({"SADD integers 3 -1 2", "SREM integers 2"}), "set", {"-1", "3"}},
      {"list",
       commands({"RPUSH list a b c d", "RPUSH list e", "LPUSH list first", "LSET list 2 B",
                 "LINSERT list BEFORE d between", "LREM list 1 c", "RPOP list"}),
       "list",
       {"first", "a", "B", "between", "d"}},
      {"zset",
       commands({"ZADD zset 1 a 2 b 3 c 4 d -inf low", "ZADD zset inf high", "ZINCRBY zset 2.5 c",
                 "ZREM zset d", "ZREMRANGEBYRANK zset 1 1"}),
       "zset",
       {"low", "-inf", "b", "2", "c", "5.5", "high", "inf"}},
  };
}

// Each has a base that is larger than a chunk, and then loses its first element and gains a last.
Entries large_collections() {
  constexpr int kCount = 600;
  const auto member = [](int i) { return fmt::format("{:04}{:.<120}", i, ""); };
  const auto large = [&](const std::string& type, const std::string& add, Words remove,
                         const auto& operands, const auto& shown) {
    Entry entry{"large " + type, {}, type, {}};
    entry.writes = {{add, entry.key}, std::move(remove), {add, entry.key}};
    for (int i = 0; i <= kCount; ++i) {
      for (const std::string& word : operands(i)) entry.writes[i < kCount ? 0 : 2].push_back(word);
      if (i == 0) continue;
      for (const std::string& word : shown(i)) entry.value.push_back(word);
    }
    return entry;
  };
  const auto alone = [&](int i) { return Words{member(i)}; };
  const auto member_first = [&](int i) { return Words{member(i), std::to_string(i)}; };
  const auto score_first = [&](int i) { return Words{std::to_string(i), member(i)}; };
  // A small list is rewritten too soon to keep these two changes.
  Entry list = large("list", "RPUSH", {"LPOP", "large list"}, alone, alone);
  list.writes.push_back({"LSET", list.key, "0", "set"});
  list.writes.push_back({"LINSERT", list.key, "AFTER", "set", "inserted"});
  list.value[0] = "set";
  list.value.insert(list.value.begin() + 1, "inserted");
  return {
      large("hash", "HSET", {"HDEL", "large hash", member(0)}, member_first, member_first),
      large("set", "SADD", {"SREM", "large set", member(0)}, alone, alone),
      list,
      large("zset", "ZADD", {"ZPOPMIN", "large zset"}, score_first, member_first),
  };
}

Entries deadlines() {
  constexpr long long kYear3000 = 32'503'680'000'000;
  Entry persisted = with_deadline(plain("persisted", "value"), kYear3000);
  persisted.writes.push_back({"PERSIST", "persisted"});
  persisted.deadline = -1;
  return {
      with_deadline(plain("deadline", "value"), kYear3000),
      with_deadline(plain("far deadline", "value"), (1LL << 60) + 1),
      with_deadline({"queue", commands({"RPUSH queue a", "RPUSH queue b"}), "list", {"a", "b"}},
                    kYear3000 + 1),
      persisted,
  };
}

Entries other_databases() {
  return {
      in_db(1, plain("counter", "in database 1")),
      in_db(15, {"hash", commands({"HSET hash in 15"}), "hash", {"in", "15"}}),
      in_db(2, {"swapped",
                commands({"SELECT 3", "SET swapped value", "SWAPDB 2 3"}),
                "string",
                {"value"}}),
      in_db(4, {"after",
                commands({"SET flushed value", "FLUSHDB", "SET after value"}),
                "string",
                {"value"}}),
  };
}

void must(Requester& c, const Words& command) {
  const Reply reply = c.call(command);
  if (reply.type == '-') throw std::runtime_error(command[0] + ": " + reply.text);
}

}  // namespace

Entries entries() {
  Entries all;
  for (const Entries& part : {plain_strings(), edited_strings(), small_collections(),
                              large_collections(), deadlines(), other_databases()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Entries entries_with_parts() {
  const std::string a = "a" + text(9000);
  const std::string b = "b" + text(5000);
  Entries all = entries();
  all.insert(
      all.end(),
      {{"spilled hash",
        {{"HSET", "spilled hash", a, b, "gone", a, "short", a}, {"HDEL", "spilled hash", "gone"}},
        "hash",
        {a, b, "short", a}},
       {"spilled set", {{"SADD", "spilled set", b, a}}, "set", {a, b}},
       {"spilled list",
        {{"RPUSH", "spilled list", "short", b}, {"LPUSH", "spilled list", a}},
        "list",
        {a, "short", b}},
       with_deadline({"spilled zset",
                      {{"ZADD", "before", "1", b, "1", a}, {"RENAME", "before", "spilled zset"}},
                      "zset",
                      {a, "1", b, "1"}},
                     1LL << 50)});
  return all;
}

void write_contents(Requester& c, const Entries& contents, long long soon) {
  for (const Entry& entry : contents) {
    must(c, {"SELECT", std::to_string(entry.db)});
    for (const Words& command : entry.writes) must(c, command);
  }
  must(c, {"FUNCTION", "LOAD", kLibrary});
  for (const Words& command :
       commands({"SELECT 0", "SET deleted value", "DEL deleted", "SADD emptied a", "SREM emptied a",
                 "SELECT 5", "SET flushed value", "FLUSHDB", "SELECT 0"})) {
    must(c, command);
  }
  must(c, {"SET", "expired", "value", "PXAT", std::to_string(soon)});
}

Words read_value(Requester& c, const std::string& type, const std::string& key) {
  if (type == "string") return {c.call({"GET", key}).text};
  if (type == "list") return c.call({"LRANGE", key, "0", "-1"}).texts();
  if (type == "set") return c.call({"SMEMBERS", key}).sorted_texts();
  if (type == "zset") return c.call({"ZRANGE", key, "0", "-1", "WITHSCORES"}).texts();
  const Words pairs = c.call({"HGETALL", key}).texts();
  std::map<std::string, std::string> fields;
  for (std::size_t i = 0; i + 1 < pairs.size(); i += 2) fields[pairs[i]] = pairs[i + 1];
  Words sorted;
  for (const auto& [field, value] : fields) sorted.insert(sorted.end(), {field, value});
  return sorted;
}

}  // namespace dewar::test::golden
