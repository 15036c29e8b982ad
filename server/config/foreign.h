// The directives of Redis and Valkey that are not settings here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/config/settings.h"
#include "server/config/values.h"

namespace dewar::server::config {

// One that programs read or set through CONFIG. It has no effect.
struct InertSetting {
  std::string_view name;
  std::string_view initial;
  std::string_view alias{};
  // If set, the value tells clients a fact about the server and cannot change. This says why.
  std::string_view fixed_because{};

  [[nodiscard]] std::string get(const Settings& settings) const;
  void set(Settings& settings, std::string_view value) const;  // throws Error
};

[[nodiscard]] std::span<const InertSetting> inert_settings();
// Names are in lower case throughout.
[[nodiscard]] const InertSetting* find_inert_setting(std::string_view name);

// Every directive that a file may hold to no effect, the inert settings included.
[[nodiscard]] const Words& ignorable_directives();

// Throws Error if running without this directive would be unsafe. Otherwise true if it is
// ignorable.
[[nodiscard]] bool may_ignore(std::string_view name, std::string_view value);

// The setting or directive that `name` is most likely a typo for. Empty if none is near.
[[nodiscard]] std::string nearest_name(std::string_view name);

}  // namespace dewar::server::config
