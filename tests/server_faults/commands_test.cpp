// A command happens whole or not at all, whichever of its allocations fails.
#include <set>

#include "server/commands/families.h"
#include "tests/server_faults/sweep.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

using Scenarios = std::vector<Scenario>;

Scenarios one_each(std::initializer_list<std::string> lines) {
  Scenarios scenarios;
  for (const std::string& line : lines) scenarios.push_back({{line}});
  return scenarios;
}

// It is too long for a short string, and for a compact collection.
const std::string kLong(300, 'x');

Scenarios string_scenarios() {
  return one_each({"SET string new",
                   "SET fresh v EX 100",
                   "SET ttl v KEEPTTL GET",
                   "SET hash v",
                   "SET expired v NX",
                   "SET fresh " + std::string(20'000, 'n'),
                   "SETNX fresh v",
                   "SETEX string 100 v",
                   "PSETEX fresh 100 v",
                   "GETSET big-string v",
                   "GETDEL string",
                   "GETEX ttl PERSIST",
                   "MSET string a fresh b list c",
                   "MSETNX fresh a other b",
                   "MSETEX 2 string a fresh b EX 100",
                   "SET big-string v IFDNE 0123456789abcdef",
                   "DELEX big-string IFNE v",
                   "DELIFEQ number 10",
                   "APPEND big-string tail",
                   "SETRANGE string 700 far",
                   "INCR number",
                   "DECR fresh",
                   "INCRBY number 5",
                   "DECRBY number 5",
                   "INCRBYFLOAT number 0.5",
                   "SETBIT string 7000 1",
                   "BITOP XOR fresh string big-string",
                   "BITFIELD string INCRBY u8 0 1 SET u8 800 2",
                   "PFADD hll c d",
                   "PFMERGE hll other-hll",
                   "PFCOUNT hll",
                   "GET string",
                   "GET fresh",
                   "GET expired",
                   "MGET string big-string",
                   "LCS string number IDX"});
}

Scenarios key_scenarios() {
  return one_each({"DEL string hash big-string",
                   "UNLINK big-list",
                   "RENAME big-set string",
                   "RENAMENX string fresh",
                   "MOVE zset 1",
                   "COPY big-hash list REPLACE",
                   "EXPIRE hash 100",
                   "PEXPIRE string 0",
                   "EXPIREAT list 1900000000",
                   "PEXPIREAT ttl 1900000000001",
                   "PERSIST ttl",
                   "SORT list DESC STORE fresh",
                   "SORT set BY nosort GET # ALPHA STORE list",
                   "SWAPDB 0 1",
                   "FLUSHDB",
                   "FLUSHALL",
                   "DUMP big-list",
                   "KEYS z*",
                   "SCAN 0 MATCH number COUNT 1000",
                   "DBSIZE"});
}

Scenarios hash_and_list_scenarios() {
  return one_each({"HSET hash a 5 c " + kLong,
                   "HMSET fresh a 1",
                   "HSETNX big-hash c 3",
                   "HDEL hash a b",
                   "HINCRBY big-hash a 2",
                   "HINCRBYFLOAT hash b 0.5",
                   "HGETALL hash",
                   "LPUSH list a " + kLong,
                   "RPUSH fresh a",
                   "LPUSHX big-list a",
                   "RPUSHX list a",
                   "LPOP list 3",
                   "RPOP big-list 2",
                   "LSET list 1 " + kLong,
                   "LREM list 0 1",
                   "LINSERT big-list AFTER a b",
                   "LTRIM big-list 1 1",
                   "RPOPLPUSH list fresh",
                   "LMOVE big-list list RIGHT LEFT",
                   "LMPOP 2 fresh list LEFT COUNT 2",
                   "BLPOP fresh list 0",
                   "BRPOP big-list 0",
                   "BRPOPLPUSH list list 0",
                   "BLMOVE list big-list LEFT LEFT 0",
                   "BLMPOP 0 1 list RIGHT"});
}

Scenarios field_ttl_scenarios() {
  Scenarios scenarios = one_each({"HEXPIRE hash 100 FIELDS 1 a", "HPEXPIRE hash 0 FIELDS 2 a b",
                                  "HEXPIREAT big-hash 1900000000 NX FIELDS 2 a b",
                                  "HSETEX fresh EX 100 FIELDS 2 a 1 b " + std::string(5000, 'n'),
                                  "HGETEX hash PX 9 FIELDS 1 b", "HGETDEL hash FIELDS 1 a"});
  for (const char* line : {"HPEXPIREAT hash 1900000000000 FIELDS 2 a c", "HPERSIST hash FIELDS 1 c",
                           "RENAME hash fresh", "COPY hash fresh", "DUMP hash"}) {
    scenarios.push_back({{line}, {"HSETEX hash EX 100 FIELDS 1 c " + std::string(5000, 'n')}});
  }
  return scenarios;
}

Scenarios set_scenarios() {
  Scenarios scenarios = one_each({"SADD set d " + kLong,
                                  "SREM big-set a b",
                                  "SMOVE set big-set c",
                                  "SINTERSTORE fresh set other-set",
                                  "SUNIONSTORE set set big-set",
                                  "SDIFFSTORE string set other-set",
                                  "ZADD zset 9 a 4 " + kLong,
                                  "ZINCRBY fresh 1 a",
                                  "ZREM zset a b c",
                                  "ZPOPMIN zset",
                                  "ZPOPMAX zset 2",
                                  "ZMPOP 1 zset MIN",
                                  "BZPOPMIN zset 0",
                                  "BZPOPMAX zset 0",
                                  "BZMPOP 0 1 zset MAX COUNT 3",
                                  "ZREMRANGEBYRANK zset 0 1",
                                  "ZREMRANGEBYSCORE zset 2 3",
                                  "ZREMRANGEBYLEX zset - [b",
                                  "ZRANGESTORE fresh zset 0 1",
                                  "ZUNIONSTORE zset 2 zset other-zset",
                                  "ZINTERSTORE fresh 2 zset set",
                                  "ZDIFFSTORE hash 2 zset other-zset",
                                  "ZRANGE zset 0 -1 WITHSCORES"});
  // With one member left, nothing is left to chance.
  scenarios.push_back({{"SPOP set"}, {"SREM set a b"}});
  for (const char* line :
       {"GEOADD zset 3 3 a 4 4 d", "GEOSEARCHSTORE zset zset FROMMEMBER a BYRADIUS 500 km",
        "GEORADIUS zset 1 1 500 km STORE fresh",
        "GEORADIUSBYMEMBER zset a 500 km STOREDIST hash"}) {
    scenarios.push_back({{line}, {"GEOADD zset 1 1 a 2 2 b"}});
  }
  return scenarios;
}

Scenarios stream_scenarios() {
  const std::string spilled(5000, 's');
  const Words setup{"XADD s 1 a b", "XADD s 2 a " + spilled, "XADD s 3 a b", "XGROUP CREATE s g 0",
                    "XREADGROUP GROUP g alice COUNT 2 STREAMS s >"};
  Scenarios scenarios = one_each(
      {"XADD fresh 1 a b", "XGROUP CREATE fresh g 0 MKSTREAM", "XADD s MAXLEN 1 4 a " + spilled,
       "XTRIM s MINID 9 DELREF", "XDEL s 2", "XDELEX s ACKED IDS 2 1 3", "XACKDEL s g IDS 1 1",
       "XSETID s 9", "XREAD STREAMS s 0", "XREADGROUP GROUP g bob STREAMS s s > 0", "XACK s g 1 2",
       "XCLAIM s g bob 0 2", "XAUTOCLAIM s g bob 0 -", "XGROUP SETID s g $", "XGROUP DESTROY s g",
       "XGROUP CREATECONSUMER s g bob", "XGROUP DELCONSUMER s g alice", "DUMP s"});
  for (Scenario& scenario : scenarios) scenario.prelude = setup;
  return scenarios;
}

Scenarios transaction_scenarios() {
  return {
      {{"MULTI", "SADD big-set " + kLong + "y", "SREM big-set a", "INCR number", "DEL hash",
        "PUBLISH channel message", "SELECT 1", "RPUSH fresh a", "EXEC"}},
      {{"WATCH string a-key-with-a-name-that-is-long", "MULTI", "SET string new", "EXEC"}},
      {{"MULTI", "FLUSHDB", "HSET hash z 1", "DBSIZE", "EXEC"}},
  };
}

std::string library(const std::string& name, const std::string& result) {
  return "#!lua name=" + name + "\nredis.register_function('which', function() return '" + result +
         "' end) redis.register_function('write', function(keys) redis.call('incr', keys[1]) " +
         "return redis.call('sadd', keys[2], 'z') end)";
}

std::string quoted(const std::string& text) { return '"' + text + '"'; }

Scenarios script_scenarios() {
  const std::string load = "FUNCTION LOAD " + quoted(library("lib", "old"));
  const std::string which = "FCALL which 0";
  const std::string sha = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";  // of "return 1"
  return {
      // A script cannot catch the failure and carry on with half of its work done.
      {{"EVAL \"redis.call('incr', 'number') pcall(redis.pcall, 'hset', 'hash', ARGV[1], 1) "
        "pcall(cmsgpack.pack, ARGV) coroutine.resume(coroutine.create(function() struct.pack('s', "
        "ARGV[1]) end)) "
        "return {redis.pcall('nothing').err, redis.call('lpop', 'list')}\" 0 " +
        kLong}},
      {{"MULTI", "INCR number", "EVALSHA " + sha + " 1 key argument", "EXEC"},
       {"SCRIPT LOAD 'return 1'", "EVAL 'cjson.encode_number_precision(2)' 0"}},
      {{"SCRIPT LOAD 'return 1'"}, {}, "SCRIPT EXISTS " + sha},
      {{"SCRIPT FLUSH"}, {"SCRIPT LOAD 'return 1'"}, "SCRIPT EXISTS " + sha},
      {{"FCALL write 2 number set"}, {load}, which},
      {{"FUNCTION LOAD REPLACE " + quoted(library("lib", "new"))}, {load}, which},
      {{"FUNCTION DELETE lib"}, {load}, which},
      {{"FUNCTION FLUSH"}, {load}, which},
  };
}

Scenarios connection_scenarios() {
  const std::string name = "a-name-that-needs-memory";
  return {
      {{"SUBSCRIBE old " + name + " " + kLong + " " + kLong + "y"}, {"SUBSCRIBE old"}},
      {{"PSUBSCRIBE a* " + name}},
      {{"UNSUBSCRIBE"}, {"SUBSCRIBE " + kLong + " " + kLong + "y " + name}},
      {{"PUBLISH " + name + " " + kLong}},
      {{"CLIENT TRACKING on BCAST PREFIX b PREFIX " + kLong},
       {"CLIENT TRACKING on BCAST PREFIX a"}},
      {{"CLIENT TRACKING on OPTIN"}},
      {{"CLIENT SETNAME " + name}},
      {{"HELLO 2 SETNAME " + name}},
      {{"RESET"}, {"CLIENT SETNAME me", "CLIENT TRACKING on", "SUBSCRIBE a"}},
      {{"MONITOR"}},
      {{"BLPOP fresh " + name + " fresh 0"}},
      {{"WAIT 1 0"}},
      {{"CONFIG SET timeout 77 maxmemory-policy noeviction"}, {}, "CONFIG GET timeout"},
      {{"CONFIG SET requirepass " + name}, {}, "ACL LIST"},
      {{"ACL SETUSER " + name + " on >" + name + " ~a* +@read (+set %W~b*)"}, {}, "ACL LIST"},
      {{"ACL DELUSER a " + name}, {"ACL SETUSER a", "ACL SETUSER " + name}, "ACL USERS"},
      {{"AUTH a " + name}, {"ACL SETUSER a on ~* +@all >" + name}, "ACL WHOAMI"},
      {{"MSET string a fresh b"}, {"ACL SETUSER default -debug"}},
  };
}

// These take a payload, which has bytes that a line cannot spell.
Scenarios restore_scenarios() {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("ZADD zset 1 a 2 " + kLong);
  c("FUNCTION LOAD " + quoted(library("other", "restored")));
  return {{{"RESTORE hash 100 $payload REPLACE"}, {}, {}, c("DUMP zset")},
          {{"FUNCTION RESTORE $payload FLUSH"},
           {"FUNCTION LOAD " + quoted(library("lib", "old"))},
           "FCALL which 0",
           c("FUNCTION DUMP")}};
}

void sweep_all(const Scenarios& scenarios, const server::Settings& settings = {}) {
  for (const Scenario& scenario : scenarios) {
    const std::string fault = sweep(scenario, settings);
    INFO(fault);
    CHECK(fault.empty());
  }
}

TEST_CASE("string commands and their shortcuts are all or nothing") {
  sweep_all(string_scenarios());
}
TEST_CASE("commands on keys and databases are all or nothing") { sweep_all(key_scenarios()); }
TEST_CASE("hash and list commands are all or nothing") { sweep_all(hash_and_list_scenarios()); }
TEST_CASE("commands on fields' TTLs are all or nothing") { sweep_all(field_ttl_scenarios()); }
TEST_CASE("set and sorted set commands are all or nothing") { sweep_all(set_scenarios()); }
TEST_CASE("stream commands are all or nothing") { sweep_all(stream_scenarios()); }
TEST_CASE("transactions are all or nothing") { sweep_all(transaction_scenarios()); }
TEST_CASE("scripts and changes to libraries are all or nothing") { sweep_all(script_scenarios()); }
TEST_CASE("changes to a connection are all or nothing") { sweep_all(connection_scenarios()); }
TEST_CASE("restoring a payload is all or nothing") { sweep_all(restore_scenarios()); }

TEST_CASE("writes that are committed in groups are all or nothing") {
  server::Settings settings;
  settings.pool_sync = server::PoolSync::Always;
  sweep_all(one_each({"SET string new", "RPOPLPUSH big-list list"}), settings);
  sweep_all({transaction_scenarios().front()}, settings);
}

TEST_CASE("every command that writes has a scenario") {
  const server::CommandTable table(server::command_families());
  std::set<const server::Command*> covered;
  for (const auto family :
       {string_scenarios, key_scenarios, hash_and_list_scenarios, field_ttl_scenarios,
        set_scenarios, stream_scenarios, script_scenarios, restore_scenarios}) {
    for (const Scenario& scenario : family()) {
      covered.insert(table.resolve(PreparedRequest(scenario.requests.back()).args()));
    }
  }
  std::string missing;
  for (const server::Command& command : table.all()) {
    const bool writes = command.has(server::kWrite) && !command.has(server::kUnsupported);
    if (writes && !covered.contains(&command)) missing.append(command.name).append(" ");
  }
  CHECK(missing == "");
}

}  // namespace
}  // namespace dewar::test
