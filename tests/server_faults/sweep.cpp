#include "tests/server_faults/sweep.h"

#include <fmt/ranges.h>

#include <set>

#include "server/lua/status.h"

namespace dewar::test {
namespace {

using Mode = AllocationFaults::Mode;

constexpr std::uint64_t kNoFault = INT64_MAX;

// A run takes twenty times as long under a sanitizer. There each mode and each kind of start tries
// every eighth allocation, and each begins at a different one.
#ifdef DEWAR_SANITIZED
constexpr std::uint64_t kStep = 8;
#else
constexpr std::uint64_t kStep = 1;
#endif

// A cold run starts on a pool that has just been opened, with nobody looking on. A warm one has its
// collections in DRAM, and has a client of every kind that must be told of changes.
enum class Start : bool { Cold, Warm };

void fill(EmbeddedServer& server) {
  const std::string wide(300, 'w');
  server.advance_clock(-2);  // so that each run ends at the same time
  EmbeddedClient c(server);
  for (const char* line :
       {"FLUSHALL", "SET string hello", "SET number 10", "SET ttl v PXAT 1900000000000",
        "SET expired v PX 1", "HSET hash a 1 b 2", "RPUSH list 3 1 2", "SADD set a b c",
        "SADD other-set b c d", "ZADD zset 1 a 2 b 3 c", "ZADD other-zset 5 b 6 d", "PFADD hll a b",
        "PFADD other-hll c"}) {
    c(line);
  }
  c({"SET", "big-string", std::string(20'000, 's')});
  c({"HSET", "big-hash", "a", "1", "b", wide});
  c({"RPUSH", "big-list", "a", std::string(9'000, 'l'), wide});
  c({"SADD", "big-set", "a", "b", wide});
  c("SELECT 1");
  c("SET elsewhere v");
  server.advance_clock(2);
}

std::string describe_value(EmbeddedClient& c, const std::string& key) {
  const std::string type = c({"TYPE", key});
  if (type == "string") return c({"GET", key});
  if (type == "list") return c({"LRANGE", key, "0", "-1"});
  if (type == "zset") return c({"ZRANGE", key, "0", "-1", "WITHSCORES"});
  if (type == "stream") return c({"XINFO", "STREAM", key, "FULL", "COUNT", "0"});
  if (type == "set") return fmt::format("{}", c.call({"SMEMBERS", key}).sorted_texts());
  const Words fields = c.call({"HKEYS", key}).sorted_texts();
  Words request{"HMGET", key};
  request.insert(request.end(), fields.begin(), fields.end());
  Words deadlines{"HPEXPIRETIME", key, "FIELDS", std::to_string(fields.size())};
  deadlines.insert(deadlines.end(), fields.begin(), fields.end());
  return fmt::format("{} {} {}", fields, c(request), c(deadlines));
}

// It reads through the other worker, and KEYS takes the whole store. So it would hang if the
// failed request had left a lock or a gate held.
std::string describe_data(EmbeddedServer& server, const Scenario& scenario, bool durable_only) {
  EmbeddedClient c(server, 1);
  std::string text;
  for (const char* db : {"0", "1"}) {
    c({"SELECT", db});
    for (const std::string& key : c.call("KEYS *").sorted_texts()) {
      const std::string value = describe_value(c, key);
      text += fmt::format("{} {} {} {:.60} {:x}\n", db, key, c({"PEXPIRETIME", key}), value,
                          std::hash<std::string>{}(value));
    }
  }
  const bool probe_is_durable = scenario.probe.starts_with("FCALL");
  if (!scenario.probe.empty() && (probe_is_durable || !durable_only)) text += c(scenario.probe);
  return text;
}

std::string describe_client(EmbeddedServer& server, EmbeddedClient& c) {
  const server::Client& client = c.state();
  const server::SharedState& shared = server.shared();
  return fmt::format(
      "modes {:x}, db {}, name {}, blocked {} on {}, topics {} of {} {} {}, prefixes {} of {}",
      client.modes(), client.db.get(), client.labels().name, c.blocked(), shared.waiters.keys(),
      client.topics, shared.pubsub.topic_count(server::Subscription::Channel),
      shared.pubsub.topic_count(server::Subscription::Pattern),
      shared.pubsub.topic_count(server::Subscription::Shard), client.prefixes,
      shared.tracking.prefixes());
}

// What a client was told. It is nothing if the client was closed instead, which is always allowed.
using Told = std::optional<std::set<std::string>>;

class Onlookers {
 public:
  explicit Onlookers(EmbeddedServer& server)
      : subscriber_(server, 1),
        reader_(server, 1),
        broadcast_(server, 1),
        watcher_(server, 1),
        monitor_(server, 1) {
    constexpr std::string_view kKeys = " string number ttl hash list set zset hll fresh";
    watcher_("CONFIG SET notify-keyspace-events KEAnm slowlog-log-slower-than 0");
    watcher_("WATCH" + std::string(kKeys));
    reader_("HELLO 3");
    reader_("CLIENT TRACKING on");
    reader_("EXISTS" + std::string(kKeys));
    broadcast_("HELLO 3");
    broadcast_("CLIENT TRACKING on BCAST");
    subscriber_("PSUBSCRIBE *");
    monitor_("MONITOR");
    static_cast<void>(told());
  }

  std::array<Told, 4> told() {
    return {messages(), invalidated(reader_), invalidated(broadcast_),
            watcher_.state().dirty ? std::set<std::string>{"dirty"} : std::set<std::string>{}};
  }

 private:
  Told messages() {
    std::set<std::string> numbered;
    for (const std::string& message : subscriber_.take_rendered()) {
      numbered.insert(fmt::format("{} {}", numbered.size(), message));
    }
    return subscriber_.closed() ? Told() : numbered;
  }

  // Keys may come in one message or in several.
  static Told invalidated(EmbeddedClient& c) {
    std::set<std::string> keys;
    for (const Reply& push : c.take_replies()) {
      if (push.items.at(1).type == '_') keys.insert("everything");
      for (const std::string& key : push.items.at(1).texts()) keys.insert(key);
    }
    return c.closed() ? Told() : keys;
  }

  EmbeddedClient subscriber_;
  EmbeddedClient reader_;
  EmbeddedClient broadcast_;
  EmbeddedClient watcher_;
  EmbeddedClient monitor_;
};

struct Outcome {
  bool fault_fired = false;
  bool closed = false;
  std::string last_reply;
  std::string client;
  std::array<Told, 4> told;
  std::string data;
  std::string data_after_reopening;
  std::string complaint;  // about something that is wrong whether the request happened or not
};

class Sweep {
 public:
  Sweep(const Scenario& scenario, const server::Settings& settings, Start start)
      : scenario_(scenario), start_(start), server_(settings) {
    for (const std::string& line : scenario.requests) {
      requests_.emplace_back(line, scenario.payload);
      uses_lua_ =
          uses_lua_ || server_.server().commands().resolve(requests_.back().args())->group ==
                           server::Group::Scripting;
    }
  }

  std::string run_all() {
    before_ = run(0, kNoFault, Mode::Once);
    after_ = run(requests_.size(), kNoFault, Mode::Once);
    if (after_.last_reply.starts_with('-')) return "it fails anyway: " + after_.last_reply;
    for (const Mode mode : kFaultModes) {
      const std::uint64_t first = (mode == Mode::Once ? 0 : 4) + (start_ == Start::Cold ? 0 : 3);
      for (std::uint64_t successes = first % kStep;; successes += kStep) {
        const Outcome outcome = run(requests_.size(), successes, mode);
        if (const std::string fault = judge(outcome); !fault.empty()) {
          return fmt::format("{} start, allocation {} failing {}, reply '{:.200}': {}",
                             start_ == Start::Cold ? "cold" : "warm", successes + 1,
                             mode == Mode::Once ? "once" : "from then on", outcome.last_reply,
                             fault);
        }
        if (!outcome.fault_fired && successes == 0) return "no allocation failed";
        if (!outcome.fault_fired) break;
      }
    }
    return {};
  }

 private:
  void prepare_pool() {
    if (uses_lua_) EmbeddedClient{server_}("FUNCTION FLUSH");
    fill(server_);
    if (start_ == Start::Warm) {
      EmbeddedClient{server_}("GET expired");
      return;
    }
    server_.reopen();
    if (uses_lua_) server::load_functions(server_.server());
  }

  Outcome run(std::size_t request_count, std::uint64_t successes, Mode mode) {
    prepare_pool();
    Outcome outcome;
    {
      EmbeddedClient c(server_);
      for (const std::string& line : scenario_.prelude) c(line);
      static_cast<void>(c.take_replies());
      std::optional<Onlookers> onlookers;
      if (start_ == Start::Warm) onlookers.emplace(server_);
      {
        const AllocationFaults faults(successes, mode);
        for (std::size_t i = 0; i < request_count; ++i) c.run(requests_[i].args());
        outcome.fault_fired = AllocationFaults::stop();
      }
      const Words replies = c.take_rendered();
      outcome.closed = c.closed();
      outcome.last_reply = replies.empty() ? "" : replies.back();
      if (onlookers) outcome.told = onlookers->told();
      onlookers.reset();
      outcome.client = describe_client(server_, c);
    }
    if (!server_.has_no_client_state()) outcome.complaint = "a client has left state behind";
    outcome.data = describe_data(server_, scenario_, false) + write_next();
    server_.reopen();
    outcome.data_after_reopening = describe_data(server_, scenario_, true);
    return outcome;
  }

  // The next command on the same worker must not inherit anything from the one that failed.
  std::string write_next() {
    EmbeddedClient c(server_);
    std::string replies = c("SADD next one");
    replies += c("SMEMBERS next");
    if (uses_lua_) replies += c("EVAL \"return cjson.encode({1.23456, ARGV[1]})\" 0 next");
    return replies;
  }

  [[nodiscard]] std::string judge(const Outcome& outcome) const {
    if (!outcome.complaint.empty()) return outcome.complaint;
    if (outcome.closed) {
      const std::string if_done = difference(outcome, after_);
      return if_done.empty() ? if_done : difference(outcome, before_);
    }
    const std::string& reply = outcome.last_reply;
    const bool failed_watch = reply == "nil" && scenario_.requests.front().starts_with("WATCH");
    if (reply == kAllocationError || reply.starts_with("-EXECABORT") || failed_watch) {
      return outcome.fault_fired ? difference(outcome, before_) : "it failed for no reason";
    }
    return reply == after_.last_reply ? difference(outcome, after_) : "not " + after_.last_reply;
  }

  static std::string difference(const Outcome& got, const Outcome& model) {
    if (got.data != model.data)
      return fmt::format("the data is\n{}\nnot\n{}", got.data, model.data);
    if (got.data_after_reopening != model.data_after_reopening) {
      return fmt::format("after reopening, the data is\n{}\nnot\n{}", got.data_after_reopening,
                         model.data_after_reopening);
    }
    if (!got.closed && got.client != model.client) {
      return fmt::format("the client has\n{}\nnot\n{}", got.client, model.client);
    }
    for (std::size_t i = 0; i < got.told.size(); ++i) {
      const Told& told = got.told[i];
      const std::set<std::string> expected = model.told[i].value_or(std::set<std::string>());
      if (told && *told != expected) {
        return fmt::format("onlooker {} was told {}, not {}", i, *told, expected);
      }
    }
    return {};
  }

  const Scenario& scenario_;
  const Start start_;
  EmbeddedServer server_;
  std::vector<PreparedRequest> requests_;
  bool uses_lua_ = false;
  Outcome before_;
  Outcome after_;
};

}  // namespace

std::string sweep(const Scenario& scenario, const server::Settings& settings) {
  for (const Start start : {Start::Cold, Start::Warm}) {
    const std::string fault = Sweep(scenario, settings, start).run_all();
    if (!fault.empty()) return fmt::format("{}\n{}", scenario.requests, fault);
  }
  return {};
}

}  // namespace dewar::test
