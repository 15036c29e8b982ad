#include "server/clients/monitors.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/clock.h"
#include "server/base/text.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

// It hides too much rather than too little, because a mistyped command still holds the password.
bool is_secret_argument(std::string_view name, Args args, std::size_t i) {
  const auto follows = [&](std::size_t distance, std::string_view word) {
    return i > distance && equals_ignoring_case(args[i - distance], word);
  };
  if (name == "auth") return i > 0;
  if (name.starts_with("acl")) return i > 1;
  if (name == "hello") return follows(1, "auth") || follows(2, "auth");
  if (name == "migrate") return follows(1, "auth") || follows(1, "auth2") || follows(2, "auth2");
  return name == "config|set" &&
         (follows(1, "requirepass") || follows(1, "masterauth") || follows(1, "tls-key-file-pass"));
}

std::string_view shown_argument(std::string_view command, Args args, std::size_t i) {
  return is_secret_argument(command, args, i) ? "(redacted)" : args[i];
}

std::string monitor_line(const Client& client, bool from_script, storage::Db db,
                         std::string_view command, Args args) {
  std::string source = from_script ? "lua" : client.origin.address;
  if (!from_script && client.origin.unix_socket) source = "unix:" + source.erase(source.rfind(':'));
  const std::int64_t now = unix_micros();
  std::string line = fmt::format("{}.{:06} [{} {}]", now / 1'000'000, now % 1'000'000, db, source);
  for (std::size_t i = 0; i < args.size(); ++i) {
    line += ' ';
    append_quoted(line, shown_argument(command, args, i));
  }
  return line;
}

}  // namespace

void Monitors::add(Client& client) {
  if (client.has(kMonitoring)) return;
  const std::lock_guard lock(mutex_);
  monitors_.push_back(&client);
  client.set_modes(kMonitoring, true);
  modes_.set(kMonitored, true);
}

void Monitors::remove(Client& client) noexcept {
  if (!client.has(kMonitoring)) return;
  const std::lock_guard lock(mutex_);
  std::erase(monitors_, &client);
  client.set_modes(kMonitoring, false);
  modes_.set(kMonitored, !monitors_.empty());
}

void Monitors::show(const Client& client, bool from_script, storage::Db db,
                    std::string_view command, Args args) const noexcept {
  best_effort([&] {
    proto::Buffer encoded;
    proto::Writer(encoded).simple(monitor_line(client, from_script, db, command, args));
    const std::shared_lock lock(mutex_);
    for (Client* const monitor : monitors_) monitor->send(encoded.view());
  });
}

std::vector<std::string> abridge(std::string_view command, Args args) {
  constexpr std::size_t kMaxArguments = 32;
  constexpr std::size_t kMaxBytes = 128;
  const std::size_t kept = args.size() > kMaxArguments ? kMaxArguments - 1 : args.size();
  std::vector<std::string> out;
  for (std::size_t i = 0; i < kept; ++i) {
    const std::string_view arg = shown_argument(command, args, i);
    out.emplace_back(arg.substr(0, kMaxBytes));
    if (arg.size() > kMaxBytes) {
      out.back() += fmt::format("... ({} more bytes)", arg.size() - kMaxBytes);
    }
  }
  if (kept < args.size()) out.push_back(fmt::format("... ({} more arguments)", args.size() - kept));
  return out;
}

}  // namespace dewar::server
