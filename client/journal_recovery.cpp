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

// Returns how many of the lines the file lacks. Throws if writing a line would leave a gap in the
// file, or would overwrite anything but the same bytes or the zeros that a power cut can leave.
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
  Command delete_fields{"HDEL", key};
  for (std::size_t i = 0; i < hash.size(); i += 2) {
    const std::string& field = hash[i].string();
    if (field.find(':') == std::string::npos) runs.insert(field);
    delete_fields.add(field);
  }

  const LinesByOffset lines = lines_of_runs(hash, runs);
  const std::uint64_t missing = count_missing_lines(lines, file, key);
  // Lines that the file appears to have are written too, because after a failed sync they may be
  // only in the kernel's page cache.
  for (const auto& [offset, text] : lines) file.write(offset, text);
  end_last_line(file, !runs.empty());
  file.sync();
  if (!hash.empty()) server.call(delete_fields);
  return missing;
}

}  // namespace dewar::client
