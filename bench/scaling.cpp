// Commands a second on one worker and on two, in process: the whole path of a request but for its
// socket. The workers use different keys, in windows of 32 as a pipeline gives them.
#include <fmt/core.h>

#include <chrono>
#include <thread>

#include "server/commands/families.h"
#include "server/dispatch/dispatcher.h"
#include "storage/base/hashing.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t kWindow = 32;
constexpr std::size_t kWindows = 10'000;
constexpr std::size_t kRounds = 5;

// In each command, "key" stands for one of `keys` keys, and "n" for a number below `numbers`.
struct Workload {
  const char* title;
  std::uint64_t keys;
  std::uint64_t numbers;
  std::vector<Words> commands;
};

void work(Dispatcher& dispatcher, std::size_t worker, const Workload& load, std::uint64_t seed) {
  const auto client = std::make_shared<Client>(dispatcher.shared().clients.next_id(),
                                               dispatcher.worker_state().mailbox,
                                               Client::Origin{"bench:1", "bench:2"});
  dispatcher.shared().users.enroll(client);
  storage::Random random(storage::mix(seed));
  std::array<Words, kWindow> words;
  std::array<std::vector<std::string_view>, kWindow> args;
  std::array<Request, kWindow> requests;
  proto::Buffer replies;
  for (std::size_t window = 0; window < kWindows; ++window) {
    for (std::size_t i = 0; i < kWindow; ++i) {
      words[i] = load.commands[i % load.commands.size()];
      for (std::string& word : words[i]) {
        if (word == "key") word = std::to_string(random.below(load.keys) * 2 + worker);
        if (word == "n") word = std::to_string(random.below(load.numbers));
      }
      args[i].assign(words[i].begin(), words[i].end());
      requests[i].args = args[i];
    }
    dispatcher.begin_turn();
    dispatcher.prepare(*client, requests);
    for (const Request& request : requests) {
      replies.clear();
      proto::Writer reply(replies);
      if (!dispatcher.execute(*client, request, reply) || replies.view().starts_with('-'))
        throw std::runtime_error(std::string(replies.view()));
    }
    if (!dispatcher.end_batch()) throw std::runtime_error("a sync failed");
  }
  dispatcher.disconnect(*client);
}

void measure(const Workload& load) {
  Settings initial;
  initial.threads = 2;
  LiveSettings settings(initial);
  storage::Store store({});
  Server server(settings, store, command_families());
  std::array<Dispatcher, 2> dispatchers{{{server, 0, [] {}}, {server, 1, [] {}}}};
  std::array<std::array<double, kRounds>, 2> rates{};
  std::uint64_t seed = 0;
  for (std::size_t round = 0; round <= kRounds; ++round) {  // the first fills the store
    for (std::size_t workers = 1; workers <= 2; ++workers) {
      const auto began = std::chrono::steady_clock::now();
      {
        std::vector<std::jthread> threads;
        for (std::size_t worker = 0; worker < workers; ++worker)
          threads.emplace_back(work, std::ref(dispatchers[worker]), worker, std::cref(load),
                               ++seed);
      }
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
      rates[workers - 1][round % kRounds] =
          static_cast<double>(workers * kWindows * kWindow) / took.count();
    }
  }
  for (auto& each : rates) std::ranges::sort(each);
  const double one = rates[0][kRounds / 2];
  const double two = rates[1][kRounds / 2];
  fmt::print("| {} | {:.0f}k | {:.0f}k | {:.2f}x |\n", load.title, one / 1000, two / 1000,
             two / one);
}

}  // namespace
}  // namespace dewar::server

int main() try {
  using dewar::server::measure;
  const std::string limiter =
      "local n = redis.call('INCR', KEYS[1]) "
      "if n == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end return n";
  fmt::print("| A second | One worker | Two | Ratio |\n|---|---|---|---|\n");
  measure({"EVAL, a rate limiter", 100'000, 1, {{"EVAL", limiter, "1", "key", "600"}}});
  measure({"HSET, HGETALL: small hashes",
           100'000,
           1'000'000,
           {{"HSET", "key", "a", "n", "b", "n"}, {"HGETALL", "key"}}});
  measure(
      {"ZADD, ZRANK: large sets", 50, 5000, {{"ZADD", "key", "n", "n"}, {"ZRANK", "key", "n"}}});
  measure({"RPUSH, LPOP: queues", 50, 1'000'000, {{"RPUSH", "key", "n", "n"}, {"LPOP", "key"}}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "scaling: %s\n", error.what());
  return 1;
}
