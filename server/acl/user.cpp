#include "server/acl/user.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <algorithm>

namespace dewar::server::acl {

std::string hash_password(std::string_view password) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  // OpenSSL allocates a context, and that is the only way in which this can fail.
  const auto* const data = reinterpret_cast<const unsigned char*>(password.data());
  if (SHA256(data, password.size(), digest.data()) == nullptr) throw std::bad_alloc();
  return to_hex(digest);
}

User::User(std::string_view name, const RuleContext& context)
    : name_(name), selectors_{Selector(context)} {
  if (!is_one_word(name)) throw config::Error("Usernames can't contain spaces or null characters");
  if (name.empty() || name.size() > kMaxWordBytes) {
    throw config::Error(fmt::format("Usernames must have 1 to {} bytes", kMaxWordBytes));
  }
}

void User::apply(Args rules, const RuleContext& context) {
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const std::size_t first = i;
    std::string rule(rules[i]);
    while (rule.starts_with('(') && !rule.ends_with(')')) {
      if (++i == rules.size()) throw BadRule("Unmatched parenthesis", rules[first], first, true);
      rule.append(" ").append(rules[i]);
    }
    try {
      if (!rule.empty()) apply_rule(rule, context);
    } catch (const config::Error& error) {
      throw BadRule(error.what(), rule, first);
    }
  }
  unrestricted_ = std::any_of(selectors_.begin(), selectors_.end(), [](const Selector& selector) {
    return selector.allows_everything();
  });
}

void User::apply_rule(std::string_view rule, const RuleContext& context) {
  const auto is = [rule](std::string_view word) { return equals_ignoring_case(rule, word); };
  if (is("on") || is("off")) {
    enabled_ = is("on");
  } else if (is("nopass") || is("resetpass")) {
    any_password_ = is("nopass");
    hashes_.clear();
  } else if (is("sanitize-payload") || is("skip-sanitize-payload")) {
    skips_sanitizing_ = is("skip-sanitize-payload");
  } else if (is("clearselectors")) {
    selectors_.erase(selectors_.begin() + 1, selectors_.end());
  } else if (is("reset")) {
    *this = User(name_, context);
  } else if (rule.find_first_of("><#!") == 0) {
    apply_password_rule(rule);
  } else if (rule.starts_with('(')) {
    add_selector(rule.substr(1, rule.size() - 2), context);
  } else {
    selectors_.front().apply(rule, context.commands);
  }
}

// > and < add and remove a password, and # and ! do so by its hash.
void User::apply_password_rule(std::string_view rule) {
  const bool in_clear = rule[0] == '>' || rule[0] == '<';
  const std::string hash = in_clear ? hash_password(rule.substr(1)) : std::string(rule.substr(1));
  if (hash.size() != std::size_t{2} * SHA256_DIGEST_LENGTH ||
      hash.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw config::Error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal "
        "characters");
  }
  if (rule[0] == '<' || rule[0] == '!') {
    if (std::erase(hashes_, hash) != 0) return;
    throw config::Error("The password you are trying to remove from the user does not exist");
  }
  any_password_ = false;
  if (std::find(hashes_.begin(), hashes_.end(), hash) != hashes_.end()) return;
  require_room(hashes_.size());
  hashes_.push_back(hash);
}

void User::add_selector(std::string_view rules, const RuleContext& context) {
  require_room(selectors_.size() - 1);
  Selector selector(context);
  for (const std::string& rule : config::split_blanks(rules)) {
    // Once it was saved, such a rule would be read back as the end of the selector.
    if (rule.ends_with(')')) throw config::Error("Syntax error");
    selector.apply(rule, context.commands);
  }
  selectors_.push_back(std::move(selector));
}

void User::set_only_password(std::string_view password) {
  hashes_.clear();
  any_password_ = password.empty();
  if (!any_password_) hashes_.push_back(hash_password(password));
}

bool User::has_password(std::string_view hash) const {
  return std::any_of(hashes_.begin(), hashes_.end(),
                     [hash](const std::string& known) { return equals_secret(hash, known); });
}

std::vector<std::string_view> User::flags() const {
  std::vector<std::string_view> names{enabled_ ? "on" : "off"};
  if (any_password_) names.emplace_back("nopass");
  names.emplace_back(skips_sanitizing_ ? "skip-sanitize-payload" : "sanitize-payload");
  return names;
}

std::string User::describe() const {
  std::string line = "user " + name_;
  for (const std::string_view flag : flags()) line.append(" ").append(flag);
  for (const std::string& hash : hashes_) line.append(" #").append(hash);
  line.append(" ").append(selectors_.front().describe());
  for (const Selector& selector : selectors().subspan(1)) {
    line.append(" (").append(selector.describe()).append(")");
  }
  return line;
}

}  // namespace dewar::server::acl
