// The one table of settings. It drives the file, the flags, CONFIG, --help and the docs' list.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/config/settings.h"
#include "server/config/values.h"

namespace dewar::server::config {

// What a value looks like, which also says how it is written in a file.
enum class Form : std::uint8_t {
  Word,
  Size,
  Secret,  // never shown in a message
  List,    // several words
};

struct Codec {
  Form form;
  std::string_view hint;                                      // for people: "yes|no"
  void (*parse)(Settings& settings, std::string_view value);  // throws Error
  std::string (*format)(const Settings& settings);            // as CONFIG GET answers
};

enum class Changes : std::uint8_t {
  AtStart,
  AnyTime,
  Reread,  // a path that CONFIG SET may repeat, to have its file read again, but not change
};

struct Setting {
  std::string_view name;
  Changes changes;
  Codec codec;
  std::string_view help;
  std::string_view alias{};

  // The value as it is best written in a file.
  [[nodiscard]] std::string spell(const Settings& settings) const;
};

struct Topic {
  std::string_view title;
  std::span<const Setting> settings;
};

[[nodiscard]] std::span<const Topic> topics();
[[nodiscard]] const std::vector<const Setting*>& all_settings();
// Finds a setting by its name or alias, in lower case. Returns null if there is none.
[[nodiscard]] const Setting* find_setting(std::string_view name);

[[nodiscard]] std::string_view name(MaxmemoryPolicy policy);

// Throws Error if settings that are each valid cannot work together.
void check_together(const Settings& settings);

}  // namespace dewar::server::config
