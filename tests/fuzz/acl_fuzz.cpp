// The input is an ACL file, and then rules for ACL SETUSER with \1 before each. Whatever is
// accepted must come back unchanged from ACL SAVE and from CONFIG REWRITE.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "server/acl/sources.h"
#include "server/commands/families.h"
#include "server/config/rewrite.h"

namespace {

using namespace dewar::server;

class AclFile final : public config::Files {
 public:
  explicit AclFile(std::string content) : content_(std::move(content)) {}
  [[nodiscard]] std::string read(const std::string& /*path*/) const override { return content_; }

 private:
  std::string content_;
};

void require_same(const acl::UserTable& a, const acl::UserTable& b) {
  const auto same = [](const auto& x, const auto& y) {
    // First arguments may come back in another order, so the users are not compared whole.
    return x.user->describe() == y.user->describe() &&
           x.user->unrestricted() == y.user->unrestricted();
  };
  if (!std::equal(a.all().begin(), a.all().end(), b.all().begin(), b.all().end(), same)) {
    std::abort();
  }
}

// Dropping the rules that later ones override must not change what is allowed.
void require_same_commands(const acl::User& a, const acl::User& b, acl::Catalog commands) {
  const std::string_view request[] = {"", "0"};
  for (std::size_t i = 0; i < a.selectors().size(); ++i) {
    for (std::size_t id = 0; id < commands.size(); ++id) {
      if (a.selectors()[i].allows_command(id, request) !=
          b.selectors()[i].allows_command(id, request)) {
        std::abort();
      }
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const CommandTable table(command_families());
  const acl::Catalog commands = table.catalog();
  std::vector<std::string_view> parts;
  for (std::string_view rest(reinterpret_cast<const char*>(data), size);;) {
    parts.push_back(rest.substr(0, rest.find('\1')));
    if (parts.back().size() == rest.size()) break;
    rest.remove_prefix(parts.back().size() + 1);
  }

  Settings settings;
  settings.aclfile = "fuzz.acl";
  if (size % 2 != 0) settings.acl_pubsub_default = PubSubDefault::AllChannels;
  std::optional<acl::UserTable> users;
  try {
    users = acl::load_users(commands, settings, AclFile(std::string(parts[0])));
    acl::User user = users->default_user();
    user.apply(Args(parts).subspan(1), acl::rule_context(commands, settings));
    users->put(std::move(user));
  } catch (const config::Error&) {
    return 0;
  }

  const AclFile saved(acl::acl_file_text(*users));
  const acl::UserTable loaded = acl::load_users(commands, settings, saved);
  require_same(*users, loaded);
  require_same_commands(users->default_user(), loaded.default_user(), commands);

  Settings wanted;
  wanted.users = acl::user_lines(*users, commands, wanted);
  config::Reader reader(saved);
  reader.read_text(config::rewritten("user old on\n", "fuzz.conf", wanted, saved), "fuzz.conf");
  require_same(*users, acl::load_users(commands, reader.settings()));
  return 0;
}
