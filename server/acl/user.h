// A user: its passwords and its selectors, and the rules that change them.
#pragma once

#include "server/acl/selector.h"
#include "server/config/values.h"

namespace dewar::server::acl {

inline constexpr std::string_view kDefaultUser = "default";

// A rule that cannot be applied. what() gives the reason alone, since the rule may be a password.
struct BadRule : config::Error {
  BadRule(const std::string& reason, std::string_view text, std::size_t at, bool open = false)
      : Error(reason), rule(text), position(at), unclosed(open) {}

  std::string rule;
  std::size_t position;  // of its first word
  bool unclosed;         // it begins a selector that does not end
};

// Returns the SHA-256 of the password, in lower-case hexadecimal.
[[nodiscard]] std::string hash_password(std::string_view password);

class User {
 public:
  // A new user is off, and may do nothing. Throws config::Error if the name is unfit.
  User(std::string_view name, const RuleContext& context);

  // Applies the rules in order. A selector may be spread over several words. If this throws
  // BadRule, some rules have been applied, so call it on a copy.
  void apply(Args rules, const RuleContext& context);
  // What requirepass does: makes this the only password, or asks for none if it is empty.
  void set_only_password(std::string_view password);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool enabled() const { return enabled_; }
  [[nodiscard]] bool takes_any_password() const { return any_password_; }
  [[nodiscard]] const std::vector<std::string>& password_hashes() const { return hashes_; }
  [[nodiscard]] bool has_password(std::string_view hash) const;
  // The first holds the rules that were given outside parentheses.
  [[nodiscard]] std::span<const Selector> selectors() const { return selectors_; }
  [[nodiscard]] bool unrestricted() const { return unrestricted_; }

  // As ACL GETUSER lists them: "on", "nopass".
  [[nodiscard]] std::vector<std::string_view> flags() const;
  // The line of ACL LIST, "user alice on #... ~* &* +@all", which reads back as an equal user.
  [[nodiscard]] std::string describe() const;

  friend bool operator==(const User&, const User&) = default;

 private:
  void apply_rule(std::string_view rule, const RuleContext& context);
  void apply_password_rule(std::string_view rule);
  void add_selector(std::string_view rules, const RuleContext& context);

  std::string name_;
  bool enabled_ = false;
  bool any_password_ = false;
  bool skips_sanitizing_ = false;  // it is only remembered: RESTORE always checks its payload
  bool unrestricted_ = false;
  std::vector<std::string> hashes_;
  std::vector<Selector> selectors_;
};

}  // namespace dewar::server::acl
