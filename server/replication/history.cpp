#include "server/replication/history.h"

#include <fmt/core.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <system_error>

#include "server/base/text.h"

namespace dewar::server::replication {

std::string random_id() {
  std::array<unsigned char, kIdBytes / 2> bytes{};
  if (getrandom(bytes.data(), bytes.size(), 0) < 0) {
    throw std::system_error(errno, std::generic_category(), "getrandom");
  }
  return to_hex(bytes);
}

bool is_id(std::string_view text) {
  return text.size() == kIdBytes &&
         text.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

void History::branch(std::string new_id, std::uint64_t end) {
  if (new_id == id) return;
  std::erase_if(ancestors, [&](const Ancestor& earlier) { return earlier.id == new_id; });
  if (shared) ancestors.insert(ancestors.begin(), {id, end});
  if (ancestors.size() > kMostAncestors) ancestors.pop_back();
  id = std::move(new_id);
  shared = false;
}

bool History::includes(std::string_view other_id, std::uint64_t offset) const {
  return !id.empty() &&
         (other_id == id || std::any_of(ancestors.begin(), ancestors.end(), [&](const auto& each) {
            return each.id == other_id && offset <= each.end;
          }));
}

const std::string& History::best_known_id(std::uint64_t end) const {
  return !shared && !ancestors.empty() && ancestors.front().end == end ? ancestors.front().id : id;
}

// One line of words: the id, shared, incomplete, the source, the losses, and each ancestor's id and
// end. An empty word is a dash.
std::string History::encode() const {
  std::string text = fmt::format("{} {:d} {:d} {} {}", id.empty() ? "-" : id, shared, incomplete,
                                 source.empty() ? "-" : source, losses);
  for (const Ancestor& each : ancestors) text += fmt::format(" {} {}", each.id, each.end);
  return text;
}

std::optional<History> History::decode(const std::string& text) {
  History history;
  std::istringstream in(text);
  if (!(in >> history.id >> history.shared >> history.incomplete >> history.source >>
        history.losses)) {
    return std::nullopt;
  }
  if (!is_id(history.id)) history.id.clear();
  if (history.source == "-") history.source.clear();
  for (Ancestor each; in >> each.id >> each.end && is_id(each.id);) {
    history.ancestors.push_back(each);
  }
  return history;
}

}  // namespace dewar::server::replication
