#include "server/config/codecs.h"

#include <fmt/core.h>

#include <algorithm>

#include "proto/numbers.h"
#include "server/base/text.h"

namespace dewar::server::config {
namespace {

constexpr std::size_t kMaxTextBytes = 4096;
constexpr std::size_t kMaxListWords = 16;

Words parse_list(std::string_view value) {
  Words words = split_blanks(parse_text(value));
  if (words.size() > kMaxListWords) throw Error(fmt::format("at most {} values", kMaxListWords));
  return words;
}

Words split_at(std::string_view text, char separator) {
  Words parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

struct ClientClass {
  std::string_view name;
  OutputLimit Settings::*limit;
};
// CONFIG GET lists the first three.
constexpr ClientClass kClientClasses[] = {{"normal", &Settings::output_limit_normal},
                                          {"slave", &Settings::output_limit_replica},
                                          {"pubsub", &Settings::output_limit_pubsub},
                                          {"replica", &Settings::output_limit_replica}};

void parse_output_limits(Settings& settings, std::string_view value) {
  const Words words = parse_list(value);
  if (words.empty() || words.size() % 4 != 0) {
    throw Error("Wrong number of arguments in buffer limit configuration.");
  }
  for (std::size_t i = 0; i < words.size(); i += 4) {
    const auto* found =
        std::find_if(std::begin(kClientClasses), std::end(kClientClasses),
                     [&](const ClientClass& c) { return equals_ignoring_case(c.name, words[i]); });
    if (found == std::end(kClientClasses)) {
      throw Error("Invalid client class specified in buffer limit configuration.");
    }
    OutputLimit& limit = settings.*found->limit;
    limit.hard = parse_size(words[i + 1], 0, kMaxInt64);
    limit.soft = parse_size(words[i + 2], 0, kMaxInt64);
    limit.soft_seconds = parse_integer(words[i + 3], 0, kMaxInt32);
  }
}

std::string format_output_limits(const Settings& settings) {
  Words classes;
  for (const ClientClass& c : std::span(kClientClasses).first(3)) {
    const OutputLimit& limit = settings.*c.limit;
    classes.push_back(
        fmt::format("{} {} {} {}", c.name, limit.hard, limit.soft, limit.soft_seconds));
  }
  return join(classes);
}

void parse_client_memory(Settings& settings, std::string_view value) {
  settings.maxmemory_clients = value.ends_with('%')
                                   ? -parse_integer(value.substr(0, value.size() - 1), 0, 100)
                                   : parse_size(value, 0, kMaxInt64);
}

std::string format_client_memory(const Settings& settings) {
  const std::int64_t value = settings.maxmemory_clients;
  return value < 0 ? fmt::format("{}%", -value) : std::to_string(value);
}

// In the order that CONFIG GET spells them.
constexpr std::pair<char, std::uint32_t> kEventLetters[] = {
    {'A', notify::kAll},       {'g', notify::kGeneric},  {'$', notify::kString},
    {'l', notify::kList},      {'s', notify::kSet},      {'h', notify::kHash},
    {'z', notify::kSortedSet}, {'x', notify::kExpired},  {'e', notify::kEvicted},
    {'t', notify::kStream},    {'d', notify::kModule},   {'n', notify::kNewKey},
    {'K', notify::kKeyspace},  {'E', notify::kKeyevent}, {'m', notify::kKeyMiss},
};

void parse_keyspace_events(Settings& settings, std::string_view value) {
  std::uint32_t events = 0;
  for (const char c : value) {
    const auto* found = std::find_if(std::begin(kEventLetters), std::end(kEventLetters),
                                     [c](const auto& entry) { return entry.first == c; });
    if (found == std::end(kEventLetters)) {
      throw Error("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.");
    }
    events |= found->second;
  }
  settings.notify_keyspace_events = events;
}

std::string format_keyspace_events(const Settings& settings) {
  std::string letters;
  std::uint32_t left = settings.notify_keyspace_events;
  for (const auto& [letter, bits] : kEventLetters) {
    if ((left & bits) != bits) continue;
    letters += letter;
    left &= ~bits;
  }
  return letters;
}

void parse_percentiles(Settings& settings, std::string_view value) {
  std::vector<double> percentiles;
  for (const std::string& word : parse_list(value)) {
    const double percentile = proto::parse_double(word).value_or(-1);
    if (percentile < 0 || percentile > 100) throw Error("each must be a number from 0 to 100");
    percentiles.push_back(percentile);
  }
  settings.latency_tracking_info_percentiles = std::move(percentiles);
}

std::string format_percentiles(const Settings& settings) {
  Words words;
  for (const double percentile : settings.latency_tracking_info_percentiles) {
    words.push_back(fmt::format("{}", percentile));
  }
  return join(words);
}

void parse_tls_protocols(Settings& settings, std::string_view value) {
  constexpr std::string_view kProtocols = "TLSv1.2|TLSv1.3";
  Words words = parse_list(value);
  for (std::string& word : words) word = choice_at(kProtocols, parse_choice(word, kProtocols));
  settings.tls_protocols = join(words);
}

void parse_version(Settings& settings, std::string_view value) {
  const Words parts = split_at(parse_text(value), '.');
  const auto is_small_number = [](const std::string& part) {
    return !part.empty() && part.size() <= 3 &&
           part.find_first_not_of("0123456789") == std::string::npos;
  };
  if (parts.size() != 3 || !std::all_of(parts.begin(), parts.end(), is_small_number)) {
    throw Error("argument must be a version such as 7.4.0");
  }
  settings.compat_version = value;
}

// Unlike other text settings, a password may hold any bytes.
void parse_password(Settings& settings, std::string_view value) {
  if (value.size() > kMaxTextBytes) throw Error(fmt::format("at most {} bytes", kMaxTextBytes));
  settings.requirepass = value;
}

void parse_replicaof(Settings& s, std::string_view value) {
  const Words words = split_blanks(value);
  if (words.empty() || (words.size() == 2 && equals_ignoring_case(words[0], "no") &&
                        equals_ignoring_case(words[1], "one"))) {
    s.replicaof = {};
    return;
  }
  if (words.size() != 2 || !is_host_name(words[0])) throw Error("it takes a host and a port");
  s.replicaof = {words[0], static_cast<std::uint16_t>(parse_integer(words[1], 1, 65535))};
}

std::string format_replicaof(const Settings& s) {
  return s.replicaof ? s.replicaof.host + ' ' + std::to_string(s.replicaof.port) : "";
}

void parse_announce_ip(Settings& s, std::string_view value) {
  if (!value.empty() && !is_host_name(value)) throw Error("it takes a host's name or address");
  s.replica_announce_ip = value;
}

void parse_dbfilename(Settings& s, std::string_view value) {
  if (value.find('/') != std::string_view::npos) throw Error("it is a name in dir, not a path");
  s.dbfilename = parse_text(value);
}

}  // namespace

std::string parse_text(std::string_view value) {
  if (value.size() > kMaxTextBytes) throw Error(fmt::format("at most {} bytes", kMaxTextBytes));
  if (value.find('\0') != std::string_view::npos) throw Error("argument must not hold a NUL byte");
  return std::string(value);
}

std::size_t parse_choice(std::string_view value, std::string_view choices) {
  const Words names = split_at(choices, '|');
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (equals_ignoring_case(names[i], value)) return i;
  }
  throw Error("argument(s) must be one of the following: " + join(names, ", "));
}

std::string_view choice_at(std::string_view choices, std::size_t position) {
  while (position-- > 0) choices.remove_prefix(choices.find('|') + 1);
  return choices.substr(0, choices.find('|'));
}

constexpr Codec kBindCodec{Form::List, "address...",
                           [](Settings& s, std::string_view value) { s.bind = parse_list(value); },
                           [](const Settings& s) { return join(s.bind); }};
constexpr Codec kSocketModeCodec{
    Form::Word, "octal",
    [](Settings& s, std::string_view value) {
      s.unixsocketperm = parse_integer(value, 0, 0777, 8);
    },
    [](const Settings& s) { return fmt::format("{:o}", s.unixsocketperm); }};
constexpr Codec kPasswordCodec{Form::Secret, "password", parse_password,
                               [](const Settings& s) { return s.requirepass; }};
constexpr Codec kTlsProtocolsCodec{Form::List, "protocol...", parse_tls_protocols,
                                   [](const Settings& s) { return s.tls_protocols; }};
constexpr Codec kClientMemoryCodec{Form::Word, "size|percent%", parse_client_memory,
                                   format_client_memory};
constexpr Codec kOutputLimitsCodec{Form::List, "class hard soft seconds", parse_output_limits,
                                   format_output_limits};
constexpr Codec kKeyspaceEventsCodec{Form::Word, "letters", parse_keyspace_events,
                                     format_keyspace_events};
constexpr Codec kPercentilesCodec{Form::List, "percentile...", parse_percentiles,
                                  format_percentiles};
constexpr Codec kVersionCodec{Form::Word, "version", parse_version,
                              [](const Settings& s) { return s.compat_version; }};
constexpr Codec kReplicaOfCodec{Form::List, "host port", parse_replicaof, format_replicaof};
constexpr Codec kAnnounceIpCodec{Form::Word, "host", parse_announce_ip,
                                 [](const Settings& s) { return s.replica_announce_ip; }};
constexpr Codec kFileNameCodec{Form::Word, "name", parse_dbfilename,
                               [](const Settings& s) { return s.dbfilename; }};

}  // namespace dewar::server::config

bool dewar::server::is_host_name(std::string_view text) {
  return !text.empty() && text.size() <= 255 && std::all_of(text.begin(), text.end(), [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view(".:-_%").find(c) != std::string_view::npos;
  });
}
