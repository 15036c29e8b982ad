#include "server/replication/replica_feed.h"

#include <pthread.h>

#include "proto/numbers.h"
#include "server/dispatch/shared_state.h"
#include "server/replication/replication.h"
#include "storage/base/dram.h"
#include "storage/base/no_fail.h"

namespace dewar::server::replication {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSendBytes = 256 * kKiB;
constexpr std::size_t kMostInputBytes = 64 * kKiB;
// While commands keep coming, they are gathered for this long. Writers then need not wake the
// thread, and each send carries many.
constexpr auto kGathering = 500us;
// A stopping server goes on sending what it has committed for this long.
constexpr std::int64_t kFarewellMillis = 2000;

std::string ip_of(const SyncRequest& request) {
  if (!request.traits.ip.empty()) return request.traits.ip;
  if (request.origin.unix_socket) return "localhost";
  return host_of(request.origin.address);
}

// A backup client that does not say gets what DUMP would write.
rdb::Reader reader_of(const ReplicaTraits& traits, const Settings& settings) {
  if (traits.wants_only_file && settings.dump_dialect == DumpDialect::Valkey) {
    return rdb::Reader::Valkey9;
  }
  return traits.is_dewar              ? rdb::Reader::Dewar
         : traits.reads_valkey_format ? rdb::Reader::Valkey9
                                      : rdb::Reader::Redis;
}

}  // namespace

ReplicaFeed::ReplicaFeed(Replication& owner, SyncRequest request, Socket socket)
    : owner_(owner),
      server_(owner.server()),
      request_(std::move(request)),
      ip_(ip_of(request_)),
      client_(std::make_shared<PeerClient>(
          request_.client, server_.shared().workers[server_.shared().link_worker()]->mailbox,
          request_.origin, kReplicaLink, wakeup_)),
      channel_(std::in_place, std::move(socket), *wakeup_, server_.settings(), [this] { check(); }),
      settings_(server_.settings()),
      queue_(std::in_place, server_.store(), *wakeup_),
      last_sent_(steady_millis()),
      last_heard_(last_sent_) {
  client_->user = request_.user;
  client_->last_command =
      server_.commands().find_original(request_.acknowledges ? "psync" : "sync");
  client_->set_label(&Client::Labels::name, request_.name);
  thread_ = std::thread([this] { run(); });
  ::pthread_setname_np(thread_.native_handle(), "replica-feed");
}

ReplicaFeed::~ReplicaFeed() {
  hurry();
  thread_.join();
}

std::int64_t ReplicaFeed::silent_seconds() const { return (steady_millis() - last_heard_) / 1000; }

ReplicaFeed::Status ReplicaFeed::status() const {
  return {ip_,           request_.traits.port, state_,
          acknowledged_, silent_seconds(),     client_->output_bytes};
}

void ReplicaFeed::check() const {
  if (client_->killed()) throw LinkError("its client was killed");
  if (server_.stopping() && state_ != State::Online) throw LinkError("the server is stopping");
  queue_->throw_if_cut();
}

void ReplicaFeed::run() noexcept {
  storage::dram::attach_thread();
  SharedState& shared = server_.shared();
  try {
    shared.clients.add(client_);
    // Its user may have been deleted while it was in no list.
    if (shared.users.table()->with_id(request_.user) == nullptr) client_->kill();
    // PSYNC FAILOVER has asked for a promotion.
    while (shared.modes.has(kChangingRole)) channel_->wait(false, 1ms);
    if (!resume()) send_file();
    if (is_replica()) send_commands();
  } catch (const std::exception& error) {
    if (!server_.stopping()) {
      log::warning("The {} at {} is dropped: {}", is_replica() ? "replica" : "backup client",
                   request_.origin.address, error.what());
    }
  }
  shared.clients.remove(client_->id);
  channel_.reset();
  owner_.timeline().detach(*queue_);
  queue_.reset();
  state_ = State::Ended;
  owner_.replicas().reconsider();
}

bool ReplicaFeed::resume() {
  if (!request_.from || !is_replica()) return false;
  const std::optional<std::string> id = owner_.timeline().resume(*queue_, *request_.from);
  if (!id) {
    ++owner_.sync_counts().partial_refused;
    return false;
  }
  ++owner_.sync_counts().partial;
  owner_.note_replica();
  acknowledged_ = request_.from->offset;
  has_acknowledged_ = may_send_commands_ = true;
  channel_->write(request_.traits.takes_new_id ? "+CONTINUE " + *id + "\r\n" : "+CONTINUE\r\n");
  state_ = State::Online;
  log::notice("The replica at {} continues from offset {}", request_.origin.address,
              request_.from->offset);
  return true;
}

// A replica takes empty lines, before its file, as signs of life.
void ReplicaFeed::idle_before_file() {
  if (channel_->wait(false, 10ms)) read_input();
  if (steady_millis() - last_sent_ < 1000) return;
  channel_->write("\n");
  last_sent_ = steady_millis();
}

// The keys that make way for the headroom go before the snapshot, which the replica must have room
// for. A pool that may not evict keeps them.
void ReplicaFeed::prepare_backlog() {
  storage::Backlog backlog(server_.store());
  const auto await_headroom = [&] {
    constexpr unsigned kMostFailures = 3;
    constexpr std::int64_t kLongestStall = 10'000;  // writers may take the room as it is freed
    std::uint64_t missing = UINT64_MAX;
    std::uint64_t failures = 0;
    for (std::int64_t progress = 0; backlog.missing_headroom() != 0; idle_before_file()) {
      if (backlog.missing_headroom() < missing) {
        missing = backlog.missing_headroom();
        failures = backlog.failures_to_make_room();
        progress = steady_millis();
      }
      if (backlog.failures_to_make_room() - failures >= kMostFailures ||
          steady_millis() - progress > kLongestStall) {
        return;
      }
    }
  };
  if (backlog.follows()) return;
  if (!backlog.exists()) {
    ScopeExit on_failure([&] {
      if (!backlog.exists()) backlog.keep_headroom(0);
    });
    backlog.keep_headroom(owner_.timeline().backlog_bytes());
    await_headroom();
    owner_.timeline().open_backlog();
  }
  owner_.note_replica();
  await_headroom();
}

void ReplicaFeed::send_file() {
  const std::int64_t began = steady_millis();
  ++owner_.sync_counts().full;
  if (is_replica()) prepare_backlog();
  SnapshotTurn turn(owner_.snapshot_queue(), [this] { idle_before_file(); });
  const ReplicaTraits& traits = request_.traits;
  Position at{owner_.timeline().history().id, owner_.timeline().offset()};
  std::optional<SnapshotWriter> writer;
  if (is_replica()) {
    const auto lock = owner_.timeline().prepare_full_sync();
    writer.emplace(server_, turn, reader_of(traits, *settings_), storage::OnFlush::SkipTheRest,
                   [&] { return std::optional(at = owner_.timeline().attach_at_end(*queue_)); });
  } else {
    writer.emplace(server_, turn, reader_of(traits, *settings_), storage::OnFlush::Fail,
                   [] { return std::optional<Position>(); });
  }
  if (request_.acknowledges)
    channel_->write(fmt::format("+FULLRESYNC {} {}\r\n", at.id, at.offset));
  const std::string end_mark = traits.takes_end_mark ? random_id() : "";
  if (traits.takes_end_mark) {
    channel_->write("$EOF:" + end_mark + "\r\n");
    state_ = State::SendingFile;
  }
  last_sent_ = steady_millis();
  writer->write(!traits.wants_only_functions,
                [&](std::string_view bytes) { queue_file_bytes(bytes, *writer); });
  const std::uint64_t keys = writer->keys();
  writer.reset();
  turn.end();

  if (!traits.takes_end_mark) channel_->write(fmt::format("${}\r\n", file_.size()));
  state_ = State::SendingFile;
  file_.append(end_mark);
  send_spooled_file([] { return false; });
  log::notice("Sent {} keys to {} in {} ms", keys, request_.origin.address,
              steady_millis() - began);
  // A replica finds the mark only at the very end of what it has read, so no command may follow
  // until it has answered.
  may_send_commands_ = !traits.takes_end_mark;
  last_heard_ = steady_millis();
  state_ = State::Online;
}

// A file that must follow its length is spooled whole.
void ReplicaFeed::queue_file_bytes(std::string_view bytes, const SnapshotWriter& writer) {
  check();
  if (state_ == State::Waiting) {
    file_.append(bytes);
    queue_->stay_ahead();
    if (steady_millis() - last_sent_ >= 1000) idle_before_file();
    return;
  }
  if (file_.empty() && output_.empty() && bytes.size() <= 4 * kSendBytes) {
    output_.append(bytes);
  } else {
    file_.append(bytes);
  }
  send_spooled_file([&] { return writer.must_not_wait(); });
}

void ReplicaFeed::send_spooled_file(storage::Visitor<bool()> must_not_wait) {
  while (!output_.empty() || !file_.empty()) {
    if (output_.empty()) file_.take(output_, kSendBytes);
    apply_output_limits();
    const bool spooled = queue_->stay_ahead();
    if (send_output() || spooled) continue;
    channel_->check_timeout(last_sent_);
    if (must_not_wait()) return;
    if (channel_->wait(true, 10ms)) read_input();
  }
}

// True if the socket has taken all of it.
bool ReplicaFeed::send_output() {
  const std::size_t sent = channel_->try_write(output_.view().substr(sent_));
  if (sent != 0) last_sent_ = steady_millis();
  owner_.sync_counts().output_bytes += sent;
  sent_ += sent;
  if (sent_ < output_.size()) return false;
  output_.clear();
  sent_ = 0;
  return true;
}

void ReplicaFeed::send_commands() {
  owner_.replicas().reconsider();
  std::int64_t stop_at = INT64_MAX;
  for (bool flowing = false;;) {
    apply_output_limits();
    if (request_.acknowledges) channel_->check_timeout(last_heard_);
    const bool stopping = server_.stopping();
    if (stopping) stop_at = std::min(stop_at, steady_millis() + kFarewellMillis);
    if (output_.empty() && may_send_commands_) queue_->take(output_, kSendBytes);
    if (stopping && (output_.empty() || steady_millis() > stop_at)) return;

    std::chrono::microseconds pause = 100ms;
    if (!output_.empty()) {
      flowing = true;
      if (send_output()) pause = queue_->size() >= kSendBytes ? 0us : kGathering;
    } else if (may_send_commands_ && (std::exchange(flowing, false) || !queue_->sleep())) {
      pause = queue_->size() != 0 ? 0us : kGathering;
    }
    if (pause > kGathering && queue_->stay_ahead()) pause = 0us;
    if (channel_->wait(!output_.empty(), pause)) read_input();
  }
}

// A replica sends only REPLCONF ACK and empty lines.
void ReplicaFeed::read_input() {
  const std::size_t got = channel_->try_read({input_.room(kMostInputBytes), kMostInputBytes});
  if (got == 0) return;
  input_.advance(got);
  client_->last_active = last_heard_ = steady_millis();
  std::vector<std::string_view> args;
  std::size_t used = 0;
  for (; used < input_.size(); used += parser_.consumed()) {
    args.clear();
    proto::Progress progress;
    const proto::Parse parsed = parser_.parse(input_.view().substr(used), {}, progress, args);
    if (parsed == proto::Parse::Error) throw LinkError(std::string(parser_.error()));
    if (parsed == proto::Parse::Incomplete) break;
    if (args.size() < 3 || !equals_ignoring_case(args[0], "replconf") ||
        !equals_ignoring_case(args[1], "ack") || state_ != State::Online) {
      continue;
    }
    const std::int64_t offset = proto::parse_integer(args[2]).value_or(0);
    acknowledged_ = std::max<std::int64_t>(offset, static_cast<std::int64_t>(acknowledged_));
    has_acknowledged_ = may_send_commands_ = true;
  }
  input_.drop_front(used);
  if (input_.size() > kMostInputBytes) throw LinkError("it has sent an overlong request");
  owner_.replicas().reconsider();
}

// What the backlog itself holds never counts.
void ReplicaFeed::apply_output_limits() {
  settings_.refresh();
  const OutputLimit& limit = settings_->output_limit_replica;
  queue_->set_limit(limit.hard);
  if (!is_replica()) return;
  const std::uint64_t unsent = client_->output_bytes = queue_->size();
  if (limit.soft == 0 || unsent <= limit.soft + storage::Backlog(server_.store()).capacity()) {
    over_soft_limit_since_ = 0;
    return;
  }
  const std::int64_t now = steady_millis();
  if (over_soft_limit_since_ == 0) over_soft_limit_since_ = now;
  if (static_cast<std::uint64_t>(now - over_soft_limit_since_) / 1000 > limit.soft_seconds) {
    throw LinkError("it is over client-output-buffer-limit");
  }
}

}  // namespace dewar::server::replication
