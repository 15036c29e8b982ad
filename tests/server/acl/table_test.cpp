// A command's row in the table is all that access rules need to know of it.
#include "server/commands/families.h"
#include "server/dispatch/command_access.h"
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

using namespace server;

void do_nothing(Context& /*c*/) {}

constexpr CommandSpec kNewCommands[] = {
    {"look", do_nothing, 2, kReadOnly | kFast, kOneKey, Group::Stream},
    {"alter", do_nothing, 2, kWrite | kBlocking, kOneKey, Group::Hash},
    {"shift", do_nothing, 3, kWrite, kTwoKeys.with(kPeeks, kInserts), Group::Stream},
};

TEST_CASE("a new command takes its categories and its needs of keys from its row") {
  const CommandTable table({kNewCommands});
  CHECK(category_names(*table.find("look")) == Words{"@read", "@stream", "@fast"});
  CHECK(category_names(*table.find("alter")) == Words{"@write", "@hash", "@slow", "@blocking"});
  const auto needs = [&table](std::string_view name, bool of_first) {
    return access_needed(key_flags(*table.find(name), of_first));
  };
  CHECK(needs("look", true) == acl::kRead);
  CHECK(needs("alter", true) == (acl::kRead | acl::kWrite));
  CHECK(needs("shift", true) == 0);
  CHECK(needs("shift", false) == acl::kWrite);
}

TEST_CASE("no command is run on a key outside the user's patterns, or writes a read-only key") {
  EmbeddedServer server;
  EmbeddedClient admin(server, 0);
  admin("ACL SETUSER stranger on nopass +@all ~other");
  admin("ACL SETUSER reader on nopass +@all %R~*");
  EmbeddedClient stranger(server, 1);
  EmbeddedClient reader(server, 1);
  stranger("AUTH stranger x");
  reader("AUTH reader x");
  const CommandTable table(command_families());
  int tried = 0;
  for (const Command& command : table.all()) {
    // A "1" serves as a key and as a count of keys.
    const std::size_t bar = command.name.find('|');
    Words request{std::string(command.name.substr(0, bar))};
    if (command.parent != nullptr) request.emplace_back(command.name.substr(bar + 1));
    request.resize(command.arity > 0 ? command.arity : 1 - command.arity, "1");
    KeyList keys;
    find_keys(command, std::vector<std::string_view>(request.begin(), request.end()), keys);
    if (keys.entries.empty() || command.has(kPubSub)) continue;
    CAPTURE(request);
    CHECK(stranger(request) == "-NOPERM No permissions to access a key");
    // These write only if an option names a destination.
    const bool may_store = command.name == "sort" || command.name.starts_with("georadius");
    if (command.has(kWrite) && !may_store) CHECK_THAT(reader(request), StartsWith("-NOPERM"));
    ++tried;
  }
  CHECK(tried > 150);
  for (const char* line :
       {"SORT a STORE b", "GEORADIUS a 0 0 1 m STORE b", "GEORADIUSBYMEMBER a m 1 m STOREDIST b"}) {
    CHECK_THAT(reader(line), StartsWith("-NOPERM"));
  }
}

}  // namespace
}  // namespace dewar::test
