#include "tests/server/support/embedded_server.h"

#include <unistd.h>

#include <filesystem>
#include <stdexcept>

#include "server/commands/families.h"

namespace dewar::test {
namespace {

// Opening a pool syncs it, and some tests open one thousands of times. On tmpfs that costs nothing.
std::string quickest_folder() {
  return access("/dev/shm", W_OK) == 0 ? "/dev/shm"
                                       : std::filesystem::temp_directory_path().string();
}

std::string_view take_bytes(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size() || bytes.substr(count, 2) != "\r\n") {
    throw std::runtime_error("the server wrote something that is not RESP");
  }
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count + 2);
  return taken;
}

Reply take_reply(std::string_view& bytes) {
  const std::string_view line = take_bytes(bytes, bytes.find('\r'));
  Reply reply{line.at(0), std::string(line.substr(1)), {}};
  const bool is_blob = reply.type == '$' || reply.type == '=';
  if (!is_blob && std::string_view("*~>%").find(reply.type) == std::string_view::npos) return reply;
  long long count = reply.integer();
  if (count < 0) return {};
  reply.text = is_blob ? take_bytes(bytes, count) : "";
  if (is_blob) return reply;
  if (reply.type == '%') count *= 2;
  while (count-- > 0) reply.items.push_back(take_reply(bytes));
  return reply;
}

}  // namespace

EmbeddedServer::Running::Running(const server::Settings& initial, const storage::Options& options)
    : settings(initial), store(options), server(settings, store, server::command_families()) {
  for (std::size_t worker = 0; worker < kWorkers; ++worker) {
    dispatchers[worker] = std::make_unique<server::Dispatcher>(server, worker, [] {});
  }
}

EmbeddedServer::EmbeddedServer(server::Settings settings)
    : dir_(quickest_folder()), settings_(std::move(settings)) {
  settings_.threads = kWorkers;
  options_.path = dir_.file("dewar.pool");
  options_.size = settings_.pool_size = storage::kMinPoolBytes;
  options_.sync_always = settings_.pool_sync == server::PoolSync::Always;
  options_.clock = &clock_;
  options_.shape.chunk_bytes = 64 << 10;
  options_.shape.seed = 1;
  options_.shape.shard_bits = 2;
  server::log::set_level(server::log::Level::Nothing);
  reopen();
}

void EmbeddedServer::reopen() {
  running_.reset();
  running_ = std::make_unique<Running>(settings_, options_);
}

void EmbeddedServer::idle_turn(std::size_t worker) {
  dispatcher(worker).begin_turn();
  if (!dispatcher(worker).end_batch()) throw std::runtime_error("the pool could not be synced");
}

bool EmbeddedServer::has_no_client_state() {
  const server::SharedState& all = shared();
  return all.observers == 0 && all.modes.get() == 0 && all.clients.size() == 0 &&
         all.pubsub.empty() && all.waiters.clients() == 0 && all.waiters.keys() == 0 &&
         all.watches.size() == 0 && all.tracking.clients() == 0 && all.tracking.prefixes() == 0;
}

EmbeddedClient::EmbeddedClient(EmbeddedServer& server, std::size_t worker)
    : dispatcher_(server.dispatcher(worker)),
      client_(std::make_shared<server::Client>(server.shared().clients.next_id(),
                                               dispatcher_.worker_state().mailbox,
                                               server::Client::Origin{"test:1", "test:2"})) {
  server.shared().users.enroll(client_);
}

EmbeddedClient::~EmbeddedClient() { dispatcher_.disconnect(*client_); }

void EmbeddedClient::run(server::Args args, bool keep_batch) noexcept {
  if (closed_) return;
  constexpr proto::Writer::Mark kNoLimit{SIZE_MAX};
  proto::Writer reply(output_, client_->protocol);
  server::Request request{args};
  try {
    dispatcher_.prepare(*client_, {&request, 1});
    const std::size_t taken = dispatcher_.take_shortcuts(*client_, {&request, 1}, reply, kNoLimit);
    shortcuts_taken_ += taken;
    client_->postponed = taken == 0 && !dispatcher_.execute(*client_, request, reply);
  } catch (const std::bad_alloc&) {
    closed_ = true;
  }
  if (!keep_batch && !dispatcher_.end_batch()) closed_ = true;
}

void EmbeddedClient::send_words(const Words& words) {
  collect();
  run(std::vector<std::string_view>(words.begin(), words.end()));
}

// It takes this client's mail, and leaves the other clients of the mailbox listed.
void EmbeddedClient::collect() {
  server::Mailbox& mailbox = dispatcher_.worker_state().mailbox;
  for (const std::shared_ptr<server::Client>& listed : mailbox.take()) {
    if (listed != client_) {
      mailbox.add(listed);
      continue;
    }
    const server::Mail mail = client_->take_mail();
    output_.append(mail.bytes.view());
    if (mail.unblocked) client_->blocked = false;
    closed_ = closed_ || mail.killed || mail.lost();
  }
  for (std::string_view bytes = output_.view(); !bytes.empty();) {
    replies_.push_back(take_reply(bytes));
  }
  // Freeing the buffer makes the next request allocate its reply anew.
  output_.release();
}

Reply EmbeddedClient::read_reply() {
  collect();
  if (replies_.empty()) throw std::runtime_error("no reply has come");
  Reply reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

std::vector<Reply> EmbeddedClient::take_replies() {
  collect();
  const std::deque<Reply> taken = std::exchange(replies_, {});
  return {taken.begin(), taken.end()};
}

Words EmbeddedClient::take_rendered() {
  Words rendered;
  for (const Reply& reply : take_replies()) rendered.push_back(reply.render());
  return rendered;
}

bool EmbeddedClient::closed() {
  collect();
  return closed_;
}

bool EmbeddedClient::blocked() {
  collect();
  return client_->blocked;
}

}  // namespace dewar::test
