// One set of permissions: commands, keys and channels. A request must fit one selector as a whole.
#pragma once

#include <string>
#include <vector>

#include "server/acl/catalog.h"
#include "server/base/args.h"

namespace dewar::server::acl {

// The most passwords or selectors of a user, and the most rules of each kind in a selector.
inline constexpr std::size_t kMaxRules = 4096;
// The longest name of a user, and the longest rule that is not a password or a selector.
inline constexpr std::size_t kMaxWordBytes = 4096;

// What a command needs of a key. One that needs neither is content with either.
using Access = std::uint8_t;
inline constexpr Access kRead = 1;
inline constexpr Access kWrite = 2;

// What rules are read against.
struct RuleContext {
  Catalog commands;
  bool all_channels = false;  // acl-pubsub-default: whether a new selector starts with them
};

// Whether the text can stand as one word of an ACL file: it has no blank and no NUL.
[[nodiscard]] bool is_one_word(std::string_view text);
// Throws config::Error if a list of this size has no room for another rule.
void require_room(std::size_t size);

class Selector {
 public:
  explicit Selector(const RuleContext& context);

  // Applies a rule such as "+@read", "%R~cache:*" or "resetchannels". Throws config::Error.
  void apply(std::string_view rule, Catalog commands);

  [[nodiscard]] bool allows_command(std::size_t id, Args args) const;
  [[nodiscard]] bool allows_key(std::string_view key, Access needed) const;
  [[nodiscard]] bool allows_all_keys(Access needed) const;
  // A subscription to a pattern needs that very pattern, and not one that matches it.
  [[nodiscard]] bool allows_channel(std::string_view channel, bool is_pattern) const;
  [[nodiscard]] bool allows_everything() const;

  // These three are the fields of ACL GETUSER.
  [[nodiscard]] std::string describe_commands() const;
  [[nodiscard]] std::string describe_keys() const;
  [[nodiscard]] std::string describe_channels() const;
  // Rules that make this selector out of a new one, whatever acl-pubsub-default is.
  [[nodiscard]] std::string describe() const;

  friend bool operator==(const Selector&, const Selector&) = default;

 private:
  struct KeyPattern {
    std::string glob;
    Access access;
    friend bool operator==(const KeyPattern&, const KeyPattern&) = default;
  };

  void add_key_pattern(std::string_view rule);
  void add_channel_pattern(std::string_view glob);
  void set_all_commands(bool allowed);
  void apply_command_rule(const std::string& rule, Catalog commands);
  void apply_first_argument(std::string_view name, bool allowed, Catalog commands);
  void set_command(std::size_t id, bool allowed);

  // The command rules are kept as they were given, less those that a later one overrides. They
  // start from +@all or from -@all.
  bool from_all_commands_ = false;
  std::vector<std::string> command_rules_;
  // What those rules come to. A command that is not allowed may still be so with a first argument.
  std::vector<bool> commands_;
  std::vector<std::pair<std::size_t, std::string>> first_arguments_;

  bool all_keys_ = false;
  std::vector<KeyPattern> keys_;
  bool all_channels_;
  std::vector<std::string> channels_;
};

}  // namespace dewar::server::acl
