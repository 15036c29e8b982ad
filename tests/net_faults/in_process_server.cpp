#include "tests/net_faults/in_process_server.h"

#include <event2/event.h>
#include <openssl/crypto.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "server/base/log.h"
#include "server/net/serve.h"

namespace dewar::test {
namespace {

// Only this program's own calls of malloc can be made to fail, so the libraries are given functions
// that make such calls. Both accept them only before their first allocation.
bool route_library_allocations() noexcept {
  event_set_mem_functions([](std::size_t bytes) { return std::malloc(bytes); },
                          [](void* block, std::size_t bytes) { return std::realloc(block, bytes); },
                          [](void* block) { std::free(block); });
  return CRYPTO_set_mem_functions(
             [](std::size_t bytes, const char*, int) { return std::malloc(bytes); },
             [](void* block, std::size_t bytes, const char*, int) {
               return std::realloc(block, bytes);
             },
             [](void* block, const char*, int) { std::free(block); }) == 1;
}
const bool kLibrariesRouted = route_library_allocations();

// The server's log replaces standard output, so the test report goes to standard error.
[[maybe_unused]] const bool kReportMoved = std::cout.rdbuf(std::cerr.rdbuf()) != nullptr;

server::Settings with_port(server::Settings settings, int port) {
  settings.port = static_cast<std::uint16_t>(port);
  return settings;
}

storage::Options small_pool(const server::Settings& settings, const TempDir& dir) {
  storage::Options options;
  options.size = storage::kMinPoolBytes;
  options.shape.shard_bits = 2;
  options.sync_always = settings.pool_sync == server::PoolSync::Always;
  if (options.sync_always) options.path = dir.file("dewar.pool");
  return options;
}

}  // namespace

InProcessServer::InProcessServer(server::Settings settings)
    : settings_(with_port(std::move(settings), port_.number())),
      listeners_(*settings_.get()),
      store_(small_pool(*settings_.get(), dir_)) {
  if (!kLibrariesRouted) throw std::runtime_error("OpenSSL kept its own allocator");
  // Everything is logged, because a log line allocates too.
  server::log::open("/dev/null");
  server::log::set_level(server::log::Level::Debug);
  event_set_log_callback([](int, const char*) {});
}

InProcessServer::~InProcessServer() {
  server_.request_stop();
  if (thread_.joinable()) thread_.join();
}

void InProcessServer::start() {
  thread_ = std::thread([this] {
    try {
      if (!server::serve(server_, listeners_)) std::abort();
    } catch (const std::exception&) {
      failed_to_start_ = true;
    }
  });
}

std::size_t open_descriptors() {
  using std::filesystem::directory_iterator;
  return std::distance(directory_iterator("/proc/self/fd"), directory_iterator());
}

}  // namespace dewar::test
