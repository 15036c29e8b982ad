#include <deque>
#include <filesystem>

#include "server/admin/http.h"
#include "server/admin/latency_monitor.h"
#include "server/admin/metrics.h"
#include "server/config/settings.h"
#include "server/stats/stats.h"
#include "tests/server/support/tools.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

std::string http_exchange(const ReservedPort& port, const std::string& request) {
  RawConnection http(port.number());
  http.send_bytes(request + " HTTP/1.0\r\n\r\n");
  return http.read_until_closed();
}

TEST_CASE("INFO shows the sections that are asked for") {
  const TestServer server;
  RawConnection c(server.port());
  CHECK(c("INFO nonsense").empty());
  CHECK(c("INFO KEYSPACE cluster") == "# Cluster\r\ncluster_enabled:0\r\n\r\n# Keyspace\r\n");
  CHECK_THAT(c("INFO"), StartsWith("# Server\r\nredis_version:7.4.0\r\n") && Has("# Tiers") &&
                            Has("\nloading:0\r") && !Has("# Commandstats"));
  CHECK_THAT(c("INFO default commandstats"),
             Has("# Memory") && Has("# Commandstats") && !Has("# Latencystats"));
  c("HELLO 3");
  CHECK_THAT(c("INFO replication"), StartsWith("=txt:# Replication\r\nrole:master\r\n"));
}

TEST_CASE("INFO counts what happened, until CONFIG RESETSTAT") {
  TestServer server;
  Connection c(server.port());
  for (const char* request :
       {"SET a 1", "SET b 1 EX 1000", "GET a", "GET none", "GET", "LPUSH a x"})
    c(request);
  const std::pair<const char*, const char*> fields[] = {
      {"db0", "keys=2,expires=1,avg_ttl=0,subexpiry=0"},
      {"keyspace_hits", "1"},
      {"keyspace_misses", "1"},
      {"errorstat_WRONGTYPE", "count=1"},
      {"total_error_replies", "2"},
      {"connected_clients", "1"},
      {"pool_start", "fresh"},
      {"pool_survives_kill", "1"},
      {"maxmemory", "33554432"},
  };
  for (const auto& field : fields) CHECK(c.info(field.first) == field.second);
  CHECK_THAT(c.info("cmdstat_get"),
             StartsWith("calls=2,usec=") && EndsWith("rejected_calls=1,failed_calls=0"));
  CHECK_THAT(c.info("latency_percentiles_usec_get"), StartsWith("p50=") && Has(",p99.9="));
  CHECK(eventually([&] { return c.info_number("instantaneous_ops_per_sec") > 0; }));

  CHECK(c("CONFIG RESETSTAT") == "OK");
  CHECK_THAT(c("INFO ALL"), Has("keyspace_hits:0\r") && !Has("cmdstat_get") && !Has("errorstat_") &&
                                Has("db0:keys=2"));
  server.kill_and_restart();
  CHECK_THAT(Connection(server.port())("INFO tiers"),
             Has("pool_start:recovered\r") && Has("pool_recovered_keys:2\r"));
}

TEST_CASE("a percentile is interpolated within its bucket") {
  server::CommandStats stats;
  stats.histogram[0] = 50;
  stats.histogram[4] = 50;  // 8 to 16 microseconds
  CHECK(server::latency_percentile(stats, 25) == 0.5);
  CHECK(server::latency_percentile(stats, 75) == 12);
  CHECK(server::latency_percentile(stats, 100) == 16);
}

TEST_CASE("the latency monitor keeps the worst spike of each recent second") {
  server::LatencyMonitor monitor;
  monitor.add("event", {0, 900});
  for (std::int64_t second = 1; second <= 200; ++second) {
    for (const std::int64_t milliseconds : {5, 7, 6}) monitor.add("event", {second, milliseconds});
  }
  const auto history = monitor.histories().at("event");
  CHECK(history.spikes.size() == server::LatencyMonitor::kMaxSpikes);
  CHECK(history.spikes.back().milliseconds == 7);
  CHECK(history.worst_ever == 900);
}

TEST_CASE("/metrics is valid for Prometheus, whatever errors scripts invent", "[threads]") {
  const ReservedPort port;
  TestServer server({"--metrics-port", port.text()});
  Connection c(server.port());
  for (const char* request :
       {"SET a 1", "GET a", "GET none", "CONFIG GET port", "SELECT 3", "SET a 1"})
    c(request);
  c({"EVAL", "return {err = ARGV[1]}", "0", "A\"}:\\\xff b"});
  const std::string response = http_exchange(port, "GET /metrics?x=1");
  const std::string body = response.substr(response.find("\r\n\r\n") + 4);
  for (const char* line :
       {"dewar_hits_total{tier=\"dram\"} ", "dewar_misses_total 1\n", "dewar_keys{db=\"3\"} 1\n",
        "dewar_pool_corrupt_records_total 0\n", "dewar_errors_total{code=\"ERR\"} 1\n",
        "# TYPE dewar_command_duration_seconds histogram\n",
        "dewar_command_duration_seconds_bucket{command=\"get\",le=\"+Inf\"} 2\n"}) {
    CHECK_THAT(body, Has(line));
  }
  CHECK(server.stop() == 0);
  if (!have_tool("promtool")) return;
  const Outcome verdict = run({"promtool", "check", "metrics"}, {}, body);
  CHECK(verdict.output.empty());
  CHECK(verdict.exit_code == 0);
}

TEST_CASE("/ready says 503 until there is a server, and then 200") {
  const ReservedPort port;
  {
    server::Settings settings;
    settings.metrics_port = port.number();
    const server::MetricsEndpoint recovering(settings);
    CHECK_THAT(http_exchange(port, "GET /ready"), StartsWith("HTTP/1.0 503"));
    CHECK_THAT(http_exchange(port, "GET /live"), StartsWith("HTTP/1.0 200"));
  }
  const TestServer server({"--metrics-port", port.text()});
  CHECK_THAT(http_exchange(port, "GET /ready"),
             StartsWith("HTTP/1.0 200") && EndsWith("\r\nready\n"));
  CHECK_THAT(http_exchange(port, "HEAD /ready"),
             StartsWith("HTTP/1.0 200") && EndsWith("\r\n\r\n"));
  CHECK_THAT(http_exchange(port, "GET /other"), StartsWith("HTTP/1.0 404"));
  CHECK_THAT(http_exchange(port, "DELETE /metrics"), !Has("dewar_"));
}

TEST_CASE("/ready and /live fail while a worker is stuck, and recover with it") {
  const ReservedPort port;
  const TestServer server({"--metrics-port", port.text(), "--stall-threshold", "1", "--threads",
                           "1", "--busy-reply-threshold", "10"});
  const auto answers = [&](const char* request, const char* part) {
    return eventually([&] { return http_exchange(port, request).find(part) != std::string::npos; });
  };
  RawConnection script(server.port());
  script.send("EVAL 'while true do end' 0");
  CHECK(answers("GET /ready", "503"));
  CHECK_THAT(http_exchange(port, "GET /live"), StartsWith("HTTP/1.0 503") && Has("stuck"));
  CHECK_THAT(http_exchange(port, "GET /metrics"), Has("\ndewar_stalled_workers 1\n"));
  CHECK(Connection(server.port())("SCRIPT KILL") == "OK");
  CHECK(answers("GET /ready", "200 OK"));
  CHECK(answers("GET /live", "200 OK"));
}

TEST_CASE("an HTTP connection's descriptor is closed once, however the connection ends") {
  const ReservedPort port;
  const TestServer server({"--metrics-port", port.text()});
  const auto descriptors = [&] {
    using std::filesystem::directory_iterator;
    return std::distance(directory_iterator("/proc/" + std::to_string(server.pid()) + "/fd"),
                         directory_iterator());
  };
  Connection first(server.port());
  CHECK(first("PING") == "PONG");
  const auto before = descriptors();
  for (int i = 0; i < 100; ++i) {
    {
      RawConnection http(port.number());
      http.send_bytes(i % 3 == 0   ? "GET /re"
                      : i % 3 == 1 ? "\x01\r\n\r\n"
                                   : "GET /ready HTTP/1.1\r\n\r\nGET");
      if (i % 2 == 0 && i % 3 != 0) CHECK_THAT(http.read_until_closed(), StartsWith("HTTP/1."));
    }
    // This one is likely to get the same descriptor.
    CHECK(Connection(server.port())("PING") == "PONG");
  }
  CHECK(eventually([&] { return descriptors() == before; }));
}

TEST_CASE("SIGHUP reopens a log that was renamed, and keeps the old one if it cannot") {
  const TempDir logs;
  const std::string path = logs.file("dewar.log");
  TestServer server({"--logfile", path});
  const auto hang_up_until = [&](const std::string& file, const char* text) {
    ::kill(server.pid(), SIGHUP);
    return eventually([&] { return read_file(file).find(text) != std::string::npos; });
  };
  std::filesystem::rename(path, path + ".1");
  std::filesystem::create_directory(path);
  CHECK(hang_up_until(path + ".1", "cannot open logfile"));
  std::filesystem::remove(path);
  CHECK(hang_up_until(path, "Reopened the log"));
  CHECK(server.stop() == 0);
  CHECK_THAT(read_file(path), Has("Stopped cleanly"));
  CHECK_THAT(read_file(path + ".1"), Has("Ready to accept") && !Has("Stopped"));
}

TEST_CASE("idle HTTP connections give way to new ones") {
  const ReservedPort port;
  const TestServer server({"--metrics-port", port.text()});
  std::deque<RawConnection> idle;
  for (int i = 0; i < 200; ++i) idle.emplace_back(port.number());
  CHECK_THAT(http_exchange(port, "GET /ready"), StartsWith("HTTP/1.0 200"));
  idle.back().send_bytes("GET /ready HTTP/1.0\r\n\r\n");
  CHECK_THAT(idle.back().read_until_closed(), StartsWith("HTTP/1.0 200"));
  idle.front().send_bytes("GET /ready HTTP/1.0\r\n\r\n");
  CHECK(idle.front().read_until_closed().empty());
}

TEST_CASE("prometheus-redis-exporter works unchanged") {
  if (!have_tool("prometheus-redis-exporter")) return;
  const TestServer server({"--slowlog-log-slower-than", "0"});
  Connection c(server.port());
  c("SET a 1");
  c("GET a");
  const ReservedPort port;
  Process exporter({"prometheus-redis-exporter", "-redis.addr",
                    "redis://127.0.0.1:" + std::to_string(server.port()), "-web.listen-address",
                    "127.0.0.1:" + port.text()});
  REQUIRE(eventually([&] { return port.accepts_connections() || !exporter.running(); }));
  const std::string metrics = http_exchange(port, "GET /metrics");
  for (const char* line :
       {"\nredis_up 1\n", "\nredis_db_keys{db=\"db0\"} 1\n", "\nredis_keyspace_hits_total 1\n",
        "\nredis_commands_total{cmd=\"get\"} 1\n", "\nredis_memory_used_bytes ",
        "\nredis_slowlog_length ", "\nredis_config_maxclients 10000\n",
        "\nredis_exporter_last_scrape_error{err=\"\"} 0\n"}) {
    CHECK_THAT(metrics, Has(line));
  }
  CHECK_THAT(exporter.output(), !Has("level=error"));
}

}  // namespace
}  // namespace dewar::test
