#include "server/replication/primary_link.h"

#include <pthread.h>

#include "proto/numbers.h"
#include "server/config/values.h"
#include "server/replication/empty_primary.h"
#include "server/replication/loader.h"
#include "storage/base/dram.h"
#include "storage/base/no_fail.h"

namespace dewar::server::replication {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kReadBytes = 256 * kKiB;
constexpr std::size_t kLongestLine = 4 * kKiB;
constexpr auto kShortestRetry = 10ms;
constexpr auto kLongestRetry = 500ms;

std::string encode_command(const std::vector<std::string>& words) {
  proto::Buffer bytes;
  proto::Writer out(bytes);
  out.array(words.size());
  for (const std::string& word : words) out.bulk(word);
  return std::string(bytes.view());
}

}  // namespace

// One connection, from its handshake to its end, which is always an exception.
class PrimaryLink::Attempt final : rdb::Source {
 public:
  Attempt(PrimaryLink& link, std::uint64_t generation, const Endpoint& primary, Socket socket)
      : link_(link),
        server_(link.server_),
        timeline_(link.timeline_),
        generation_(generation),
        source_(primary.text()),
        channel_(std::move(socket), *link.wakeup_, server_.settings(), [this] { check(); }) {}
  ~Attempt() override {
    if (client_) server_.shared().clients.remove(client_->id);
    link_.counters_.unapplied_bytes = 0;
  }

  void run(bool takes_over) {
    check();
    introduce_self();
    SharedState& shared = server_.shared();
    client_ = std::make_shared<PeerClient>(shared.clients.next_id(),
                                           shared.workers[shared.link_worker()]->mailbox,
                                           channel_.origin(), kPrimaryLink, link_.wakeup_);
    Applier applier(server_, *client_);
    synchronize(applier, takes_over);
    shared.clients.add(client_);
    link_.set_state(generation_, State::Up);
    apply_commands(applier);
  }

 private:
  void check() const {
    if (link_.generation_ != generation_) throw LinkError("the server's role has changed");
    if (client_ && client_->killed()) throw LinkError("its client was killed");
    if (server_.stopping()) throw LinkError("the server is stopping");
  }

  [[nodiscard]] std::string_view unread() const { return input_.view().substr(read_); }

  // Reads what has arrived, and does not wait.
  bool receive() {
    if (read_ != 0) input_.drop_front(std::exchange(read_, 0));
    if (input_.empty() && input_.capacity() > 16 * kReadBytes) input_.release();
    const std::size_t got = channel_.try_read({input_.room(kReadBytes), kReadBytes});
    if (got == 0) return false;
    input_.advance(got);
    last_input_ = steady_millis();
    link_.counters_.last_input = last_input_;
    link_.counts_.input_bytes += got;
    if (client_) client_->last_active = last_input_;
    return true;
  }

  void await_input() {
    for (check(); !receive(); channel_.wait(false)) channel_.check_timeout(last_input_);
  }

  // A primary that is preparing a full sync sends empty lines.
  std::string read_line() {
    while (true) {
      const std::size_t end = unread().find('\n');
      if (std::min(end, unread().size()) > kLongestLine) throw LinkError("a reply is too long");
      if (end == std::string_view::npos) {
        await_input();
        continue;
      }
      std::string line(unread().substr(0, end));
      read_ += end + 1;
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty()) return line;
    }
  }

  std::string ask(const std::vector<std::string>& command) {
    channel_.write(encode_command(command));
    return read_line();
  }

  void introduce_self() {
    const std::shared_ptr<const Settings> settings = server_.settings().get();
    const std::string pong = ask({"PING"});
    link_.set_state(generation_, State::Handshake);
    if (!pong.starts_with('+') && !pong.starts_with("-NOAUTH") && !pong.starts_with("-NOPERM")) {
      throw LinkError("it answered PING with " + pong);
    }
    if (!settings->masterauth.empty()) {
      std::vector<std::string> auth{"AUTH", settings->masterauth};
      if (!settings->masteruser.empty()) auth.insert(auth.begin() + 1, settings->masteruser);
      // A server that does not know AUTH quotes its arguments, so only the error's code is shown.
      if (const std::string reply = ask(auth); !reply.starts_with('+')) {
        throw LinkError("it refused masteruser and masterauth with " +
                        reply.substr(0, reply.find(' ')));
      }
    }
    // A primary that knows none of these options can still serve a sync.
    ask({"REPLCONF", "listening-port", std::to_string(announced_port(*settings))});
    if (!settings->replica_announce_ip.empty()) {
      ask({"REPLCONF", "ip-address", settings->replica_announce_ip});
    }
    ask({"REPLCONF", "capa", "eof", "capa", "psync2", "capa",
         timeline_.history().source == source_ ? "dewar-returning" : "dewar"});
    ask({"REPLCONF", "version", "9.0.0"});  // lets Valkey send the TTLs of hash fields
  }

  void synchronize(Applier& applier, bool takes_over) {
    const std::optional<Position> own = timeline_.position();
    std::vector<std::string> psync{"PSYNC", own ? own->id : "?",
                                   own ? std::to_string(own->offset + 1) : "-1"};
    if (takes_over) psync.emplace_back("FAILOVER");
    const std::string reply = ask(psync);
    const config::Words words = config::split_blanks(reply);
    if (own && reply.starts_with("+CONTINUE") && (words.size() == 1 || is_id(words[1]))) {
      timeline_.continue_under(words.size() == 1 ? own->id : words[1], source_);
      log::notice("Continuing to follow {} from offset {}", source_, own->offset);
      return;
    }
    const bool full = words.size() == 3 && words[0] == "+FULLRESYNC" && is_id(words[1]);
    const std::int64_t offset = full ? proto::parse_integer(words[2]).value_or(-1) : -1;
    if (offset < 0) throw LinkError("it answered PSYNC with " + reply);
    link_.counters_.sync_bytes = 0;
    link_.set_state(generation_, State::Syncing);
    try {
      receive_file(applier, {words[1], static_cast<std::uint64_t>(offset)});
    } catch (const rdb::FileError& error) {
      throw LinkError(std::string("its RDB file is of no use: ") + error.what());
    }
  }

  void receive_file(Applier& applier, Position at) {
    const std::int64_t began = steady_millis();
    const std::string header = read_line();
    const std::string end_mark = header.starts_with("$EOF:") ? header.substr(5) : "";
    const auto length = proto::parse_integer(std::string_view(header).substr(1)).value_or(-1);
    if (!header.starts_with('$') || (end_mark.size() != kIdBytes && length < 0)) {
      throw LinkError("it began a full sync with " + header);
    }
    log::notice("Starting a full sync from {}", source_);
    const auto empty_store = [&] {
      applier.run_unrecorded(std::array<std::string_view, 1>{"FLUSHALL"});
      applier.run_unrecorded(std::array<std::string_view, 2>{"FUNCTION", "FLUSH"});
    };
    // A file that is of no use must not cost the data that is here.
    rdb::FileReader file(*this);
    Loader loader(applier, file);
    server_.shared().modes.set(kLoading, true);
    ScopeExit on_failure([&] {
      try {
        empty_store();
      } catch (const std::exception& error) {
        log::warning("The keys of an unfinished full sync could not be dropped: {}", error.what());
      }
    });
    timeline_.begin_full_sync(at, empty_store);
    at.db = loader.load();
    read_ -= file.unread_bytes();
    link_.counters_.sync_bytes -= file.unread_bytes();
    while (unread().size() < end_mark.size()) await_input();
    if (end_mark.empty() ? link_.counters_.sync_bytes != static_cast<std::uint64_t>(length)
                         : !unread().starts_with(end_mark)) {
      throw LinkError("the RDB file does not end where the primary said that it would");
    }
    read_ += end_mark.size();
    timeline_.end_full_sync(at, source_);
    on_failure.cancel();
    log::notice("Loaded {} keys from {} in {} ms", loader.keys(), source_, steady_millis() - began);
  }

  // The reader gets all that has arrived, and gives back what follows the file.
  std::string_view read_more(std::size_t unread_bytes) override {
    check();
    read_ -= unread_bytes;
    if (unread().size() == unread_bytes) await_input();
    if (last_input_ - last_ack_ >= 1000) {
      channel_.write("\n");  // or a primary that has sent it all would take the link for dead
      last_ack_ = last_input_;
    }
    const std::string_view bytes = unread();
    read_ += bytes.size();
    link_.counters_.sync_bytes += bytes.size() - unread_bytes;
    return bytes;
  }

  void apply_commands(Applier& applier) {
    // A primary that has sent its file without a length sends nothing more until an ACK comes after
    // it has noticed the end, so the first ones are frequent.
    const std::int64_t up_since = last_input_ = steady_millis();
    last_ack_ = 0;
    for (bool fresh = true;; check()) {
      const bool paused = server_.shared().modes.has(kPaused) && server_.shared().pause.holds(true);
      if (fresh && !paused) {
        read_ += applier.apply(unread(), [this] { timeline_.check_place(); });
        link_.counters_.unapplied_bytes = unread().size();
        fresh = false;
      }
      const std::int64_t now = steady_millis();
      if (applier.take_ack_request() || now - last_ack_ >= (now - up_since < 2000 ? 50 : 1000)) {
        channel_.write(encode_command({"REPLCONF", "ACK", std::to_string(timeline_.offset())}));
        last_ack_ = now;
      }
      if (paused) {
        last_input_ = now;
        std::this_thread::sleep_for(kShortestRetry);
      } else if (receive()) {
        fresh = true;
      } else {
        timeline_.check_place();
        channel_.check_timeout(last_input_);
        channel_.wait(false);
      }
    }
  }

  PrimaryLink& link_;
  Server& server_;
  Timeline& timeline_;
  const std::uint64_t generation_;
  const std::string source_;
  Channel channel_;
  std::shared_ptr<PeerClient> client_;
  proto::Buffer input_;
  std::size_t read_ = 0;  // the bytes of input_ that have been used
  std::int64_t last_input_ = steady_millis();
  std::int64_t last_ack_ = last_input_;
};

PrimaryLink::PrimaryLink(Server& server, Timeline& timeline, SyncCounts& counts,
                         std::function<void()> on_change)
    : server_(server), timeline_(timeline), counts_(counts), on_change_(std::move(on_change)) {}

void PrimaryLink::follow(const Endpoint& primary, bool takes_over) {
  unfollow();
  const std::lock_guard lock(mutex_);
  primary_ = primary;
  takes_over_ = takes_over;
  ++generation_;
  status_.state = State::Connecting;
  // Data that is whole is as good to promote as that of a replica whose link has just broken.
  if (timeline_.offset() != 0 && !timeline_.history().incomplete)
    status_.down_since = steady_millis();
  if (!thread_.joinable()) {
    thread_ = std::thread([this] { run(); });
    ::pthread_setname_np(thread_.native_handle(), "primary-link");
  }
  changed_.notify_all();
}

void PrimaryLink::interrupt() {
  {
    const std::lock_guard lock(mutex_);
    primary_ = {};
    ++generation_;
    status_ = {};
  }
  wakeup_->signal();
}

void PrimaryLink::unfollow() {
  interrupt();
  const std::lock_guard ended(attempt_mutex_);
}

void PrimaryLink::stop() {
  unfollow();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

PrimaryLink::Status PrimaryLink::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void PrimaryLink::set_state(std::uint64_t generation, State state) {
  {
    const std::lock_guard lock(mutex_);
    if (generation != generation_) return;
    status_.state = state;
    status_.accepted |= state == State::Syncing || state == State::Up;
    if (state == State::Up) status_.error.clear();
  }
  on_change_();
}

void PrimaryLink::record_end(std::uint64_t generation, State state, const std::string& why) {
  {
    const std::lock_guard lock(mutex_);
    if (generation != generation_ || server_.stopping()) return;
    if (state == State::Halted) {
      log::warning("No longer following {}, until REPLICAOF or a restart: {}", primary_.text(),
                   why);
    } else if (why != status_.error) {
      log::warning("The link to the primary at {} is down: {}", primary_.text(), why);
    }
    if (status_.state == State::Up) status_.down_since = steady_millis();
    status_.state = state;
    status_.error = why;
    ++status_.failures;
  }
  on_change_();
}

void PrimaryLink::run() {
  storage::dram::attach_thread();
  std::chrono::milliseconds pause = kShortestRetry;
  unsigned address = 0;
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [this] { return stopping_ || status_.state == State::Connecting; });
    if (stopping_) return;
    const std::uint64_t generation = generation_;
    const bool takes_over = takes_over_ && !status_.accepted;
    if (status_.failures == 0) pause = kShortestRetry;
    best_effort([&] {
      const Endpoint primary = primary_;
      lock.unlock();
      try {
        Socket socket = Channel::connect(primary, address, *server_.settings().get());
        const std::lock_guard attempting(attempt_mutex_);
        Attempt(*this, generation, primary, std::move(socket)).run(takes_over);
      } catch (const CannotApply& error) {
        record_end(generation, State::Halted, error.what());
      } catch (const std::exception& error) {
        const State reached = status().state;
        if (reached == State::Connecting) ++address;
        if (reached == State::Up) pause = kShortestRetry;
        record_end(generation, State::Connecting, error.what());
      }
    });
    if (!lock) lock.lock();
    changed_.wait_for(lock, pause, [&] { return stopping_ || generation != generation_; });
    pause = std::min<std::chrono::milliseconds>(2 * pause, kLongestRetry);
  }
}

}  // namespace dewar::server::replication
