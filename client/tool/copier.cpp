#include "client/tool/copier.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "client/tool/import_report.h"

namespace dewar::client::tool {
namespace {

// Keys are copied in groups of about this size. A larger key is a group by itself.
constexpr std::int64_t kGroupBytes = 4 << 20;
constexpr std::size_t kWordsPerCommand = 1024;

struct PlainType {
  std::string_view name;
  std::string_view writer;
  Command (*reader)(std::string_view key);
};

const PlainType* plain_type(std::string_view name) {
  using Name = std::string_view;
  static constexpr std::array<PlainType, 5> kTypes{{
      {"string", "SET", [](Name key) { return Command("GET", key); }},
      {"list", "RPUSH", [](Name key) { return Command("LRANGE", key, 0, -1); }},
      {"set", "SADD", [](Name key) { return Command("SMEMBERS", key); }},
      {"hash", "HSET", [](Name key) { return Command("HGETALL", key); }},
      {"zset", "ZADD", [](Name key) { return Command("ZRANGE", key, 0, -1, "WITHSCORES"); }},
  }};
  for (const PlainType& type : kTypes) {
    if (type.name == name) return &type;
  }
  return nullptr;
}

void add_writes(const PlainType& type, std::string_view key, const Reply& data,
                std::vector<Command>& commands) {
  if (type.name == "string") {
    commands.emplace_back(type.writer, key, data.string());
    return;
  }
  commands.emplace_back("DEL", key);
  const std::vector<Reply>& words = data.array();
  const std::size_t swap = type.name == "zset" ? 1 : 0;  // ZADD takes the score first
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i % kWordsPerCommand == 0) commands.emplace_back(type.writer, key);
    commands.back().add(words.at(i ^ swap).string());
  }
}

std::vector<Reply> transact(Connection& server, std::span<const Command> commands) {
  std::optional<std::vector<Reply>> replies = server.transaction(commands);
  if (!replies) throw Error("the server abandoned a transaction");
  for (const Reply& reply : *replies) {
    if (reply.is_error()) throw ServerError(reply.error());
  }
  return std::move(*replies);
}

bool supports_command(Connection& server, const Command& probe) {
  const Reply reply = server.pipeline({&probe, 1}).front();
  return !reply.is_error() || ServerError(reply.error()).code() != "ERR";
}

std::int64_t local_millis() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

// Returns how many milliseconds the server's clock is ahead of this machine's. A difference within
// the round trip's time counts as zero, so that machines whose clocks agree get deadlines that are
// equal to the millisecond.
std::int64_t clock_offset(Connection& server) {
  const Command time{"TIME"};
  const std::int64_t before = local_millis();
  const Reply reply = server.pipeline({&time, 1}).front();
  const std::int64_t after = local_millis();
  if (reply.is_error()) return 0;
  const std::int64_t now = std::stoll(reply.array().at(0).string()) * 1000 +
                           std::stoll(reply.array().at(1).string()) / 1000;
  return now - std::clamp(now, before - 1, std::max(before, after) + 1);
}

}  // namespace

Copier::Copier(Connection& source, Connection& target, OnSkip on_skip)
    : source_(source),
      target_(target),
      on_skip_(std::move(on_skip)),
      source_has_deadlines_(supports_command(source, {"PEXPIRETIME", ""})),
      source_has_field_ttls_(supports_command(source, {"HPEXPIRETIME", "", "FIELDS", 1, ""})),
      target_has_field_ttls_(supports_command(target, {"HPEXPIRETIME", "", "FIELDS", 1, ""})),
      source_clock_offset_(clock_offset(source)),
      skew_(clock_offset(target) - source_clock_offset_) {}

std::int64_t Copier::on_target_clock(std::int64_t source_time) const {
  return skew_ > INT64_MAX - source_time ? INT64_MAX
                                         : std::max<std::int64_t>(1, source_time + skew_);
}

void Copier::copy(std::span<const Reply> names) {
  std::vector<Command> queries;
  for (const Reply& name : names) {
    queries.emplace_back("TYPE", name.string());
    queries.emplace_back("MEMORY", "USAGE", name.string());
  }
  const std::vector<Reply> replies = source_.pipeline(queries);

  std::vector<Key> group;
  std::int64_t group_bytes = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Reply& type = replies[2 * i];
    const Reply& size = replies[2 * i + 1];
    if (type.is_error()) {
      throw_if_fatal(ServerError(type.error()));
      on_skip_(names[i].string(), type.error());
    } else if (type.string() == "none") {
      ++vanished_;
    } else {
      const std::int64_t bytes =
          size.type() == Reply::Type::Integer ? size.integer() : kGroupBytes / 64;
      if (group_bytes + bytes > kGroupBytes) {
        copy_group(group);
        group.clear();
        group_bytes = 0;
      }
      group.push_back({names[i].string(), type.string()});
      group_bytes += bytes;
    }
  }
  copy_group(group);
}

void Copier::copy_group(const std::vector<Key>& keys) {
  std::vector<Key> by_dump;
  std::vector<Key> by_type;
  for (const Key& key : keys) {
    (undumpable_types_.contains(key.type) ? by_type : by_dump).push_back(key);
  }
  for (Key& key : copy_by_dump(by_dump)) {
    undumpable_types_.insert(key.type);
    by_type.push_back(std::move(key));
  }
  copy_by_type(by_type);
}

std::vector<Copier::Value> Copier::read(std::span<const Key> keys, bool dump) {
  std::vector<Command> commands;
  for (const Key& key : keys) {
    commands.push_back(dump ? Command("DUMP", key.name) : plain_type(key.type)->reader(key.name));
    commands.emplace_back(source_has_deadlines_ ? "PEXPIRETIME" : "PTTL", key.name);
  }
  const std::int64_t origin = source_has_deadlines_ ? 0 : local_millis() + source_clock_offset_;
  std::vector<Reply> replies = transact(source_, commands);
  std::vector<Value> values(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::int64_t expiry = replies[2 * i + 1].integer();
    values[i].data = std::move(replies[2 * i]);
    values[i].exists = expiry != -2 && !values[i].data.is_nil();
    if (expiry >= 0) {
      values[i].deadline = on_target_clock(origin + std::min(expiry, INT64_MAX - origin));
    }
  }
  return values;
}

// Returns the keys that must be read by type instead.
std::vector<Copier::Key> Copier::copy_by_dump(std::span<const Key> keys) {
  std::vector<Key> refused;
  const auto refuse = [&](const Key& key, const ServerError& error) {
    throw_if_fatal(error);
    if (plain_type(key.type) != nullptr) return refused.push_back(key);
    on_skip_(key.name, "the target cannot take this " + key.type + ": " + error.what());
  };
  if (keys.empty()) return refused;

  std::vector<Value> values;
  try {
    values = read(keys, true);
  } catch (const ServerError& error) {
    if (keys.size() == 1) {
      refuse(keys[0], error);
      return refused;
    }
    for (const Key& key : keys) {
      for (Key& one : copy_by_dump({&key, 1})) refused.push_back(std::move(one));
    }
    return refused;
  }

  std::vector<Command> restores;
  std::vector<const Key*> restored;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!values[i].exists) continue;
    restores.emplace_back("RESTORE", keys[i].name, values[i].deadline, values[i].data.string(),
                          "REPLACE", "ABSTTL");
    restored.push_back(&keys[i]);
  }
  vanished_ += keys.size() - restored.size();
  std::vector<Reply> replies;
  try {
    replies = target_.pipeline(restores);
  } catch (const ConnectionError& error) {
    // A server closes the connection on a payload over its limit for one argument. The key may
    // still fit if it is copied element by element.
    if (restored.size() != 1 || !error.may_have_run()) throw;
    refuse(*restored[0], ServerError(error.what()));
  }
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (replies[i].is_error()) {
      refuse(*restored[i], ServerError(replies[i].error()));
    } else {
      ++copied_;
    }
  }
  return refused;
}

// An error for one key fails the whole transaction, so a group that fails is retried one key at a
// time.
void Copier::copy_by_type(std::span<const Key> keys) {
  if (keys.empty()) return;
  try {
    write_by_type(keys, read(keys, false));
  } catch (const ServerError& error) {
    throw_if_fatal(error);
    if (keys.size() == 1) return on_skip_(keys[0].name, error.what());
    for (const Key& key : keys) copy_by_type({&key, 1});
  }
}

void Copier::write_by_type(std::span<const Key> keys, std::span<const Value> values) {
  const std::vector<std::vector<Command>> field_commands = field_deadlines(keys, values);
  std::vector<Command> commands;
  std::vector<std::string_view> left_out;
  std::uint64_t written = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!values[i].exists) continue;
    if (!field_commands[i].empty() && !target_has_field_ttls_) {
      // If the hash were copied without its field TTLs, those fields would never expire.
      left_out.push_back(keys[i].name);
      continue;
    }
    add_writes(*plain_type(keys[i].type), keys[i].name, values[i].data, commands);
    commands.insert(commands.end(), field_commands[i].begin(), field_commands[i].end());
    if (values[i].deadline != 0)
      commands.emplace_back("PEXPIREAT", keys[i].name, values[i].deadline);
    ++written;
  }
  if (!commands.empty()) transact(target_, commands);
  copied_ += written;
  vanished_ += keys.size() - written - left_out.size();
  for (const std::string_view name : left_out) {
    on_skip_(name, "its fields have TTLs of their own, which the target does not support");
  }
}

// For each key, the commands that give its hash fields their own deadlines.
std::vector<std::vector<Command>> Copier::field_deadlines(std::span<const Key> keys,
                                                          std::span<const Value> values) {
  std::vector<std::vector<Command>> commands(keys.size());
  if (!source_has_field_ttls_) return commands;
  std::vector<Command> queries;
  std::vector<std::size_t> hashes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].type != "hash" || !values[i].exists) continue;
    const std::vector<Reply>& words = values[i].data.array();
    Command& query = queries.emplace_back("HPEXPIRETIME", keys[i].name, "FIELDS", words.size() / 2);
    for (std::size_t word = 0; word < words.size(); word += 2) query.add(words[word].string());
    hashes.push_back(i);
  }
  const std::vector<Reply> replies = source_.pipeline(queries);
  for (std::size_t reply = 0; reply < replies.size(); ++reply) {
    const std::size_t i = hashes[reply];
    const std::vector<Reply>& deadlines = replies[reply].array();
    for (std::size_t field = 0; field < deadlines.size(); ++field) {
      const std::string& name = values[i].data.array().at(2 * field).string();
      const std::int64_t deadline = deadlines[field].integer();
      if (deadline == -1) continue;
      // The deadline is negative if the field has gone since it was read. A deadline in the past
      // then removes it from the target too.
      commands[i].emplace_back("HPEXPIREAT", keys[i].name,
                               deadline < 0 ? 1 : on_target_clock(deadline), "FIELDS", 1, name);
    }
  }
  return commands;
}

}  // namespace dewar::client::tool
