// `dewar import --file`. It reads the RDB file twice: to check all of it, and then to copy it.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include "client/file.h"
#include "client/tool/commands.h"
#include "client/tool/import_report.h"
#include "client/tool/restorer.h"
#include "server/rdb/file_reader.h"

namespace dewar::client::tool {
namespace {

namespace rdb = server::rdb;
using Record = rdb::FileReader::Record;

class MappedFile {
 public:
  explicit MappedFile(const std::string& path) {
    const File file(path, O_RDONLY);
    const std::size_t size = file.size();
    if (size == 0) return;
    void* const at = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.fd(), 0);
    if (at == MAP_FAILED) throw_errno("map", path);
    madvise(at, size, MADV_SEQUENTIAL);
    bytes_ = {static_cast<const char*>(at), size};
  }
  ~MappedFile() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// One reading of the file, which shows its progress and keeps no value.
class Pass final : rdb::Source, rdb::Sink {
 public:
  Pass(std::string_view bytes, Progress& progress)
      : bytes_(bytes), progress_(progress), file_(*this) {}

  [[nodiscard]] rdb::FileReader& file() { return file_; }

  // After Record::Key. The result is the value as the file has it.
  std::string_view skip_value() {
    const std::uint64_t start = file_.position();
    file_.read_value(*this);
    return bytes_.substr(start, file_.position() - start);
  }

 private:
  std::string_view read_more(std::size_t unread) override {
    constexpr std::size_t kStepBytes = 1 << 20;
    const std::string_view window = bytes_.substr(given_ - unread, unread + kStepBytes);
    given_ += window.size() - unread;
    progress_.update(given_, bytes_.size());
    return window;
  }
  void begin(rdb::Kind /*kind*/) override {}
  bool add(const Entry& /*entry*/) override { return true; }

  const std::string_view bytes_;
  Progress& progress_;
  std::size_t given_ = 0;
  rdb::FileReader file_;
};

// Returns the number of keys.
std::uint64_t check_file(std::string_view bytes, ImportReport& report) {
  Progress progress("checking");
  Pass pass(bytes, progress);
  rdb::FileReader& file = pass.file();
  std::uint64_t keys = 0;
  for (Record record = file.next(); record != Record::End; record = file.next()) {
    if (record == Record::Key) {
      pass.skip_value();
      ++keys;
    } else if (record == Record::ModuleKey) {
      progress.hide();
      report.skip_key(file.db(), file.name(),
                      "it belongs to the module " + std::string(file.text()));
    }
  }
  if (file.position() != bytes.size()) {
    throw rdb::FileError(fmt::format(
        "it goes on after its end at byte {}, as an append-only file does", file.position()));
  }
  return keys;
}

}  // namespace

int import_file(const std::string& path, const Options& to) {
  const MappedFile mapped(path);
  Connection target(to);
  ImportReport report(target, to);
  std::uint64_t keys = 0;
  try {
    keys = check_file(mapped.bytes(), report);
  } catch (const rdb::FileError& error) {
    throw Error(path + " cannot be imported, and nothing has been changed: " + error.what());
  }
  fmt::print(stderr, "Copying {} from {} to {}\n", counted(keys, "key"), path, to.address());

  Pass pass(mapped.bytes(), report.progress());
  rdb::FileReader& file = pass.file();
  Restorer restorer(target, report, file.version());
  for (Record record = file.next(); record != Record::End; record = file.next()) {
    if (record == Record::Key) {
      restorer.add(
          {file.db(), std::string(file.name()), file.expiry(), file.encoding(), pass.skip_value()});
    } else if (record == Record::Library) {
      const std::string_view code = file.text();
      report.load_library(code.substr(0, code.find('\n')), code);
    }
  }
  restorer.flush();
  return report.finish(restorer.copied(), restorer.expired(), "had expired");
}

}  // namespace dewar::client::tool
