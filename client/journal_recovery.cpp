#include "client/journal_recovery.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "dewar/journal.h"

namespace dewar::client {
namespace {

using LinesByOffset = std::map<std::uint64_t, std::string>;

LinesByOffset lines_of_runs(const std::vector<Reply>& hash,
                            const std::set<std::string_view>& runs) {
  LinesByOffset lines;
  for (std::size_t i = 0; i + 1 < hash.size(); i += 2) {
    const std::string_view field = hash[i].string();
    const std::size_t colon = field.find(':');
    if (colon == std::string_view::npos || !runs.contains(field.substr(0, colon))) continue;
    std::uint64_t offset = 0;
    if (std::from_chars(field.data() + colon + 1, field.data() + field.size(), offset).ec ==
        std::errc{}) {
      lines[offset] = hash[i + 1].string() + '\n';
    }
  }
  return lines;
}

// Throws unless every line fits: it leaves no gap, and covers nothing but its own bytes or a power
// cut's zeros.
std::uint64_t count_missing_lines(const LinesByOffset& lines, const File& file,
                                  const std::string& key) {
  std::uint64_t end = file.size();
  std::uint64_t missing = 0;
  for (const auto& [offset, text] : lines) {
    const std::string found = offset > end ? std::string() : file.read(offset, text.size());
    const auto fits = [](char has, char wanted) { return has == wanted || has == '\0'; };
    if (offset > end || !std::equal(found.begin(), found.end(), text.begin(), fits)) {
      throw Error(file.path() + " has changed since its last writer died: Dewar holds a record " +
                  "for offset " + std::to_string(offset) + " that does not fit. Put the file " +
                  "back, or save the records and delete the hash " + key);
    }
    end = std::max(end, offset + text.size());
    missing += found == text ? 0 : 1;
  }
  return missing;
}

// A last line with no newline is a torn, unacknowledged record if a writer died. Otherwise it is
// someone else's text, and is kept.
void end_last_line(const File& file, bool writer_died) {
  const std::uint64_t size = file.size();
  const std::uint64_t from = size - std::min<std::uint64_t>(size, Journal::kMaxRecordBytes + 1);
  const std::string tail = file.read(from, size - from);
  if (tail.empty() || tail.back() == '\n') return;
  const std::size_t newline = tail.rfind('\n');
  if (writer_died && newline != std::string::npos) {
    file.truncate(from + newline + 1);
  } else if (writer_died && from == 0) {
    file.truncate(0);
  } else {
    file.write(size, "\n");
  }
}

}  // namespace

std::uint64_t recover_journal(Connection& server, const std::string& key, const File& file) {
  const Reply reply = server.call({"HGETALL", key});
  const std::vector<Reply>& hash = reply.array();
  std::set<std::string_view> runs;
  Command forget{"HDEL", key};
  for (std::size_t i = 0; i < hash.size(); i += 2) {
    const std::string& field = hash[i].string();
    if (field.find(':') == std::string::npos) runs.insert(field);
    forget.add(field);
  }

  const LinesByOffset lines = lines_of_runs(hash, runs);
  const std::uint64_t missing = count_missing_lines(lines, file, key);
  // Even those that seem to be there: after a failed sync they may be in the kernel's cache alone.
  for (const auto& [offset, text] : lines) file.write(offset, text);
  end_last_line(file, !runs.empty());
  file.sync();
  if (!hash.empty()) server.call(forget);
  return missing;
}

}  // namespace dewar::client
