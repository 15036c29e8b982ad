// The RDB file reader on any bytes. It must find the same records, and the same fault, however the
// bytes are divided as they arrive.
#include <cstdlib>
#include <vector>

#include "server/rdb/file_reader.h"

namespace {

namespace rdb = dewar::server::rdb;
using Record = rdb::FileReader::Record;

// Each window is a fresh copy, so a sanitizer sees any use of an old one.
class Reading final : rdb::Source, rdb::Sink {
 public:
  Reading(std::string_view bytes, std::size_t step) : bytes_(bytes), step_(step) {}

  // Returns a checksum of all that it has found, or zero if the file is refused.
  std::uint64_t run() {
    try {
      rdb::FileReader file(*this);
      for (Record record = file.next(); record != Record::End; record = file.next()) {
        note(record == Record::Library ? file.text() : file.name());
        note(std::to_string(file.db() + static_cast<std::uint64_t>(file.expiry())));
        if (record == Record::Key) file.read_value(*this);
      }
      if (file.position() + file.unread_bytes() != given_) std::abort();
      return checksum_ | 1;
    } catch (const rdb::FileError&) {
      return 0;
    }
  }

 private:
  std::string_view read_more(std::size_t unread) override {
    const std::string_view window = bytes_.substr(given_ - unread, unread + step_);
    given_ += window.size() - unread;
    window_ = std::vector<char>(window.begin(), window.end());
    return {window_.data(), window_.size()};
  }
  void begin(rdb::Kind kind) override { checksum_ += static_cast<unsigned>(kind); }
  bool add(const Entry& entry) override {
    note(entry.text);
    note(entry.value);
    return ++entries_ < 100'000;
  }
  void note(std::string_view text) { checksum_ = rdb::crc64(text, checksum_); }

  const std::string_view bytes_;
  const std::size_t step_;
  std::size_t given_ = 0;
  std::vector<char> window_;
  std::uint64_t checksum_ = 0;
  std::size_t entries_ = 0;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (Reading(bytes, size + 1).run() != Reading(bytes, 1 + size % 16).run()) std::abort();
  return 0;
}
