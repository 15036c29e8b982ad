// The fields of an INFO reply. This header is not installed.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace dewar::client {

class Info {
 public:
  using Fields = std::map<std::string, std::string, std::less<>>;

  Info() = default;
  explicit Info(std::string_view reply);

  // These return an empty string or zero for a field that the server does not have.
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  // One part of a field such as "db0:keys=3,expires=1".
  [[nodiscard]] double number(std::string_view name, std::string_view part) const;
  // The fields whose names start with `prefix`, named by what follows it.
  [[nodiscard]] Fields with_prefix(std::string_view prefix) const;

 private:
  Fields fields_;
};

}  // namespace dewar::client
