// Runs any requests, from two clients, through the real dispatcher on a small volatile pool.
// Replies must be well-formed RESP, and clients that leave must leave nothing in any table.
//
// The input is a stream of requests, usually inline. An empty line changes to the other client.
#include <cstdlib>

#include "proto/numbers.h"
#include "proto/parser.h"
#include "server/commands/families.h"
#include "server/dispatch/dispatcher.h"
#include "storage/store.h"

namespace {

using namespace dewar;
using namespace dewar::server;

void require(bool condition) {
  if (!condition) std::abort();
}

void check_resp(std::string_view bytes) {
  std::int64_t owed = 0;  // elements that open aggregates still need
  while (!bytes.empty()) {
    const char type = bytes[0];
    const std::size_t end = bytes.find_first_of("\r\n");
    require(end != std::string_view::npos && end > 0 && bytes.substr(end, 2) == "\r\n");
    const auto number = proto::parse_integer(bytes.substr(1, end - 1));
    bytes.remove_prefix(end + 2);
    if (owed > 0) --owed;
    if (std::string_view("+-_,#(").find(type) != std::string_view::npos) continue;
    require(number.has_value());
    if (type == ':' || *number == -1) continue;
    if (type == '$' || type == '=') {
      const auto size = static_cast<std::size_t>(*number);
      require(size <= bytes.size() && bytes.substr(size, 2) == "\r\n");
      bytes.remove_prefix(size + 2);
    } else {
      require(*number >= 0 && std::string_view("*~>%").find(type) != std::string_view::npos);
      owed += type == '%' ? 2 * *number : *number;
    }
  }
  require(owed == 0);
}

// Scripts can run for ever, and the administrative commands reach outside one input's run.
bool is_fuzzed(const Command* command) {
  if (command == nullptr || command->name == "monitor") return true;
  return !command->has(kScript | kAdmin) && command->group != Group::Scripting;
}

Settings fuzz_settings() {
  Settings settings;
  settings.threads = 1;
  settings.notify_keyspace_events = ~0U;
  settings.tracking_table_max_keys = 4;
  settings.proto_max_bulk_len = kMiB;
  return settings;
}

storage::Options fuzz_pool() {
  storage::Options options;
  options.size = storage::kMinPoolBytes;
  options.limits.dram_bytes = 64 * kKiB;
  options.shape.seed = 1;
  options.shape.shard_bits = 2;
  return options;
}

class Bench {
 public:
  void run(std::string_view input) {
    const std::array clients{connect(), connect()};
    execute(*clients[0], std::array<std::string_view, 1>{"flushall"});
    proto::Parser parser;
    proto::Progress progress;
    std::vector<std::string_view> args;
    std::size_t turn = 0;
    for (; parser.parse(input, {}, progress, args) == proto::Parse::Complete; args.clear()) {
      input.remove_prefix(parser.consumed());
      args.empty() ? void(++turn) : execute(*clients[turn % 2], args);
    }
    SharedState& shared = server_.shared();
    for (const auto& client : clients) dispatcher_.disconnect(*client);
    deliver_mail();
    require(shared.observers == 0 && shared.pubsub.empty() && shared.waiters.keys() == 0 &&
            shared.watches.size() == 0 && shared.tracking.prefixes() == 0 &&
            shared.modes.get() == 0);
  }

 private:
  std::shared_ptr<Client> connect() {
    ClientRegistry& registry = server_.shared().clients;
    auto client = std::make_shared<Client>(registry.next_id(), dispatcher_.worker_state().mailbox,
                                           Client::Origin{});
    registry.add(client);
    return client;
  }

  void execute(Client& client, Args args) {
    if (client.blocked) server_.shared().waiters.release(client.id);
    deliver_mail();
    Request request{args};
    dispatcher_.prepare(client, {&request, 1});
    proto::Buffer replies;
    replies.set_limit(4 * kMiB);
    proto::Writer reply(replies, client.protocol);
    if (is_fuzzed(request.command)) require(dispatcher_.execute(client, request, reply));
    require(dispatcher_.end_batch());
    check_resp(replies.view());
  }

  void deliver_mail() {
    for (const auto& client : dispatcher_.worker_state().mailbox.take()) {
      const Mail mail = client->take_mail();
      check_resp(mail.bytes.view());
      if (mail.unblocked) client->blocked = false;
    }
  }

  LiveSettings settings_{fuzz_settings()};
  storage::Store store_{fuzz_pool()};
  Server server_{settings_, store_, command_families()};
  Dispatcher dispatcher_{server_, 0, [] {}};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Bench bench;
  bench.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
