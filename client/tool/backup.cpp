// `dewar backup`: asks for a snapshot as a replica would, and keeps it as an RDB file.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>

#include "client/file.h"
#include "client/info.h"
#include "client/tool/commands.h"
#include "client/tool/text.h"
#include "server/rdb/format.h"

namespace dewar::client::tool {
namespace {

namespace rdb = server::rdb;

constexpr std::size_t kMostHeaderBytes = 1024;
constexpr std::string_view kMarkedHeader = "$EOF:";

// The answer to SYNC is a line and then the file. The line gives either the file's length, or a
// mark that will follow its end.
class Download {
 public:
  explicit Download(const File& file) : file_(file) {}

  // False once the whole file has come, and is sound.
  bool take(std::string_view bytes) {
    held_.append(bytes);
    if (!begun_ && !read_header()) return true;
    const bool complete = length_ ? written_ + held_.size() >= *length_ : held_.ends_with(mark_);
    if (complete) held_.resize(length_ ? *length_ - written_ : held_.size() - mark_.size());
    const std::size_t tail = rdb::kChecksumBytes + (complete ? 0 : mark_.size());
    const std::string_view ready(held_.data(), held_.size() - std::min(tail, held_.size()));
    checksum_ = rdb::crc64(ready, checksum_);
    write(ready.size());
    if (!complete) return true;
    // A server that was told not to compute it leaves it zero.
    const std::uint64_t stored = rdb::ByteReader(held_).little_endian(rdb::kChecksumBytes);
    if (written_ == 0 || (stored != 0 && stored != checksum_))
      throw Error("the snapshot was damaged on its way");
    write(held_.size());
    return false;
  }

  [[nodiscard]] std::uint64_t written() const { return written_; }

 private:
  bool read_header() {
    held_.erase(0, held_.find_first_not_of('\n'));  // signs of life
    const std::size_t end = held_.find("\r\n");
    if (end == std::string::npos && held_.size() < kMostHeaderBytes) return false;
    const std::string_view line = std::string_view(held_).substr(0, end);
    std::uint64_t length = 0;
    if (line.starts_with(kMarkedHeader) && line.size() > kMarkedHeader.size()) {
      mark_ = line.substr(kMarkedHeader.size());
    } else if (line.starts_with('$') &&
               std::from_chars(line.begin() + 1, line.end(), length).ptr == line.end()) {
      length_ = length;
    } else {
      throw Error("the server refused: " + printable(line.substr(line.starts_with('-') ? 1 : 0)));
    }
    held_.erase(0, line.size() + 2);
    return begun_ = true;
  }

  void write(std::size_t size) {
    file_.write(written_, std::string_view(held_).substr(0, size));
    written_ += size;
    held_.erase(0, size);
  }

  const File& file_;
  bool begun_ = false;
  std::optional<std::uint64_t> length_;
  std::string mark_;
  std::string held_;
  std::uint64_t written_ = 0;
  std::uint64_t checksum_ = 0;
};

std::uint64_t download(Connection& server, const File& file, bool for_valkey) {
  // Valkey sends no hash with deadlines unless it may use its own format.
  const Command info{"INFO", "server"};
  const Reply about = server.pipeline({&info, 1}).front();
  for_valkey |= !about.is_error() && Info(about.string()).text("server_name") == "valkey";
  // An old server refuses some of these, and does without.
  std::vector<Command> wishes{{"REPLCONF", "capa", "eof"}, {"REPLCONF", "rdb-only", 1}};
  if (for_valkey) wishes.emplace_back("REPLCONF", "version", "9.0.0");
  server.pipeline(wishes);
  Download download(file);
  server.stream({"SYNC"}, [&](std::string_view bytes) { return download.take(bytes); });
  file.sync();
  return download.written();
}

}  // namespace

int backup(const Options& from, const std::string& path, bool for_valkey) {
  struct stat old {};
  if (stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode))
    throw Error(path + " is not a regular file");
  Connection server(from);
  const File file(path + ".unfinished-" + random_id(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  std::uint64_t bytes = 0;
  try {
    bytes = download(server, file, for_valkey);
    if (std::rename(file.path().c_str(), path.c_str()) != 0) throw_errno("replace", path);
  } catch (...) {
    unlink(file.path().c_str());
    throw;
  }
  sync_parent(canonical_path(path));
  fmt::print("Wrote {} from {} to {}.\n", human_bytes(static_cast<double>(bytes)), from.address(),
             path);
  return 0;
}

}  // namespace dewar::client::tool
