// Reads the RDB files of Redis and Valkey, a record at a time. It is safe on any bytes, and keeps
// no more of them than one string.
#pragma once

#include <stdexcept>

#include "server/rdb/value_reader.h"

namespace dewar::server::rdb {

// It says what is wrong and where, and holds no text from the file.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Every call throws FileError, and whatever the source throws.
class FileReader final : Source, ValueReader {
 public:
  enum class Record : std::uint8_t {
    Key,        // read_value() must follow
    ModuleKey,  // its value, which only that module can use, has been skipped
    ModuleData,
    Aux,
    Library,
    End,  // the checksum has been verified
  };

  // Reads the header.
  explicit FileReader(Source& source);

  [[nodiscard]] Record next();
  void read_value(Sink& sink);

  // Of the latest record. A library has only a text, and a module's data only a name.
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] std::uint64_t db() const { return db_; }
  [[nodiscard]] std::int64_t expiry() const { return expiry_; }  // zero for none
  [[nodiscard]] Encoding encoding() const { return encoding_; }

  [[nodiscard]] std::uint16_t version() const { return version_; }
  // How many bytes have been used, and how many of the source's last result have not.
  [[nodiscard]] std::uint64_t position() const { return before_ + window_.size() - unread_bytes(); }
  [[nodiscard]] std::size_t unread_bytes() const { return bytes_.remaining(); }

 private:
  std::string_view read_more(std::size_t unread) override;
  [[nodiscard]] bool skip_prefix(Opcode opcode);
  void read_module_name();
  void skip_module_values();
  void verify_checksum();
  void throw_if_failed(Outcome outcome) const;

  Source& source_;
  ByteReader bytes_{static_cast<Source&>(*this)};
  std::string_view window_;     // the source's last result
  std::uint64_t before_ = 0;    // the bytes before it
  std::uint64_t checksum_ = 0;  // of those
  bool source_ended_ = false;
  std::uint16_t version_ = 0;

  std::uint64_t record_start_ = 0;
  std::string name_;
  std::string text_;
  std::uint64_t db_ = 0;
  std::int64_t expiry_ = 0;
  Encoding encoding_ = Encoding::String;
};

}  // namespace dewar::server::rdb
