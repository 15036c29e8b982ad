#include "server/replication/empty_primary.h"

#include <fcntl.h>

#include <sstream>

#include "proto/numbers.h"
#include "proto/parser.h"
#include "server/config/settings.h"
#include "server/dispatch/shared_state.h"
#include "storage/store.h"

namespace dewar::server::replication {

std::string host_of(std::string_view address) {
  address = address.substr(0, address.rfind(':'));
  return std::string(address.starts_with('[') ? address.substr(1, address.size() - 2) : address);
}

unsigned announced_port(const Settings& settings) {
  if (settings.replica_announce_port != 0) return settings.replica_announce_port;
  const bool tls = settings.tls_port != 0 && (settings.tls_replication || settings.port == 0);
  return tls ? settings.tls_port : settings.port;
}

EmptyPrimaryGuard::~EmptyPrimaryGuard() { end_waiting(); }

std::string EmptyPrimaryGuard::marker_path() const {
  const std::shared_ptr<const Settings> settings = server_.settings().get();
  return fmt::format("dewar-{}.had-replicas",
                     settings->port != 0 ? settings->port : settings->tls_port);
}

void EmptyPrimaryGuard::start(bool has_history) {
  const std::lock_guard lock(mutex_);
  started_ = steady_millis();
  has_marker_ = ::access(marker_path().c_str(), F_OK) == 0;
  may_wait_ = !has_history && server_.store().report().recovered_keys == 0;
  if (has_marker_) begin_waiting("it had replicas");
}

void EmptyPrimaryGuard::meet_former_replica() {
  const std::lock_guard lock(mutex_);
  begin_waiting("a replica has its earlier data");
}

void EmptyPrimaryGuard::begin_waiting(std::string_view evidence) {
  if (!may_wait_ || listener_ || millis_left() == 0) return;
  SharedState& shared = server_.shared();
  mailbox_.emplace();
  mailbox_->pubsub_limit = kMiB;
  listener_ = std::make_shared<Client>(shared.clients.next_id(), *mailbox_, Client::Origin{});
  shared.pubsub.subscribe(*listener_, Subscription::Channel, {"__sentinel__:hello"});
  shared.modes.set(kAwaitingRole, true);
  log::warning(
      "This primary started empty, and {}. To keep from emptying them, it serves nothing for {} s "
      "(repl-empty-primary-wait). Promote a replica and make this server follow it, or send "
      "REPLICAOF NO ONE to serve now.",
      evidence, (millis_left() + 999) / 1000);
}

void EmptyPrimaryGuard::end_waiting() {
  may_wait_ = false;
  if (!listener_) return;
  server_.shared().modes.set(kAwaitingRole, false);
  server_.shared().pubsub.unsubscribe_all(*listener_);
  listener_.reset();
  mailbox_.reset();
}

void EmptyPrimaryGuard::release() {
  std::unique_lock lock(mutex_);
  const bool waited = listener_ != nullptr;
  end_waiting();
  lock.unlock();
  if (waited) forget_replicas();
}

std::int64_t EmptyPrimaryGuard::millis_left() const {
  const std::int64_t wait = std::int64_t{server_.settings().get()->repl_empty_primary_wait} * 1000;
  return std::max<std::int64_t>(started_ + wait - steady_millis(), 0);
}

std::int64_t EmptyPrimaryGuard::seconds_left() const {
  const std::lock_guard lock(mutex_);
  return listener_ ? (millis_left() + 999) / 1000 : 0;
}

void EmptyPrimaryGuard::tick() {
  std::unique_lock lock(mutex_);
  if (!listener_) return;
  if (millis_left() == 0) {
    lock.unlock();
    log::warning("Nobody has given this server a role, so it serves as an empty primary");
    return release();
  }
  for (const std::shared_ptr<Client>& client : mailbox_->take()) {
    const Mail mail = client->take_mail();
    proto::Parser parser;
    for (std::string_view rest = mail.bytes.view(); !rest.empty();) {
      proto::Progress progress;
      std::vector<std::string_view> message;
      if (parser.parse(rest, {}, progress, message) != proto::Parse::Complete) break;
      if (!message.empty()) read_hello(message.back());
      rest.remove_prefix(parser.consumed());
    }
  }
}

// Sentinel demotes a former primary only once it answers again. A hello ends with the address of
// the primary that its Sentinel knows, and a number that each failover raises.
void EmptyPrimaryGuard::read_hello(std::string_view hello) {
  std::vector<std::string> fields;
  std::istringstream in{std::string(hello.substr(0, 1024))};
  for (std::string field; std::getline(in, field, ',');) fields.push_back(field);
  const auto epoch = fields.size() == 8 ? proto::parse_integer(fields[7]) : std::nullopt;
  if (!epoch) return;
  first_epoch_ = first_epoch_.value_or(*epoch);
  if (*epoch > *first_epoch_ || (*epoch > 0 && !is_own_address(fields[5], fields[6]))) {
    server_.shared().replaced_by_sentinel = true;
  }
}

// A name may be one of this server's, for all that it can tell.
bool EmptyPrimaryGuard::is_own_address(const std::string& host, std::string_view port) const {
  const std::shared_ptr<const Settings> settings = server_.settings().get();
  const std::int64_t number = proto::parse_integer(port).value_or(0);
  if (number != announced_port(*settings) && number != settings->port &&
      number != settings->tls_port) {
    return false;
  }
  const bool numeric = host.find(':') != std::string::npos ||
                       host.find_first_not_of("0123456789.") == std::string::npos;
  const auto clients = server_.shared().clients.all();
  return !numeric || host == settings->replica_announce_ip ||
         std::any_of(clients.begin(), clients.end(), [&](const auto& client) {
           return host_of(client->origin.local_address) == host;
         });
}

// The file must outlast a power cut, which is when it is needed.
void EmptyPrimaryGuard::remember_replicas() {
  std::unique_lock lock(mutex_);
  if (std::exchange(has_marker_, true)) return;
  lock.unlock();
  const Descriptor file(::open(marker_path().c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0644));
  const Descriptor folder(::open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (file && ::fsync(file.get()) == 0 && ::fsync(folder.get()) == 0) return;
  log::warning(
      "Cannot write {} in dir: {}. After losing its pool, this server may empty its replicas.",
      marker_path(), std::generic_category().message(errno));
}

void EmptyPrimaryGuard::forget_replicas() {
  const std::lock_guard lock(mutex_);
  ::unlink(marker_path().c_str());
  has_marker_ = may_wait_ = false;
}

}  // namespace dewar::server::replication
