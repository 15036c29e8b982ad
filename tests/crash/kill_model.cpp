#include "tests/crash/kill_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace dewar::test {
namespace {

// A key's family says what it holds: string, hash, list, set (unordered), sorted set, counter.
constexpr std::string_view kKeyFamilies = "shluzc";

unsigned keys_in_family(char family) { return family == 's' ? 10 : family == 'c' ? 1 : 2; }

// ARGV is commands, each after its number of words. RENAME may find no source.
constexpr const char* kRunCommandsScript = R"(
  local at = 1
  while at <= #ARGV do
    local last = at + tonumber(ARGV[at])
    local reply = redis.pcall(unpack(ARGV, at + 1, last))
    if type(reply) == 'table' and reply.err and ARGV[at + 1] ~= 'RENAME' then return reply end
    at = last + 1
  end)";

std::string unexpected_error_in(const Reply& reply) {
  if (reply.type == '-' && reply.text != "ERR no such key") return reply.text;
  for (const Reply& item : reply.items) {
    if (std::string error = unexpected_error_in(item); !error.empty()) return error;
  }
  return {};
}

Words command_to_read(char family, const std::string& key) {
  switch (family) {
    case 'h': return {"HGETALL", key};
    case 'l': return {"LRANGE", key, "0", "-1"};
    case 'u': return {"SMEMBERS", key};
    case 'z': return {"ZRANGE", key, "0", "-1", "WITHSCORES"};
    default: return {"GET", key};
  }
}

}  // namespace

ModelledWriter::ModelledWriter(unsigned number, std::uint64_t seed)
    : name_(fmt::format("writer{}", number)), random_(storage::mix(seed) + number) {}

std::string ModelledWriter::pick_key(char family) {
  return fmt::format("{}:{}{}", name_, family, random_.below(keys_in_family(family)));
}

// Values differ from each other along their whole length, so an old or a torn value cannot be
// mistaken for the latest.
std::string ModelledWriter::make_value(bool may_be_large) {
  const std::uint64_t kind = random_.below(may_be_large ? 40 : 38);
  const std::size_t size = 24 + random_.below(kind < 34 ? 100 : kind < 38 ? 6000 : 200'000);
  std::string value = fmt::format("<{} {}>", name_, ++serial_);
  while (value.size() < size) value += value;
  value.resize(size);
  return value;
}

Words ModelledWriter::make_string_command() {
  const std::string key = pick_key('s');
  switch (random_.below(8)) {
    case 0: return {"APPEND", key, make_value(false)};
    case 1: return {"SETRANGE", key, std::to_string(random_.below(5000)), make_value(false)};
    case 2: return {"SET", key, make_value(true), "PXAT", fmt::format("9{:012}", serial_)};
    case 3:
    case 4: {
      Words command{"MSET"};
      for (std::uint64_t i = 2 + random_.below(6); i > 0; --i) {
        command.insert(command.end(), {pick_key('s'), make_value(i == 1)});
      }
      return command;
    }
    default: return {"SET", key, make_value(true)};
  }
}

Words ModelledWriter::make_collection_command() {
  const auto member = [this] { return fmt::format("member{}", random_.below(200)); };
  const std::string score = std::to_string(++serial_);
  switch (random_.below(11)) {
    case 0: return {"HDEL", pick_key('h'), member(), member()};
    case 1: return {"LPOP", pick_key('l')};
    case 2: return {"SREM", pick_key('u'), member(), member()};
    case 3: return {"ZREM", pick_key('z'), member(), member()};
    case 4:
    case 5: return {"HSET", pick_key('h'), member(), make_value(false), member(), score};
    case 6:
    case 7: return {"RPUSH", pick_key('l'), make_value(false), score};
    case 8: return {"SADD", pick_key('u'), member(), member(), member()};
    default: return {"ZADD", pick_key('z'), score, member(), score, member()};
  }
}

Words ModelledWriter::make_command() {
  const char family = random_.below(2) == 0 ? 's' : kKeyFamilies[random_.below(5)];
  switch (random_.below(20)) {
    case 0: return {"DEL", pick_key(family)};
    case 1: return {"DEL", pick_key('s'), pick_key('s'), pick_key(family)};
    case 2:
    case 3: return {"RENAME", pick_key(family), pick_key(family)};
    case 4: return {"PEXPIREAT", pick_key(family), fmt::format("9{:012}", ++serial_)};
    case 5: return {"PERSIST", pick_key(family)};
    default: return random_.below(2) == 0 ? make_string_command() : make_collection_command();
  }
}

ModelledWriter::Request ModelledWriter::make_request() {
  if (random_.below(3) != 0) return {Request::Form::Single, {make_command()}};
  Request request{random_.below(2) == 0 ? Request::Form::Multi : Request::Form::Script, {}};
  const std::string amount = std::to_string(1 + random_.below(1000));
  request.commands.push_back({"INCRBY", kSharedTotal, amount});
  for (std::uint64_t i = random_.below(6); i > 0; --i) request.commands.push_back(make_command());
  request.commands.push_back({"HINCRBY", kSharedLedger, name_, amount});
  request.commands.push_back({"INCRBY", pick_key('c'), amount});
  return request;
}

std::vector<Words> ModelledWriter::on_the_wire(const Request& request) {
  if (request.form == Request::Form::Script) {
    Words call{"EVAL", kRunCommandsScript, "0"};
    for (const Words& command : request.commands) {
      call.push_back(std::to_string(command.size()));
      call.insert(call.end(), command.begin(), command.end());
    }
    return {call};
  }
  std::vector<Words> commands = request.commands;
  if (request.form == Request::Form::Multi) {
    commands.insert(commands.begin(), {"MULTI"});
    commands.push_back({"EXEC"});
  }
  return commands;
}

void ModelledWriter::write_some(RawConnection& server) {
  std::string bytes;
  std::vector<std::size_t> replies;
  for (std::uint64_t depth = 1 + random_.below(12); depth > 0; --depth) {
    const std::vector<Words> commands = on_the_wire(in_flight_.emplace_back(make_request()));
    replies.push_back(commands.size());
    for (const Words& command : commands) {
      bytes += "*" + std::to_string(command.size()) + "\r\n";
      for (const std::string& word : command) {
        bytes.append("$" + std::to_string(word.size()) + "\r\n").append(word).append("\r\n");
      }
    }
  }
  server.send_bytes(bytes);
  for (const std::size_t count : replies) {
    for (std::size_t i = 0; i < count; ++i) {
      unexpected_reply_ += unexpected_error_in(server.read_reply());
    }
    apply_oldest();
    ++acknowledged_;
  }
}

void ModelledWriter::apply_oldest() {
  for (const Words& command : in_flight_.front().commands) apply(command);
  in_flight_.pop_front();
}

void ModelledWriter::apply(const Words& command) {
  const std::string& verb = command[0];
  const std::string& key = command[1];
  if (!key.starts_with(name_)) return;
  const std::size_t size = command.size();
  Value& value = model_[key];
  if (verb == "SET" || verb == "MSET") {
    for (std::size_t i = 1; i < (verb == "SET" ? 2 : size); i += 2) {
      (model_[command[i]] = {}).text = command[i + 1];
    }
    if (verb == "SET" && size == 5) value.deadline = command[4];
  } else if (verb == "APPEND") {
    value.text += command[2];
  } else if (verb == "SETRANGE") {
    const std::size_t at = std::stoul(command[2]);
    value.text.resize(std::max(value.text.size(), at + command[3].size()));
    value.text.replace(at, command[3].size(), command[3]);
  } else if (verb == "INCRBY") {
    value.text = std::to_string(share() + std::stoll(command[2]));
  } else if (verb == "DEL") {
    for (std::size_t i = 1; i < size; ++i) model_[command[i]] = {};
  } else if (verb == "RENAME") {
    if (value != Value()) model_[command[2]] = std::exchange(value, {});
  } else if (verb == "PEXPIREAT" || verb == "PERSIST") {
    value.deadline = size == 3 ? command[2] : "-1";
  } else if (verb == "RPUSH") {
    value.list.insert(value.list.end(), command.begin() + 2, command.end());
  } else if (verb == "LPOP") {
    if (!value.list.empty()) value.list.erase(value.list.begin());
  } else if (verb == "HSET") {
    for (std::size_t i = 2; i < size; i += 2) value.members[command[i]] = command[i + 1];
  } else if (verb == "ZADD") {
    for (std::size_t i = 2; i < size; i += 2) value.members[command[i + 1]] = command[i];
  } else if (verb == "SADD") {
    for (std::size_t i = 2; i < size; ++i) value.members[command[i]] = "";
  } else {
    for (std::size_t i = 2; i < size; ++i) value.members.erase(command[i]);
  }
  std::erase_if(model_, [](const auto& entry) {
    return entry.second.text.empty() && entry.second.list.empty() && entry.second.members.empty();
  });
}

long long ModelledWriter::share() const {
  const auto counter = model_.find(name_ + ":c0");
  return counter == model_.end() ? 0 : std::stoll("0" + counter->second.text);
}

ModelledWriter::Keys ModelledWriter::read_keys(Requester& server) const {
  std::vector<std::pair<char, std::string>> keys;
  for (const char family : kKeyFamilies) {
    for (unsigned i = 0; i < keys_in_family(family); ++i) {
      keys.emplace_back(family, fmt::format("{}:{}{}", name_, family, i));
      server.send(command_to_read(family, keys.back().second));
      server.send({"PEXPIRETIME", keys.back().second});
    }
  }
  Keys found;
  for (const auto& [family, key] : keys) {
    const Reply reply = server.read_reply();
    Value value;
    value.deadline = server.read_reply().text;
    if (reply.type != '*') value.text = reply.text;
    const Words items = reply.texts();
    if (family == 'l') value.list = items;
    for (std::size_t i = 0; family != 'l' && i < items.size(); i += family == 'u' ? 1 : 2) {
      value.members[items[i]] = family == 'u' ? "" : items.at(i + 1);
    }
    if (value.deadline != "-2" || !value.text.empty() || !items.empty()) found[key] = value;
  }
  return found;
}

std::string ModelledWriter::differences(const Keys& found) const {
  const auto describe = [](const Keys& keys, const std::string& key) -> std::string {
    if (!keys.contains(key)) return "nothing";
    const Value& value = keys.at(key);
    return fmt::format("{} bytes {:.24}, {} items, deadline {}", value.text.size(),
                       value.text.c_str(), value.list.size() + value.members.size(),
                       value.deadline);
  };
  Keys either = found;
  either.insert(model_.begin(), model_.end());
  std::string text;
  for (const auto& entry : either) {
    const std::string& key = entry.first;
    if (found.contains(key) && model_.contains(key) && found.at(key) == model_.at(key)) continue;
    text +=
        fmt::format("  {} holds {}, not {}\n", key, describe(found, key), describe(model_, key));
  }
  return text;
}

std::string ModelledWriter::reconcile(Requester& server) {
  if (!unexpected_reply_.empty()) return name_ + " was told: " + unexpected_reply_;
  const Keys found = read_keys(server);
  std::string attempts;
  for (std::size_t kept = 0; found != model_; ++kept) {
    attempts += fmt::format("with {} of the requests in flight:\n{}", kept, differences(found));
    if (in_flight_.empty()) return attempts;
    apply_oldest();
    ++kept_unacknowledged_;
  }
  in_flight_.clear();
  return {};
}

}  // namespace dewar::test
