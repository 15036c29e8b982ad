// The longest common subsequence of two strings.
#include <string>
#include <vector>

#include "server/commands/common/string_access.h"

namespace dewar::server {
namespace lcs_family {
namespace {

using storage::Item;
using storage::Type;

// Bytes of the subsequence that are adjacent in both strings.
struct LcsRun {
  std::size_t in_a = 0;
  std::size_t in_b = 0;
  std::size_t length = 0;
};

// Returns the runs, last one first. It keeps one row of the table of lengths, and one bit for each
// cell with which to trace the path back.
std::vector<LcsRun> common_runs(std::string_view a, std::string_view b) {
  if (a.empty() || b.empty()) return {};
  std::vector<std::uint32_t> lengths(b.size() + 1);
  std::vector<bool> skip_a(a.size() * b.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    std::uint32_t diagonal = 0;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::uint32_t above = lengths[j + 1];
      if (above > lengths[j]) skip_a[i * b.size() + j] = true;
      lengths[j + 1] = a[i] == b[j] ? diagonal + 1 : std::max(above, lengths[j]);
      diagonal = above;
    }
  }

  std::vector<LcsRun> runs;
  for (std::size_t i = a.size(), j = b.size(); i > 0 && j > 0;) {
    if (a[i - 1] != b[j - 1]) {
      --(skip_a[(i - 1) * b.size() + j - 1] ? i : j);
      continue;
    }
    if (runs.empty() || runs.back().in_a != i || runs.back().in_b != j) runs.emplace_back();
    runs.back() = {--i, --j, runs.back().length + 1};
  }
  return runs;
}

struct LcsOptions {
  bool length_only = false;
  bool positions = false;
  bool with_lengths = false;
  std::int64_t min_length = 0;
};

std::optional<LcsOptions> parse_options(Context& c) {
  LcsOptions options;
  for (std::size_t i = 3; i < c.args.size(); ++i) {
    if (c.is(i, "len")) {
      options.length_only = true;
    } else if (c.is(i, "idx")) {
      options.positions = true;
    } else if (c.is(i, "withmatchlen")) {
      options.with_lengths = true;
    } else if (c.is(i, "minmatchlen") && i + 1 < c.args.size()) {
      const auto min_length = c.integer(++i);
      if (!min_length) return std::nullopt;
      options.min_length = *min_length;
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  if (options.length_only && options.positions) {
    c.reply.error("ERR If you want both the length and indexes, please just use IDX.");
    return std::nullopt;
  }
  return options;
}

void reply_with_positions(Context& c, std::vector<LcsRun> runs, const LcsOptions& options) {
  std::erase_if(runs, [&](const LcsRun& run) {
    return static_cast<std::int64_t>(run.length) < options.min_length;
  });
  c.reply.array(runs.size());
  for (const LcsRun& run : runs) {
    c.reply.array(options.with_lengths ? 3 : 2);
    for (const std::size_t first : {run.in_a, run.in_b}) {
      c.reply.array(2);
      c.reply.integer(first);
      c.reply.integer(first + run.length - 1);
    }
    if (options.with_lengths) c.reply.integer(run.length);
  }
}

void lcs(Context& c) {
  const Item first = c.find(c.key(1));
  const Item second = c.find(c.key(2));
  if ((first && first.type != Type::String) || (second && second.type != Type::String)) {
    return c.reply.error("ERR The specified keys must contain string values");
  }
  const auto options = parse_options(c);
  if (!options) return;
  // Redis's limit on its table of four-byte cells. Here it mainly bounds the time.
  if ((string_length(c, first) + 1) * (string_length(c, second) + 1) * 4 > max_string_bytes(c)) {
    return c.reply.error(
        "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len");
  }

  const std::string_view a = first ? c.txn().string(first) : "";
  std::vector<LcsRun> runs = common_runs(a, second ? c.txn().string(second) : "");
  std::string common;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    common += a.substr(run->in_a, run->length);
  }

  if (options->length_only) return c.reply.integer(common.size());
  if (!options->positions) return c.reply.bulk(common);
  c.reply.map(2);
  c.reply.bulk("matches");
  reply_with_positions(c, std::move(runs), *options);
  c.reply.bulk("len");
  c.reply.integer(common.size());
}

constexpr CommandSpec kCommands[] = {
    {"lcs", lcs, -3, kReadOnly, kTwoKeys, Group::String, "7.0.0",
     "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
     "Works out the longest subsequence that two strings share."},
};

}  // namespace
}  // namespace lcs_family

CommandFamily lcs_commands() { return lcs_family::kCommands; }

}  // namespace dewar::server
