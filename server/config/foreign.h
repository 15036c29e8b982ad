// The directives of Redis and Valkey that are not settings here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/config/settings.h"
#include "server/config/values.h"

namespace dewar::server::config {

// A setting of Redis's that programs read or set through CONFIG, and that has no effect here.
struct InertSetting {
  std::string_view name;
  std::string_view initial;
  std::string_view alias{};
  // If this is set, the value states a fact about the server and cannot change. The text says why,
  // in the error that CONFIG SET gives.
  std::string_view fixed_because{};

  [[nodiscard]] std::string get(const Settings& settings) const;
  void set(Settings& settings, std::string_view value) const;  // throws Error
};

[[nodiscard]] std::span<const InertSetting> inert_settings();
// Names are in lower case throughout.
[[nodiscard]] const InertSetting* find_inert_setting(std::string_view name);

// Returns every directive that a file may hold without any effect, the inert settings included.
[[nodiscard]] const Words& ignorable_directives();

// Throws Error if running without this directive would be unsafe. Otherwise returns whether it can
// be ignored.
[[nodiscard]] bool may_ignore(std::string_view name, std::string_view value);

// Returns the setting or directive that `name` is most likely a typo for, or nothing if none is
// close.
[[nodiscard]] std::string nearest_name(std::string_view name);

}  // namespace dewar::server::config
