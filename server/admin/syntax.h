// Turns a command's syntax line into the tree of arguments that COMMAND DOCS describes.
//
//   key [NX | XX] [EX seconds] <LEFT | RIGHT> field value [field value ...]
//
// A word with no lower-case letter is a token, [ ] is optional, < > groups, and ... repeats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dewar::server {

struct SyntaxArgument {
  std::string name;
  std::string_view type;  // "key", "string", "pure-token", "oneof" or "block"
  std::string token{};
  bool optional = false;
  bool multiple = false;
  bool multiple_token = false;  // each repeat has the token again
  std::vector<SyntaxArgument> arguments{};
};

[[nodiscard]] std::vector<SyntaxArgument> parse_syntax(std::string_view syntax);

}  // namespace dewar::server
