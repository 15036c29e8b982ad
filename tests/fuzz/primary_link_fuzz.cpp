// A replica on a small volatile pool, whose primary sends any bytes: an RDB file if they begin like
// one, and then commands, in pieces. Its position must move by exactly what it has applied.
#include <cstdlib>

#include "server/commands/families.h"
#include "server/replication/loader.h"
#include "storage/backlog.h"
#include "storage/store.h"

namespace {

using namespace dewar;
using namespace dewar::server;
using namespace dewar::server::replication;

Settings fuzz_settings() {
  log::set_level(log::Level::Nothing);
  Settings settings;
  settings.threads = 1;
  settings.proto_max_bulk_len = kMiB;
  return settings;
}

storage::Options fuzz_pool() {
  storage::Options options;
  options.size = storage::kMinPoolBytes;
  options.shape.seed = 1;
  options.shape.shard_bits = 2;
  return options;
}

class Replica final : rdb::Source {
 public:
  Replica() {
    storage::Session session(store_);
    if (backlog_.open(session, 0, 0, 0) != storage::Status::Ok) std::abort();
    storage::Txn txn(session, storage::Intent::Read);
    txn.declare_all();
    backlog_.set_follows(true);
  }

  void run(std::string_view input) {
    input_ = input;
    given_ = 0;
    Applier applier(server_, client_);
    applier.run_unrecorded(std::array<std::string_view, 1>{"FLUSHALL"});
    try {
      if (!input.starts_with('*')) {
        rdb::FileReader file(*this);
        static_cast<void>(Loader(applier, file).load());
        input.remove_prefix(file.position());
      }
      apply(applier, input);
    } catch (const LinkError&) {
    } catch (const rdb::FileError&) {
    }
  }

 private:
  void apply(Applier& applier, std::string_view input) {
    std::vector<char> unread;
    for (const std::size_t step = 1 + input.size() % 200; !input.empty();) {
      const std::string_view piece = input.substr(0, step);
      input.remove_prefix(piece.size());
      unread.insert(unread.end(), piece.begin(), piece.end());
      const std::uint64_t before = backlog_.end();
      const std::size_t applied = applier.apply({unread.data(), unread.size()}, [] {});
      if (backlog_.end() != before + applied) std::abort();
      unread =
          std::vector<char>(unread.begin() + static_cast<std::ptrdiff_t>(applied), unread.end());
    }
  }

  std::string_view read_more(std::size_t unread) override {
    const std::string_view window = input_.substr(given_ - unread, unread + 64);
    given_ += window.size() - unread;
    return window;
  }

  LiveSettings settings_{fuzz_settings()};
  storage::Store store_{fuzz_pool()};
  storage::Backlog backlog_{store_};
  Server server_{settings_, store_, command_families()};
  PeerClient client_{1,
                     server_.shared().workers[server_.shared().link_worker()]->mailbox,
                     {},
                     kPrimaryLink,
                     std::make_shared<EventFd>()};
  std::string_view input_;
  std::size_t given_ = 0;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Replica replica;
  replica.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
