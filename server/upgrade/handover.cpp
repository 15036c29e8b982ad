#include "server/upgrade/handover.h"

#include <algorithm>
#include <climits>

#include "proto/numbers.h"
#include "proto/parser.h"
#include "server/config/table.h"

namespace dewar::server {
namespace {

using config::Error;
using config::Words;

constexpr std::string_view kSignature = "dewar-handover";
// By Transport and by Subscription.
constexpr std::string_view kTransportNames[] = {"tcp", "tls", "unix"};
constexpr std::string_view kTopicRecords[] = {"channels", "patterns", "shard-channels"};

constexpr std::pair<std::string_view, Modes> kModeNames[] = {
    {"unauthenticated", kUnauthenticated},
    {"multi", kInMulti},
    {"monitor", kMonitoring},
    {"reply-off", kReplyOff},
    {"reply-skip", kReplySkip},
    {"no-touch", kNoTouch},
    {"tracking", kTracking},
    {"bcast", kBroadcast},
    {"optin", kOptIn},
    {"optout", kOptOut},
    {"noloop", kNoLoop},
    {"caching", kCaching},
};
constexpr std::pair<std::string_view, bool CarriedConnection::*> kFlagNames[] = {
    {"no-evict", &CarriedConnection::no_evict},
    {"closing", &CarriedConnection::closing},
    {"watching", &CarriedConnection::watching},
    {"multi-aborted", &CarriedConnection::multi_aborted},
};

class RecordWriter {
 public:
  explicit RecordWriter(proto::Buffer& out) : out_(out) {}

  // A field is a text or a number. The last may be a list of texts.
  template <class... Fields>
  void operator()(const Fields&... fields) {
    out_.array((words_in(fields) + ...));
    (put(fields), ...);
  }

 private:
  static std::size_t words_in(const Words& list) { return list.size(); }
  static std::size_t words_in(const auto& /*field*/) { return 1; }
  void put(std::string_view text) { out_.bulk(text); }
  void put(std::integral auto number) { out_.bulk_integer(static_cast<std::int64_t>(number)); }
  void put(const Words& list) {
    for (const std::string& word : list) out_.bulk(word);
  }

  proto::Writer out_;
};

// Reads one record's fields in order.
class RecordFields {
 public:
  explicit RecordFields(Args words) : kind(words.front()), rest_(words.subspan(1)) {}

  std::string text() {
    if (rest_.empty()) refuse();
    return std::string(std::exchange(rest_, rest_.subspan(1)).front());
  }
  std::int64_t number(std::int64_t most = INT64_MAX) {
    const std::int64_t value = proto::parse_integer(text()).value_or(-1);
    if (value < 0 || value > most) refuse();
    return value;
  }
  bool flag() { return number(1) != 0; }
  int descriptor() { return static_cast<int>(number(INT_MAX)); }
  Words list() { return {rest_.begin(), rest_.end()}; }
  Words request() {
    if (rest_.empty()) refuse();
    return list();
  }
  [[noreturn]] void refuse() const {
    throw Error(
        "the previous program's state has a record that this release does not understand: " +
        config::shown(kind));
  }

  const std::string_view kind;

 private:
  Args rest_;
};

void write_settings(RecordWriter& record, const Settings& settings) {
  const Settings defaults;
  for (const config::Setting* setting : config::all_settings()) {
    const std::string value = setting->codec.format(settings);
    record("setting", setting->name, value, value == setting->codec.format(defaults));
  }
  for (const auto& [name, value] : settings.inert) record("inert", name, value);
  for (const UserLine& line : settings.users)
    record("user-line", line.name, line.origin, line.rules);
  for (const Renaming& renaming : settings.renamings)
    record("rename", renaming.from, renaming.to, renaming.origin);
  record("config-file", settings.config_file);
}

// A setting that this release lacks matters only if it is in use.
void read_setting(RecordFields& fields, Settings& settings) {
  const std::string name = fields.text();
  const std::string value = fields.text();
  const bool is_default = fields.flag();
  if (const config::Setting* setting = config::find_setting(name)) {
    if (value == setting->codec.format(settings)) return;
    config::blaming("bad " + name, [&] { setting->codec.parse(settings, value); });
  } else if (!is_default) {
    throw Error(
        fmt::format("the setting {} is in use, and this release lacks it", config::shown(name)));
  }
}

bool read_settings_record(RecordFields& fields, Settings& settings) {
  if (fields.kind == "setting") {
    read_setting(fields, settings);
  } else if (fields.kind == "inert") {
    const std::string name = fields.text();
    settings.inert[name] = fields.text();
  } else if (fields.kind == "user-line") {
    UserLine& line = settings.users.emplace_back();
    line.name = fields.text();
    line.origin = fields.text();
    line.rules = fields.list();
  } else if (fields.kind == "rename") {
    settings.renamings.push_back({fields.text(), fields.text(), fields.text()});
  } else if (fields.kind == "config-file") {
    settings.config_file = fields.text();
  } else {
    return false;
  }
  return true;
}

void write_connection(RecordWriter& record, const CarriedConnection& c) {
  record("connection", c.id, c.origin.address, c.origin.local_address, c.origin.fd,
         c.origin.unix_socket, c.created, c.last_active, c.user, c.db,
         c.protocol == proto::Version::Resp3, c.labels.name, c.labels.library,
         c.labels.library_version, c.input, c.output);
  for (const auto& [name, mode] : kModeNames) {
    if ((c.modes & mode) != 0) record(name);
  }
  for (const auto& [name, flag] : kFlagNames) {
    if (c.*flag) record(name);
  }
  for (const Words& request : c.queued) record("queued", request);
  for (std::size_t kind = 0; kind < c.topics.size(); ++kind) {
    if (!c.topics[kind].empty()) record(kTopicRecords[kind], c.topics[kind]);
  }
  if ((c.modes & kTracking) != 0) record("tracked", c.redirect, c.prefixes);
  if (!c.blocked_request.empty())
    record("blocked", c.block_position, c.block_deadline, c.blocked_request);
}

CarriedConnection read_connection(RecordFields& fields) {
  CarriedConnection c;
  c.id = fields.number();
  c.origin = {fields.text(), fields.text(), fields.descriptor(), fields.flag()};
  c.created = fields.number();
  c.last_active = fields.number();
  c.user = fields.text();
  c.db = static_cast<storage::Db>(fields.number(storage::kDatabases - 1));
  c.protocol = fields.flag() ? proto::Version::Resp3 : proto::Version::Resp2;
  c.labels = {fields.text(), fields.text(), fields.text()};
  c.input = fields.text();
  c.output = fields.text();
  return c;
}

// For the records that follow a connection's own.
void read_connection_detail(RecordFields& fields, CarriedConnection& c) {
  const auto named = [&](const auto& entry) { return entry.first == fields.kind; };
  if (const auto* mode = std::ranges::find_if(kModeNames, named); mode != std::end(kModeNames)) {
    c.modes |= mode->second;
  } else if (const auto* flag = std::ranges::find_if(kFlagNames, named);
             flag != std::end(kFlagNames)) {
    c.*flag->second = true;
  } else if (const auto* kind = std::ranges::find(kTopicRecords, fields.kind);
             kind != std::end(kTopicRecords)) {
    c.topics[kind - kTopicRecords] = fields.list();
  } else if (fields.kind == "queued") {
    c.queued.push_back(fields.request());
  } else if (fields.kind == "tracked") {
    c.redirect = fields.number();
    c.prefixes = fields.list();
  } else if (fields.kind == "blocked") {
    c.block_position = fields.number();
    c.block_deadline = fields.number();
    c.blocked_request = fields.request();
  } else {
    fields.refuse();
  }
}

void read_record(RecordFields& fields, Handover& to) {
  CarriedClients& clients = to.clients;
  if (read_settings_record(fields, to.settings)) return;
  if (fields.kind == "process") {
    to.release = fields.text();
    to.program = fields.text();
    to.upgrades_done = fields.number();
    to.upgrades_refused = fields.number();
    to.paused_at = fields.number();
  } else if (fields.kind == "user") {
    to.users.push_back({fields.text(), fields.list(), "the users in force"});
  } else if (fields.kind == "script") {
    to.scripts.push_back({fields.text(), fields.flag()});
  } else if (fields.kind == "listener") {
    const auto* name = std::ranges::find(kTransportNames, fields.text());
    if (name == std::end(kTransportNames)) fields.refuse();
    to.listeners.push_back(
        {fields.descriptor(), Transport(name - kTransportNames), fields.text(), fields.flag()});
  } else if (fields.kind == "clients") {
    clients.last_id = fields.number();
    clients.pause = {fields.number(), fields.number()};
  } else if (fields.kind == "connection") {
    clients.connections.push_back(read_connection(fields));
  } else if (!clients.connections.empty()) {
    read_connection_detail(fields, clients.connections.back());
  } else {
    fields.refuse();
  }
}

}  // namespace

Settings Handover::settings_for_users() const {
  Settings changed = settings;
  changed.aclfile.clear();
  changed.users = users;
  return changed;
}

proto::Buffer encode(const Handover& handover) {
  proto::Buffer bytes;
  RecordWriter record(bytes);
  record(kSignature, kHandoverVersion);
  record("process", handover.release, handover.program, handover.upgrades_done,
         handover.upgrades_refused, handover.paused_at);
  write_settings(record, handover.settings);
  for (const UserLine& user : handover.users) record("user", user.name, user.rules);
  for (const CachedScript& script : handover.scripts)
    record("script", script.source, script.loaded);
  for (const Handover::Listener& listener : handover.listeners) {
    record("listener", kTransportNames[static_cast<std::size_t>(listener.transport)], listener.fd,
           listener.address, listener.for_metrics);
  }
  const CarriedClients& clients = handover.clients;
  record("clients", clients.last_id, clients.pause.writes, clients.pause.reads);
  for (const CarriedConnection& connection : clients.connections)
    write_connection(record, connection);
  record("end");
  return bytes;
}

Handover decode_handover(std::string_view bytes) {
  constexpr proto::ParseLimits kLimits{INT32_MAX, INT64_MAX / 2};
  proto::Parser parser;
  std::vector<std::string_view> words;
  const auto next_record = [&] {
    proto::Progress progress;
    words.clear();
    if (!bytes.starts_with('*') ||
        parser.parse(bytes, kLimits, progress, words) != proto::Parse::Complete || words.empty()) {
      throw Error("the previous program's state is cut short or damaged");
    }
    bytes.remove_prefix(parser.consumed());
    return RecordFields(words);
  };

  RecordFields first = next_record();
  if (first.kind != kSignature) first.refuse();
  if (const std::int64_t version = first.number(); version > kHandoverVersion) {
    throw Error(
        fmt::format("the previous program's state has version {}, and this release reads {}",
                    version, kHandoverVersion));
  }
  Handover handover;
  while (true) {
    RecordFields fields = next_record();
    if (fields.kind == "end") return handover;
    read_record(fields, handover);
  }
}

}  // namespace dewar::server
