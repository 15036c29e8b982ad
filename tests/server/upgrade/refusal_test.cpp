#include <fstream>

#include "server/config/values.h"
#include "server/upgrade/handover.h"
#include "storage/pool/layout.h"
#include "tests/server/upgrade/installed_server.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

// Sends SIGUSR2, and returns the line that refuses it.
std::string refusal(InstalledServer& server) {
  std::string line = server.upgrade();
  REQUIRE_THAT(line, StartsWith("Not upgraded"));
  return line;
}

TEST_CASE("a program that cannot take over leaves the old one serving") {
  InstalledServer server({"--maxclients", "99"});
  Connection c(server.port());
  CHECK(c("SET k v") == "OK");
  const std::string run_id = c.info("run_id");

  std::filesystem::remove(server.program());
  CHECK_THAT(refusal(server), Has("No such file"));
  write_file(server.program(), "half a download");
  CHECK_THAT(refusal(server), Has("Permission denied"));
  const std::pair<const char*, const char*> scripts[] = {
      {"exit 0", "no answer"},
      {"kill -SEGV $$", "died of signal 11"},
      {"echo 'error while loading shared libraries' >&2; exit 127", "shared libraries"},
      {R"(sed s/maxclients/maxklients/ >state; exec "$REAL" "$@" <state)",
       "the setting maxklients is in use, and this release lacks it"},
  };
  for (const auto& script : scripts) {
    server.install_script(script.first);
    CHECK_THAT(refusal(server), Has(script.second));
  }
  CHECK(c("GET k") == "v");
  CHECK(c.info("run_id") == run_id);
  CHECK(c.info("upgrades_refused") == "6");

  server.install_script(R"(exec "$REAL" "$@")");
  CHECK_THAT(server.upgrade(), Upgraded());
  CHECK(c("GET k") == "v");
}

TEST_CASE("an upgrade is refused if the pool would not come back") {
  SECTION("it is in memory") {
    InstalledServer server({"--pool-path", ""});
    CHECK_THAT(refusal(server), Has("its keys would be lost"));
  }
  SECTION("its file has been replaced") {
    InstalledServer server;
    std::filesystem::rename(server.pool_path(), server.dir().file("moved"));
    CHECK_THAT(refusal(server), Has("dewar.pool"));
    std::filesystem::copy_file(server.dir().file("moved"), server.pool_path());
    CHECK_THAT(refusal(server), Has("moved or replaced"));
  }
  SECTION("it uses a feature that the new program lacks") {
    using namespace storage;
    InstalledServer server;
    std::fstream pool(server.pool_path(), std::ios::in | std::ios::out | std::ios::binary);
    const Word features = state_word(State::Features, Word{1} << 40);
    pool.seekp(static_cast<std::streamoff>(raw(state_offset(State::Features, 0))));
    pool.write(reinterpret_cast<const char*>(&features), sizeof features).flush();
    CHECK_THAT(refusal(server), Has("newer format"));
    CHECK(Connection(server.port())("SET k v") == "OK");
  }
}

TEST_CASE("an upgrade is refused if the certificates cannot be loaded again") {
  const TlsIdentity own;
  const ReservedPort port;
  InstalledServer server({"--tls-port", port.text(), "--tls-cert-file", own.certificate,
                          "--tls-key-file", own.key, "--tls-auth-clients", "no"});
  write_file(own.key, "");
  CHECK_THAT(refusal(server), Has("tls-key-file"));
}

TEST_CASE("an upgrade is refused while a script is busy, which can still be killed") {
  InstalledServer server({"--busy-reply-threshold", "10"});
  RawConnection script(server.port());
  Connection c(server.port());
  script.send("EVAL 'while true do end' 0");
  REQUIRE(eventually([&] { return c("GET k").starts_with("-BUSY"); }));
  CHECK_THAT(refusal(server), Has("a script is busy"));
  CHECK(c("SCRIPT KILL") == "OK");
  CHECK_THAT(script.read(), Has("killed"));
  CHECK_THAT(server.upgrade(), Upgraded());
}

TEST_CASE("an upgrade gives up on a worker that is stuck, and the others go on") {
  InstalledServer server({"--busy-reply-threshold", "0", "--stall-threshold", "1"});
  RawConnection script(server.port());
  Connection c(server.port());
  CHECK(script("PING") == "PONG");
  script.send("EVAL 'while true do end' 0");
  CHECK_THAT(refusal(server), Has("stall-threshold"));
  CHECK(c("PING") == "PONG");
}

TEST_CASE(
    "the old program comes back, with the connections, if the new one fails after the check") {
  const TempDir run;
  InstalledServer server({"--unixsocket", run.file("socket")});
  Connection c(server.port());
  CHECK(mismatches(c, {{"SELECT 2", "OK"}, {"SET k v", "OK"}}) == "");

  server.install_script(R"(echo >>"$0"; exec "$REAL" "$@")");
  CHECK_THAT(refusal(server), Has("it changed after it was checked"));
  // Another process holds the pool for as long as the new program runs.
  server.install_script(R"(
    [ "$1" = --check-upgrade ] && exec "$REAL" "$@"
    flock dewar.pool sh -c "touch held
      while [ -e /proc/$$ ] && ! grep -qa DEWAR_UPGRADE_FAILURE /proc/$$/environ; do sleep 0.01; done" &
    until [ -e held ]; do sleep 0.01; done
    exec "$REAL" "$@")");
  CHECK_THAT(refusal(server), Has("it failed to start: pool "));

  CHECK(c("GET k") == "v");
  CHECK(Connection(run.file("socket"))("PING") == "PONG");
  CHECK(read_file("/proc/" + std::to_string(server.pid()) + "/comm") == "dewar-server\n");
  server.link_to(build_path("dewar-server"));
  CHECK_THAT(server.upgrade(), Upgraded());
  CHECK(c.info("upgrades_done") + " " + c.info("upgrades_refused") == "1 2");
}

TEST_CASE("SIGTERM does not wait for a program that never answers its check") {
  InstalledServer server;
  server.install_script("touch begun; exec sleep 600");
  ::kill(server.pid(), SIGUSR2);
  REQUIRE(eventually([&] { return std::filesystem::exists(server.dir().file("begun")); }));
  CHECK(server.stop() == 0);
  CHECK_THAT(server.log(), Has("the server is stopping") && Has("Stopped cleanly"));
}

TEST_CASE("a handover from a newer release, or one that is cut short, is refused") {
  server::Handover handover;
  handover.clients.connections.emplace_back().origin.fd = 7;
  const std::string bytes(encode(handover).view());
  CHECK(server::decode_handover(bytes).clients.connections.at(0).origin.fd == 7);
  for (std::size_t size = 0; size < bytes.size(); size += 13)
    CHECK_THROWS_AS(server::decode_handover(bytes.substr(0, size)), server::config::Error);

  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(bytes).replace(bytes.find(from), from.size(), to);
  };
  CHECK_THROWS_WITH(server::decode_handover(with("$1\r\n1", "$1\r\n9")), Has("version 9"));
  CHECK_THROWS_WITH(server::decode_handover(with("$3\r\nend", "$3\r\nnew")), EndsWith(": new"));
  CHECK_NOTHROW(server::decode_handover(with("maxclients", "maxklients")));  // it is not in use
}

}  // namespace
}  // namespace dewar::test
