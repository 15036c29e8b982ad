#include "server/admin/syntax.h"

#include <algorithm>

#include "server/base/text.h"

namespace dewar::server {
namespace {

using Sequence = std::vector<SyntaxArgument>;

bool same_argument(const SyntaxArgument& a, const SyntaxArgument& b) {
  return a.name == b.name && a.type == b.type && a.token == b.token;
}

SyntaxArgument argument_for_word(std::string_view word) {
  if (to_upper(word) == word) return {to_lower(word), "pure-token", std::string(word)};
  const bool is_key = word == "source" || word == "destination" || word.ends_with("key");
  return {std::string(word), is_key ? "key" : "string"};
}

SyntaxArgument group_of(std::string_view type, Sequence members) {
  if (members.size() == 1) return std::move(members[0]);
  SyntaxArgument group{{}, type};
  for (const SyntaxArgument& member : members) {
    group.name += (group.name.empty() ? "" : "_") + member.name;
  }
  group.arguments = std::move(members);
  return group;
}

// A token at the head of a group introduces the rest: "EX seconds", "LIMIT offset count".
SyntaxArgument as_one_argument(Sequence members) {
  const bool introduced = members.size() > 1 && members[0].type == "pure-token" &&
                          !members[0].optional && members[1].token.empty() && !members[1].optional;
  if (!introduced) return group_of("block", std::move(members));
  std::string token = std::move(members[0].token);
  members.erase(members.begin());
  SyntaxArgument argument = group_of("block", std::move(members));
  argument.token = std::move(token);
  return argument;
}

class SyntaxParser {
 public:
  explicit SyntaxParser(std::string_view text) : rest_(text) {}

  // Parses arguments up to a bar, a closing bracket, "..." or the end.
  Sequence sequence() {
    Sequence members;
    for (skip_spaces(); !rest_.empty() && !at("|") && !at("]") && !at(">") && !at("...");
         skip_spaces()) {
      if (take("[")) {
        add_group(members, true);
      } else if (take("<")) {
        add_group(members, false);
      } else {
        const std::string_view word = rest_.substr(0, rest_.find_first_of(" []<>|"));
        rest_.remove_prefix(word.size());
        members.push_back(argument_for_word(word));
      }
    }
    return members;
  }

 private:
  void add_group(Sequence& members, bool optional) {
    Sequence inner = sequence();
    Sequence choices;
    while (take("|")) {
      choices.push_back(as_one_argument(std::move(inner)));
      inner = sequence();
    }
    const bool repeats = take("...");
    skip_spaces();
    take(optional ? "]" : ">");

    // "a b [a b ...]" is one argument that repeats.
    if (repeats && choices.empty() && inner.size() <= members.size() &&
        std::equal(inner.rbegin(), inner.rend(), members.rbegin(), same_argument)) {
      members.resize(members.size() - inner.size());
      optional = false;
    }
    choices.push_back(as_one_argument(std::move(inner)));
    SyntaxArgument group = group_of("oneof", std::move(choices));
    group.optional |= optional;
    group.multiple |= repeats;
    group.multiple_token |= repeats && !group.token.empty();
    members.push_back(std::move(group));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }
  [[nodiscard]] bool at(std::string_view mark) const { return rest_.starts_with(mark); }
  bool take(std::string_view mark) {
    if (!at(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  std::string_view rest_;
};

}  // namespace

std::vector<SyntaxArgument> parse_syntax(std::string_view syntax) {
  // The whole line may be a choice: "ON | OFF".
  const std::string grouped = "<" + std::string(syntax) + ">";
  Sequence all = SyntaxParser(grouped).sequence();
  return all.size() == 1 && all[0].type == "oneof" ? all : SyntaxParser(syntax).sequence();
}

}  // namespace dewar::server
