#include "server/acl/sources.h"

#include <fmt/core.h>

#include <map>
#include <set>

namespace dewar::server::acl {
namespace {

User implied_default_user(const RuleContext& context, const Settings& settings) {
  constexpr std::string_view kRules[] = {"on", "~*", "&*", "+@all"};
  User user(kDefaultUser, context);
  user.apply(kRules, context);
  user.set_only_password(settings.requirepass);
  return user;
}

// Any other word could be a password that lacks its ">", or the second half of one.
bool is_safe_to_show(std::string_view rule) { return rule.find_first_of("+-~%&") == 0; }

User user_from(const UserLine& line, const RuleContext& context) {
  User user(line.name, context);
  try {
    user.apply(std::vector<std::string_view>(line.rules.begin(), line.rules.end()), context);
  } catch (const BadRule& bad) {
    throw config::Error(
        fmt::format("rule {} of user {}{}: {}", bad.position + 1, config::shown(line.name),
                    is_safe_to_show(bad.rule) ? ", " + config::shown(bad.rule) : "", bad.what()));
  }
  return user;
}

// As in Redis, words are split at blanks alone, so a quote is part of its password or pattern.
std::vector<UserLine> read_acl_file(std::string_view text, const std::string& path) {
  config::require_text(text, path);
  std::vector<UserLine> lines;
  std::size_t number = 0;
  for (const std::string_view line : config::split_lines(text)) {
    ++number;
    const config::Words words = config::split_blanks(config::without_byte_order_mark(line));
    if (words.empty() || words[0].starts_with('#')) continue;
    const std::string origin = fmt::format("{}:{}", path, number);
    if (words.size() < 2 || !equals_ignoring_case(words[0], "user")) {
      throw config::Error(origin + ": a line must be the word user, a name, and then its rules");
    }
    lines.push_back({words[1], {words.begin() + 2, words.end()}, origin});
  }
  return lines;
}

bool still_gives(const UserLine& line, const User& user, const RuleContext& context) {
  try {
    return user_from(line, context) == user;
  } catch (const config::Error&) {
    return false;  // a change of acl-pubsub-default can make a rule invalid
  }
}

}  // namespace

RuleContext rule_context(Catalog commands, const Settings& settings) {
  return {commands, settings.acl_pubsub_default == PubSubDefault::AllChannels};
}

UserTable load_users(Catalog commands, const Settings& settings, const config::Files& files) {
  const RuleContext context = rule_context(commands, settings);
  const std::string& path = settings.aclfile;
  const std::vector<UserLine> lines =
      path.empty() ? settings.users : read_acl_file(files.read(path), path);
  UserTable users(implied_default_user(context, settings));
  std::set<std::string_view> defined;
  for (const UserLine& line : lines) {
    config::blaming(line.origin, [&] {
      users.put(user_from(line, context));
      if (defined.insert(line.name).second) return;
      throw config::Error(
          fmt::format("Duplicate user '{}' found: define each user in one line", line.name));
    });
  }
  return users;
}

std::string acl_file_text(const UserTable& users) {
  std::string text;
  for (const UserTable::Entry& entry : users.all()) text.append(entry.user->describe()) += '\n';
  return text;
}

std::vector<UserLine> user_lines(const UserTable& users, Catalog commands,
                                 const Settings& settings) {
  const RuleContext context = rule_context(commands, settings);
  std::map<std::string_view, const UserLine*> given;
  // A flag is not copied as it was written, because that would put its password in the file.
  for (const UserLine& line : settings.users) {
    given[line.name] = line.origin == config::kCommandLine ? nullptr : &line;
  }
  std::vector<UserLine> lines;
  for (const UserTable::Entry& entry : users.all()) {
    const User& user = *entry.user;
    const auto found = given.find(user.name());
    if (found != given.end() && found->second != nullptr &&
        still_gives(*found->second, user, context)) {
      lines.push_back(*found->second);
    } else if (entry.id != kDefaultUserId || user != implied_default_user(context, settings)) {
      const config::Words words = config::split_blanks(user.describe());
      lines.push_back({user.name(), {words.begin() + 2, words.end()}});
    }
  }
  return lines;
}

}  // namespace dewar::server::acl
