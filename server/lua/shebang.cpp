#include "server/lua/shebang.h"

#include <algorithm>
#include <vector>

#include "proto/parser.h"
#include "server/base/text.h"

namespace dewar::server::lua {
namespace {

constexpr std::string_view kShebang = "#!";
constexpr std::size_t kMaxShebangBytes = 4096;

// Splits the line as an inline command is split. Returns no words if it is malformed or too long.
std::vector<std::string> shebang_words(std::string_view source) {
  proto::Parser parser;
  proto::Progress progress;
  std::vector<std::string_view> words;
  const proto::Parse outcome =
      parser.parse(source.substr(0, kMaxShebangBytes), {}, progress, words);
  if (outcome != proto::Parse::Complete) return {};
  return {words.begin(), words.end()};
}

}  // namespace

ScriptFlags script_flag_named(std::string_view name) {
  for (std::size_t bit = 0; bit < kScriptFlagNames.size(); ++bit) {
    if (name == kScriptFlagNames[bit]) return static_cast<ScriptFlags>(1U << bit);
  }
  return 0;
}

ScriptHeader parse_script_header(std::string_view source) {
  if (!source.starts_with(kShebang)) return {.body = source};
  const std::size_t newline = source.find('\n');
  if (newline == std::string_view::npos) return {"ERR Invalid script shebang"};
  const std::vector<std::string> words = shebang_words(source);
  if (words.empty()) return {"ERR Invalid engine in script shebang"};
  if (words[0] != "#!lua") return {"ERR Unexpected engine in script shebang: " + words[0]};

  constexpr std::string_view kOption = "flags=";
  ScriptFlags flags = 0;
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (!words[i].starts_with(kOption)) return {"ERR Unknown lua shebang option: " + words[i]};
    const std::string_view list = std::string_view(words[i]).substr(kOption.size());
    for (std::size_t at = 0; !list.empty() && at <= list.size();) {
      const std::string name(list.substr(at, list.find(',', at) - at));
      const ScriptFlags flag = script_flag_named(name);
      if (flag == 0) return {"ERR Unexpected flag in script shebang: " + name};
      flags |= flag;
      at += name.size() + 1;
    }
  }
  return {.body = source.substr(newline), .flags = flags};
}

LibraryHeader parse_library_header(std::string_view source) {
  if (!source.starts_with(kShebang)) return {"ERR Missing library metadata"};
  const std::vector<std::string> words = shebang_words(source);
  if (words.empty()) return {"ERR Invalid library metadata"};

  constexpr std::string_view kOption = "name=";
  std::string name;
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (!to_lower(words[i]).starts_with(kOption)) {
      return {"ERR Invalid metadata value given: " + words[i]};
    }
    if (i > 1) return {"ERR Invalid metadata value, name argument was given multiple times"};
    name = words[i].substr(kOption.size());
  }
  if (words.size() == 1) return {"ERR Library name was not given"};
  if (!is_valid_name(name)) return {std::string(kBadName)};
  const std::string engine = words[0].substr(kShebang.size());
  if (!equals_ignoring_case(engine, "lua")) return {"ERR Engine '" + engine + "' not found"};
  return {.body = source.substr(source.find('\n')), .name = name};
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && std::all_of(name.begin(), name.end(), [](char c) {
    return (to_lower(c) >= 'a' && to_lower(c) <= 'z') || (c >= '0' && c <= '9') || c == '_';
  });
}

}  // namespace dewar::server::lua
