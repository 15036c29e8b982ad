// What other clients and the server's own threads see when allocations fail.
#include "tests/server_faults/sweep.h"
#include "tests/support/catch.h"
#include "tests/support/wait.h"

namespace dewar::test {
namespace {

const std::string kKey = "a-key-whose-name-needs-memory";

// Calls `attempt` with a function that runs one request while an allocation fails, for each
// allocation of that request in turn.
template <class Attempt>
void for_each_fault(Attempt attempt) {
  for (const AllocationFaults::Mode mode : kFaultModes) {
    for (std::uint64_t successes = 0;; ++successes) {
      bool fired = false;
      CAPTURE(mode, successes);
      attempt([&](EmbeddedClient& c, const std::string& line) {
        const PreparedRequest request(line);
        const AllocationFaults faults(successes, mode);
        c.run(request.args());
        fired = AllocationFaults::stop();
      });
      if (!fired) break;
    }
  }
}

TEST_CASE("a blocked client is not left waiting beside its element, and no element is lost") {
  int served_late = 0;
  for_each_fault([&](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient mover(server, 1);
    EmbeddedClient popper(server, 1);
    EmbeddedClient writer(server);
    mover.send("BLMOVE " + kKey + " target LEFT LEFT 0");
    popper.send("BLPOP target 0");
    run_failing(writer, "RPUSH " + kKey + " element");
    const bool pushed = writer.take_rendered() == Words{":1"};
    served_late += pushed && mover.blocked() ? 1 : 0;
    server.idle_turn(1);

    EmbeddedClient c(server);
    const Words moved = mover.take_rendered();
    const Words popped = popper.take_rendered();
    const Words failure{std::string(kAllocationError)};
    CHECK(mover.blocked() == !pushed);
    CHECK(popper.blocked() == (moved != Words{"element"}));
    CHECK(c("LLEN " + kKey) == (moved == failure ? ":1" : ":0"));
    CHECK(c("LLEN target") == (popped == failure ? ":1" : ":0"));
    CHECK((popper.blocked() || popped == failure || popped == Words{"[target, element]"}));
  });
  CHECK(served_late > 0);
}

TEST_CASE("a tracking client that is given a value hears of its next change, or is closed") {
  int invalidated_early = 0;
  for_each_fault([&](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient reader(server);
    EmbeddedClient writer(server, 1);
    writer("SET " + kKey + " old");
    reader("HELLO 3");
    reader("CLIENT TRACKING on");
    run_failing(reader, "GET " + kKey);
    Words received = reader.take_rendered();
    invalidated_early += received.size() == 2 ? 1 : 0;
    writer("SET " + kKey + " new");
    for (const std::string& message : reader.take_rendered()) received.push_back(message);
    if (reader.closed() || received == Words{std::string(kAllocationError)}) return;
    CHECK(received == Words{"old", ">[invalidate, [" + kKey + "]]"});
  });
  CHECK(invalidated_early > 0);
}

TEST_CASE("an EXEC does not run unguarded after its WATCH has failed") {
  for_each_fault([](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient c(server);
    run_failing(c, "WATCH first " + kKey);
    if (c.closed()) return;
    static_cast<void>(c.take_replies());
    EmbeddedClient(server, 1)("SET " + kKey + " changed");
    c("MULTI");
    c("SET result wrong");
    CHECK(c("EXEC") == "nil");
  });
}

TEST_CASE("an expiry that a failing command comes upon is still announced") {
  for_each_fault([](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient c(server);
    EmbeddedClient subscriber(server, 1);
    c("CONFIG SET notify-keyspace-events Ex");
    c("SET " + kKey + " v PX 1");
    subscriber("SUBSCRIBE __keyevent@0__:expired");
    server.advance_clock(2);
    run_failing(c, "SADD " + kKey + " member");
    EmbeddedClient(server, 1)("EXISTS " + kKey);
    if (subscriber.closed()) return;
    CHECK(subscriber.read() == "[message, __keyevent@0__:expired, " + kKey + "]");
  });
}

TEST_CASE("a refused request spoils its transaction even without memory for the error") {
  for_each_fault([](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient c(server);
    c("MULTI");
    run_failing(c, "NO-SUCH-COMMAND " + kKey);
    if (c.closed()) return;
    CHECK_THAT(c.read(), StartsWith("-"));
    CHECK_THAT(c("EXEC"), StartsWith("-EXECABORT"));
  });
}

TEST_CASE("disconnecting needs no memory") {
  EmbeddedServer server;
  auto c = std::make_unique<EmbeddedClient>(server);
  for (const char* line : {"HELLO 3", "CLIENT TRACKING on BCAST", "SUBSCRIBE a", "WATCH k"})
    (*c)(line);
  c->send("BLPOP list 5");
  REQUIRE(c->blocked());
  {
    const AllocationFaults faults(0, AllocationFaults::Mode::FromThenOn);
    c.reset();
  }
  CHECK(server.has_no_client_state());
}

TEST_CASE("SAVE is answered whichever allocation fails") {
  for_each_fault([](auto run_failing) {
    EmbeddedServer server;
    EmbeddedClient c(server);
    c("LASTSAVE");
    run_failing(c, "SAVE");
    REQUIRE(eventually([&] { return !c.blocked(); }));
    if (c.closed()) return;
    const std::string reply = c.read();
    CHECK((reply == "OK" || reply == kAllocationError));
  });
}

TEST_CASE("the threads that save and sample outlive having no memory") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  {
    const AllocationFaults faults(0, AllocationFaults::Mode::FromThenOn,
                                  AllocationFaults::Threads::Others);
    server::log::set_level(server::log::Level::Notice);
    c.send("SAVE");
    REQUIRE(eventually([&] { return !c.blocked(); }));
    server::log::set_level(server::log::Level::Nothing);
    CHECK(AllocationFaults::stop());
  }
  CHECK(c.closed());  // there was no memory for its reply
  EmbeddedClient next(server);
  next.send("SAVE");
  REQUIRE(eventually([&] { return !next.blocked(); }));
  CHECK(next.read() == "OK");
}

}  // namespace
}  // namespace dewar::test
