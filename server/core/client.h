// A connection as commands see it: no socket, only state.
//
// A client belongs to one worker, which alone writes its fields. Other threads read the Relaxed
// ones, and reach it by leaving mail.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

#include "proto/writer.h"
#include "server/core/command.h"
#include "storage/base/descriptor.h"
#include "storage/base/relaxed.h"

namespace dewar::server {

struct Client;
using ClientId = std::int64_t;

// An eventfd: readable from ring() until clear().
class Bell {
 public:
  Bell();
  void ring() const noexcept;  // safe in a signal handler
  void clear() const noexcept;
  [[nodiscard]] int descriptor() const { return fd_.get(); }

 private:
  Descriptor fd_;
};

// The clients of one worker that have mail.
class alignas(64) Mailroom {
 public:
  // The calling thread checks pending() before it sleeps, so its own mail need not ring the bell.
  void attend() { attendant_ = std::this_thread::get_id(); }
  void add(std::shared_ptr<Client> client);
  [[nodiscard]] bool pending() const { return pending_.load(std::memory_order_acquire); }
  [[nodiscard]] std::vector<std::shared_ptr<Client>> take();

  Bell bell;
  // The hard output limits, which also bound mail that a busy worker has yet to collect.
  Relaxed<std::uint64_t> normal_limit;
  Relaxed<std::uint64_t> pubsub_limit;

 private:
  std::atomic<bool> pending_{false};
  Relaxed<std::thread::id> attendant_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Client>> clients_;
};

struct Mail {
  proto::Buffer bytes;  // to send between two replies
  bool unblocked = false;
  bool killed = false;
  bool overflowed = false;
};

// A request that outlives the buffer that it came in.
class StoredRequest {
 public:
  StoredRequest(const Command& command, Args args);

  [[nodiscard]] const Command& command() const { return *command_; }
  [[nodiscard]] Args args() const { return args_; }
  [[nodiscard]] static std::size_t footprint(Args args);

 private:
  const Command* command_;
  proto::Buffer bytes_;
  std::vector<std::string_view> args_;
};

// About what it costs to remember a watched key or a subscription, in a client and in a table.
[[nodiscard]] constexpr std::size_t name_footprint(std::string_view name) {
  return 2 * name.size() + 256;
}

enum class Subscription : std::uint8_t { Channel, Pattern, Shard };
enum class ReplyMode : std::uint8_t { On, Off, SkipNext };

enum TrackingFlag : std::uint8_t {
  kTracking = 1U << 0,
  kBroadcast = 1U << 1,
  kOptIn = 1U << 2,
  kOptOut = 1U << 3,
  kNoLoop = 1U << 4,
};

struct Client : std::enable_shared_from_this<Client> {
  struct Origin {
    std::string address;
    std::string local_address;
    int fd = -1;
    bool unix_socket = false;
  };
  struct Labels {
    std::string name;
    std::string library;
    std::string library_version;
  };

  Client(ClientId number, Mailroom& home, Origin from);
  virtual ~Client() = default;

  // From any thread.
  void send(std::string_view encoded);
  void unblock(std::string_view reply);
  void kill();
  [[nodiscard]] Labels labels() const;
  void set_label(std::string Labels::*label, std::string_view value);
  // Whether the peer is known to have gone. Only while the client is blocked.
  [[nodiscard]] virtual bool hung_up() const { return false; }

  // From its own worker.
  [[nodiscard]] Mail take_mail();
  // Writes out the messages that have come so far, so that they precede the next reply.
  void flush_messages(proto::Writer& out);

  [[nodiscard]] std::uint32_t subscriptions(Subscription kind) const {
    return subscription_counts[static_cast<std::size_t>(kind)];
  }
  [[nodiscard]] bool tracks(std::uint8_t any_of) const { return (tracking & any_of) != 0; }
  // Whether the pubsub class of output limits applies.
  [[nodiscard]] bool listens() const { return subscribed || monitor; }

  const ClientId id;
  Relaxed<storage::Db> db;
  Relaxed<proto::Version> protocol{proto::Version::Resp2};
  Relaxed<const Command*> last_command;
  Relaxed<std::int64_t> last_active;  // steady_millis()
  ReplyMode reply_mode = ReplyMode::On;
  bool authenticated = false;
  Relaxed<bool> closing;  // run nothing more, and close once the replies are out
  Relaxed<bool> blocked;
  Relaxed<bool> postponed;  // by CLIENT PAUSE
  Relaxed<bool> subscribed;
  Relaxed<bool> monitor;
  Relaxed<bool> no_touch;
  Relaxed<bool> no_evict;
  Relaxed<bool> in_multi;
  Relaxed<std::uint8_t> tracking;
  bool caching = false;               // CLIENT CACHING applies to the next command
  storage::Millis block_timeout = 0;  // of the command that has just blocked
  Relaxed<std::size_t> input_bytes;
  Relaxed<std::size_t> output_bytes;

  // MULTI and WATCH.
  std::vector<StoredRequest> queued;
  std::uint32_t queued_flags = 0;  // of every queued command
  bool queue_spoiled = false;
  Relaxed<std::size_t> queued_count;
  Relaxed<std::size_t> queued_bytes;
  std::set<std::pair<storage::Db, std::string>> watched;
  std::size_t watched_bytes = 0;
  std::atomic<bool> watch_broken{false};  // set by writers, who hold the key's lock

  // By Subscription.
  std::array<std::set<std::string, std::less<>>, 3> topics;
  std::array<Relaxed<std::uint32_t>, 3> subscription_counts;
  std::size_t topic_bytes = 0;

  Relaxed<ClientId> redirect;
  Relaxed<bool> redirect_broken;  // set by writers
  std::set<std::string, std::less<>> prefixes;

  const Origin origin;
  const std::int64_t created;  // steady_millis()

 private:
  void announce_mail();

  Mailroom& home_;
  mutable std::mutex mutex_;  // guards what follows
  Mail mail_;
  bool announced_ = false;
  Labels labels_;
};

// Every open connection. Safe from any thread.
class ClientRegistry {
 public:
  [[nodiscard]] ClientId next_id() { return ++last_id_; }
  void add(std::shared_ptr<Client> client);
  bool remove(ClientId id);
  [[nodiscard]] std::shared_ptr<Client> find(ClientId id) const;
  // In order of id.
  [[nodiscard]] std::vector<std::shared_ptr<Client>> all() const;
  [[nodiscard]] std::size_t size() const;

 private:
  std::atomic<ClientId> last_id_{0};
  mutable std::shared_mutex mutex_;
  std::map<ClientId, std::shared_ptr<Client>> clients_;
};

}  // namespace dewar::server
