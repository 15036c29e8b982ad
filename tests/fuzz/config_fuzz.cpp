// The input is a configuration file, then the file that it includes, then flags, with \1 between.
// Whatever is accepted must survive CONFIG REWRITE.
#include <cstdint>
#include <cstdlib>
#include <set>

#include "server/config/foreign.h"
#include "server/config/rewrite.h"
#include "server/config/table.h"

namespace {

namespace config = dewar::server::config;
using dewar::server::Settings;

class OneFile final : public config::Files {
 public:
  explicit OneFile(std::string content) : content_(std::move(content)) {}
  [[nodiscard]] std::string read(const std::string& /*path*/) const override { return content_; }
  [[nodiscard]] config::Words match(const std::string& /*pattern*/) const override {
    return {"a", "b"};
  }

 private:
  std::string content_;
};

bool same_settings(const Settings& a, const Settings& b) {
  for (const config::Setting* setting : config::all_settings()) {
    if (setting->codec.format(a) != setting->codec.format(b)) return false;
  }
  for (const config::InertSetting& inert : config::inert_settings()) {
    if (inert.get(a) != inert.get(b)) return false;
  }
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  config::Words parts(1);
  for (const std::uint8_t byte : std::span(data, size)) {
    if (byte == 1) {
      parts.emplace_back();
    } else {
      parts.back() += static_cast<char>(byte);
    }
  }
  if (parts.size() < 2) parts.emplace_back();
  const OneFile files(parts[1]);
  config::Reader reader(files);
  try {
    reader.read_text(parts[0], "fuzz.conf");
    reader.read_flags(std::span(parts).subspan(2));
    config::check_together(reader.settings());
  } catch (const config::Error&) {
    return 0;
  }

  // A user in an included file cannot be removed, so here the users stay. acl_fuzz changes them.
  std::set<std::string> names;
  for (const auto& user : reader.settings().users) {
    if (!names.insert(user.name).second) return 0;  // start-up refuses this
    if (user.origin == config::kCommandLine) return 0;
  }
  Settings defaults;
  defaults.users = reader.settings().users;
  for (const Settings& wanted : {reader.settings(), defaults}) {
    config::Reader again(files);
    again.read_text(config::rewritten(parts[0], "fuzz.conf", wanted, files), "fuzz.conf");
    if (!same_settings(again.settings(), wanted)) std::abort();
  }
  return 0;
}
