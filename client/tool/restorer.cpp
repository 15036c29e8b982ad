#include "client/tool/restorer.h"

#include "client/file.h"
#include "server/rdb/payload.h"

namespace dewar::client::tool {
namespace {

namespace rdb = server::rdb;
using rdb::Kind;

constexpr std::size_t kRestoredKeysAtOnce = 1024;
constexpr std::size_t kRestoredBytesAtOnce = 4 << 20;
// A larger value would keep the server busy for too long in one command.
constexpr std::size_t kLargestRestoredBytes = 8 << 20;
constexpr std::size_t kLargestArgumentBytes = 512 << 20;
// If the import is interrupted, its unfinished key goes after this long.
constexpr int kUnfinishedMillis = 10 * 60 * 1000;

// Tells a value's kind, and reads no further.
Kind kind_of(const Restorer::Key& key, std::uint16_t version) {
  struct Peek final : rdb::Sink {
    void begin(Kind found) override { kind = found; }
    bool add(const Entry& /*entry*/) override { return false; }
    Kind kind = Kind::String;
  } peek;
  rdb::ByteReader in(key.value);
  static_cast<void>(rdb::decode_value(in, key.encoding, version, UINT64_MAX, peek));
  return peek.kind;
}

// Writes a value with ordinary commands. It throws ServerError.
class ValueBuilder final : public rdb::Sink {
 public:
  ValueBuilder(Connection& target, const Restorer::Key& key) : target_(target), key_(key) {}

  void begin(Kind kind) override { kind_ = kind; }

  bool add(const Entry& entry) override {
    if (kind_ == Kind::String) {
      Command set{"SET", key_.name, entry.text};
      target_.call(key_.deadline == 0 ? set : set.add("PXAT").add(key_.deadline));
      return true;
    }
    if (commands_.empty()) commands_.emplace_back(writer(), temporary_);
    Command& write = commands_.front();
    if (kind_ == Kind::SortedSet) write.add(entry.score);
    write.add(entry.text);
    if (kind_ == Kind::Hash) write.add(entry.value);
    if (entry.deadline != 0)
      commands_.emplace_back("HPEXPIREAT", temporary_, entry.deadline, "FIELDS", 1, entry.text);
    bytes_ += entry.text.size() + entry.value.size() + 64;
    if (bytes_ >= kBytesPerStep) send();
    return true;
  }

  // False if no field was left.
  bool finish() {
    if (kind_ == Kind::String) return true;
    send();
    if (target_.call({"EXISTS", temporary_}).integer() == 0) return false;
    commands_ = {key_.deadline == 0 ? Command("PERSIST", temporary_)
                                    : Command("PEXPIREAT", temporary_, key_.deadline),
                 {"RENAME", temporary_, key_.name}};
    check(target_.transaction(commands_).value_or(std::vector<Reply>()));
    return true;
  }

  void abandon() {
    commands_ = {{"UNLINK", temporary_}};
    target_.pipeline(commands_);
  }

 private:
  static constexpr std::size_t kBytesPerStep = 256 << 10;

  [[nodiscard]] std::string_view writer() const {
    return kind_ == Kind::List   ? "RPUSH"
           : kind_ == Kind::Set  ? "SADD"
           : kind_ == Kind::Hash ? "HSET"
                                 : "ZADD";
  }

  static void check(const std::vector<Reply>& replies) {
    for (const Reply& reply : replies) {
      if (reply.is_error()) throw ServerError(reply.error());
    }
  }

  // If the key has been evicted meanwhile, the next step would begin another with the rest.
  void send() {
    if (commands_.empty()) return;
    commands_.emplace_back("PEXPIRE", temporary_, kUnfinishedMillis);
    commands_.insert(commands_.begin(), Command("EXISTS", temporary_));
    const std::vector<Reply> replies =
        target_.transaction(commands_).value_or(std::vector<Reply>());
    check(replies);
    if (exists_ && replies.at(0).integer() == 0)
      throw ServerError("OOM it was evicted while being copied");
    exists_ = replies.back().integer() != 0;
    commands_.clear();
    bytes_ = 0;
  }

  Connection& target_;
  const Restorer::Key& key_;
  const std::string temporary_ = "dewar-import:" + random_id();
  Kind kind_ = Kind::String;
  bool exists_ = false;
  std::vector<Command> commands_;
  std::size_t bytes_ = 0;
};

}  // namespace

void Restorer::select(std::uint64_t database) {
  flush();
  database_ = database;
  select_error_.clear();
  try {
    target_.select(static_cast<unsigned>(std::min<std::uint64_t>(database, INT32_MAX)));
  } catch (const ServerError& error) {
    throw_if_fatal(error);
    select_error_ = error.what();
  }
}

void Restorer::add(Key key) {
  using namespace std::chrono;
  if (key.database != database_) select(key.database);
  if (key.deadline != 0 &&
      key.deadline < duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count()) {
    ++expired_;
  } else if (!select_error_.empty()) {
    report_.skip_key(key.database, key.name, select_error_);
  } else if (key.value.size() > kLargestRestoredBytes && kind_of(key, version_) != Kind::Stream) {
    build(key);
  } else if (key.value.size() + 16 > kLargestArgumentBytes) {
    report_.skip_key(key.database, key.name,
                     "a stream of over 512 MB can be carried only by replication");
  } else {
    group_bytes_ += key.name.size() + key.value.size();
    group_.push_back(std::move(key));
    if (group_.size() == kRestoredKeysAtOnce || group_bytes_ >= kRestoredBytesAtOnce) flush();
  }
}

Command Restorer::restore_command(const Key& key) const {
  std::string payload(1, static_cast<char>(key.encoding));
  payload += key.value;
  rdb::seal(payload, version_);
  return {"RESTORE", key.name, key.deadline, payload, "REPLACE", "ABSTTL"};
}

void Restorer::flush() {
  std::vector<Command> commands;
  commands.reserve(group_.size());
  for (const Key& key : group_) commands.push_back(restore_command(key));
  const std::vector<Reply> replies = target_.pipeline(commands);
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (!replies[i].is_error()) {
      ++copied_;
      continue;
    }
    const ServerError error(replies[i].error());
    throw_if_fatal(error);
    if (error.code() != "OOM" && kind_of(group_[i], version_) != Kind::Stream) {
      build(group_[i]);
    } else {
      report_.skip_key(database_, group_[i].name, error.what());
    }
  }
  group_.clear();
  group_bytes_ = 0;
}

void Restorer::build(const Key& key) {
  ValueBuilder builder(target_, key);
  rdb::ByteReader in(key.value);
  try {
    if (rdb::decode_value(in, key.encoding, version_, UINT64_MAX, builder) != rdb::Outcome::Ok)
      throw Error("the file has changed since it was checked");
    ++(builder.finish() ? copied_ : expired_);
  } catch (const ServerError& error) {
    throw_if_fatal(error);
    builder.abandon();
    report_.skip_key(key.database, key.name, error.what());
  }
}

}  // namespace dewar::client::tool
