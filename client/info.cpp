#include "client/info.h"

#include <charconv>

namespace dewar::client {
namespace {

double leading_number(std::string_view text) {
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

Info::Info(std::string_view reply) {
  while (!reply.empty()) {
    const std::string_view line = reply.substr(0, reply.find_first_of("\r\n"));
    reply.remove_prefix(std::min(line.size() + 1, reply.size()));
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      fields_.emplace(line.substr(0, colon), line.substr(colon + 1));
    }
  }
}

std::string Info::text(std::string_view name) const {
  const auto field = fields_.find(name);
  return field == fields_.end() ? std::string() : field->second;
}

double Info::number(std::string_view name) const { return leading_number(text(name)); }

double Info::number(std::string_view name, std::string_view part) const {
  const std::string parts = "," + text(name);
  const std::string label = "," + std::string(part) + "=";
  const std::size_t at = parts.find(label);
  return at == std::string::npos ? 0 : leading_number(parts.substr(at + label.size()));
}

Info::Fields Info::with_prefix(std::string_view prefix) const {
  Fields found;
  for (const auto& [name, value] : fields_) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), value);
  }
  return found;
}

}  // namespace dewar::client
