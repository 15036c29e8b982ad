// A connection as commands see it: its state, without its socket.
//
// A client belongs to one worker, and only that worker writes its fields, except where a field says
// otherwise. Other threads may read the modes and the Relaxed fields, and may leave mail.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <vector>

#include "proto/writer.h"
#include "server/acl/user_table.h"
#include "server/clients/mailbox.h"
#include "server/clients/modes.h"
#include "server/clients/stored_request.h"
#include "storage/base/basics.h"

namespace dewar::storage {
class Loan;
}

namespace dewar::server {

class LoanTaker {
 public:
  // Adds the replies so far and then the loan to the output, or throws and adds neither.
  virtual void take_loan(std::string_view replies, storage::Loan& loan) = 0;

 protected:
  ~LoanTaker() = default;
};

using ClientId = std::int64_t;
using NameSet = std::set<std::string, std::less<>>;

// What other threads have left for a client since its worker last looked.
struct Mail {
  proto::Buffer bytes;  // to be sent between two replies
  bool unblocked = false;
  bool killed = false;
  // After any of these, some output is lost, and the connection must close without more.
  bool overflowed = false;
  bool out_of_memory = false;
  bool evicted = false;  // by maxmemory-clients

  [[nodiscard]] bool lost() const { return overflowed || out_of_memory || evicted; }
};

// About what it costs to remember a watched key or a subscription, in a client and in a table.
[[nodiscard]] constexpr std::size_t name_footprint(std::string_view name) {
  return 2 * name.size() + 256;
}

enum class Subscription : std::uint8_t { Channel, Pattern, Shard };

// What a replica has said of itself with REPLCONF.
struct ReplicaTraits {
  std::string ip;  // empty for the connection's own
  std::int64_t port = 0;
  bool takes_end_mark = false;  // it needs no length before an RDB file
  bool takes_new_id = false;    // after +CONTINUE
  bool is_dewar = false;
  bool is_returning = false;  // its data came from this address
  bool reads_valkey_format = false;
  bool wants_only_file = false;
  bool wants_only_functions = false;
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

  Client(ClientId number, Mailbox& mailbox, Origin from);
  virtual ~Client() = default;

  // These are for any thread. Mail that exceeds the output limit, or for which there is no memory,
  // closes the connection: a client must never carry on after missing a message or a reply.

  void send(std::string_view encoded) noexcept;
  // Answers the command on which the client is blocked.
  void unblock(std::string_view reply) noexcept;
  // The same, but it takes over the buffer if it can, and so usually needs no memory.
  void unblock(proto::Buffer& reply) noexcept;
  void evict() noexcept;
  void close_for_lost_output() noexcept;
  virtual void kill() noexcept;
  [[nodiscard]] Labels labels() const;
  void set_label(std::string Labels::*label, std::string value) noexcept;
  // Whether the peer is known to have gone. Call it only while the client is blocked.
  [[nodiscard]] virtual bool hung_up() const { return false; }
  // On its own worker: where its output waits, if that can take a value that is still in the pool.
  [[nodiscard]] virtual LoanTaker* loan_taker() { return nullptr; }

  [[nodiscard]] Modes modes() const { return modes_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool has(Modes any_of) const { return (modes() & any_of) != 0; }
  // Whether the pubsub class of output limits applies.
  [[nodiscard]] bool listens() const { return has(kSubscribed | kMonitoring); }
  [[nodiscard]] std::uint32_t subscriptions(Subscription kind) const {
    return subscription_counts[static_cast<std::size_t>(kind)];
  }

  // Only the client's own worker changes a mode, except where the mode says otherwise.
  void set_modes(Modes which, bool on) noexcept { replace_modes(which, on ? which : 0); }
  // Changes several modes in one step, so that no other thread sees a mixture.
  void replace_modes(Modes old_modes, Modes new_modes) noexcept {
    for (Modes now = modes();;) {
      const Modes next = (now & ~old_modes) | new_modes;
      if (next == now || modes_.compare_exchange_weak(now, next)) return;
    }
  }

  // These are for the client's own worker.

  [[nodiscard]] Mail take_mail() noexcept;
  // Writes out the messages that have come so far, so that they precede the next reply.
  void flush_messages(proto::Writer& out);

  const ClientId id;
  Relaxed<acl::UserId> user{acl::kDefaultUserId};  // Users changes it
  Relaxed<storage::Db> db;
  Relaxed<proto::Version> protocol{proto::Version::Resp2};
  Relaxed<const Command*> last_command;
  Relaxed<std::int64_t> last_active;  // by steady_millis()
  Relaxed<bool> closing;              // run nothing more, and close once the replies are out
  Relaxed<bool> blocked;
  Relaxed<bool> postponed;   // by CLIENT PAUSE
  bool awaits_disk = false;  // its next request has been put off until the disk has done something
  std::uint64_t nanos_undone = 0;  // spent on earlier tries of that request
  Relaxed<bool> no_evict;
  storage::Millis block_timeout = 0;  // of the command that has just blocked
  std::size_t blocked_request_bytes = 0;
  std::atomic<std::size_t> memory{0};  // ClientMemory keeps it
  Relaxed<std::size_t> input_bytes;
  Relaxed<std::size_t> output_bytes;

  // For WAIT. Its writes end at or before this offset, unless it has written since that was noted.
  std::uint64_t written_offset = 0;
  Relaxed<bool> wrote;  // any worker may set it, by serving the client's blocked command
  std::unique_ptr<ReplicaTraits> replica_traits;

  MultiQueue multi;

  // Watches changes these three, under its mutex. Any worker may make a client dirty.
  std::set<std::pair<storage::Db, std::string>> watched;
  std::size_t watched_bytes = 0;
  std::atomic<bool> dirty{false};  // a watched key has changed, so the next EXEC runs nothing

  // PubSub changes these three. The arrays are indexed by Subscription.
  std::array<NameSet, 3> topics;
  std::array<Relaxed<std::uint32_t>, 3> subscription_counts;
  std::size_t topic_bytes = 0;

  // Tracking changes these four. Any worker may find the redirection broken.
  Relaxed<ClientId> redirect;
  Relaxed<bool> redirect_broken;
  NameSet prefixes;
  std::size_t prefix_bytes = 0;

  std::shared_ptr<Client> next_with_mail;  // the mailbox's link

  const Origin origin;
  std::int64_t created;  // by steady_millis(); fixed once the client is in the registry

 private:
  // These need mutex_.
  void append_mail(std::string_view bytes) noexcept;
  void lose_mail(bool Mail::*reason) noexcept;
  void uncount_mail() noexcept;
  void announce_mail() noexcept;

  std::atomic<Modes> modes_{kUnauthenticated};
  Mailbox& mailbox_;
  mutable std::mutex mutex_;  // guards what follows
  Mail mail_;
  std::size_t counted_mail_ = 0;  // by ClientMemory
  bool announced_ = false;        // it is in the mailbox's list
  bool killed_ = false;           // it gets no more messages, which it may have lost the right to
  Labels labels_;
};

// Every open connection. Safe from any thread.
class ClientRegistry {
 public:
  [[nodiscard]] ClientId next_id() { return ++last_id_; }
  // These two let ids go on after an upgrade in place.
  [[nodiscard]] ClientId last_id() const { return last_id_; }
  void set_last_id(ClientId id) { last_id_ = id; }
  void add(std::shared_ptr<Client> client);
  bool remove(ClientId id) noexcept;
  [[nodiscard]] std::shared_ptr<Client> find(ClientId id) const noexcept;
  // In order of id.
  [[nodiscard]] std::vector<std::shared_ptr<Client>> all() const;
  [[nodiscard]] std::size_t size() const;

 private:
  std::atomic<ClientId> last_id_{0};
  mutable std::shared_mutex mutex_;
  std::map<ClientId, std::shared_ptr<Client>> clients_;
};

}  // namespace dewar::server
