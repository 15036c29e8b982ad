#include "server/rdb/file_reader.h"

#include <charconv>

namespace dewar::server::rdb {
namespace {

constexpr std::size_t kFileHeaderBytes = 9;
constexpr std::uint16_t kFirstVersionWithChecksum = 5;

// What a module's data is made of.
enum class ModuleValue : std::uint8_t { End, Signed, Unsigned, Float, Double, String };

}  // namespace

// ValueReader only keeps a reference to bytes_, so it may be given that before it is built.
FileReader::FileReader(Source& source) : ValueReader(bytes_, UINT64_MAX), source_(source) {
  const std::string_view header = bytes_.take(kFileHeaderBytes);
  const bool valkey = header.starts_with("VALKEY");
  const std::string_view digits =
      header.substr(std::min<std::size_t>(valkey ? 6 : 5, header.size()));
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), version_);
  if ((!valkey && !header.starts_with("REDIS")) || parsed.ptr != digits.data() + digits.size() ||
      version_ == 0 || valkey != (version_ >= kFirstValkeyVersion)) {
    throw FileError(bytes_.ok() ? "it is not an RDB file" : "it is too short to be an RDB file");
  }
}

std::string_view FileReader::read_more(std::size_t unread) {
  const std::string_view used = window_.substr(0, window_.size() - unread);
  checksum_ = crc64(used, checksum_);
  before_ += used.size();
  window_ = source_.read_more(unread);
  source_ended_ = window_.size() == unread;
  return window_;
}

void FileReader::throw_if_failed(Outcome outcome) const {
  if (outcome == Outcome::Ok && bytes_.ok()) return;
  const std::string where = "the record at byte " + std::to_string(record_start_);
  if (source_ended_) throw FileError("it is truncated, or damaged: " + where + " has no end");
  if (outcome == Outcome::UnknownType) {
    throw FileError(where + " has the unknown type " + std::to_string(static_cast<int>(encoding_)) +
                    ": it is damaged, or holds what only a newer server can read");
  }
  if (outcome == Outcome::TooLarge) throw FileError(where + " has a string of over 512 MB");
  throw FileError("it is damaged: " + where + " is malformed");
}

// False unless the opcode only says something about the records after it.
bool FileReader::skip_prefix(Opcode opcode) {
  // A deadline of zero or less has passed, and must not be taken for none.
  const auto deadline = [](std::int64_t millis) { return std::max<std::int64_t>(millis, 1); };
  const auto skip_lengths = [this](int count) {
    for (; count > 0; --count) length();
    return true;
  };
  switch (opcode) {
    case Opcode::Select: db_ = length(); return true;
    case Opcode::ExpiryMillis: expiry_ = deadline(bytes_.signed_little_endian(8)); return true;
    case Opcode::ExpirySeconds:
      expiry_ = deadline(bytes_.signed_little_endian(4) * 1000);
      return true;
    case Opcode::Frequency: bytes_.byte(); return true;
    case Opcode::SlotInfo: return skip_lengths(3);
    case Opcode::Resize: return skip_lengths(2);
    case Opcode::Idle: return skip_lengths(1);
    default: return false;
  }
}

FileReader::Record FileReader::next() {
  expiry_ = 0;
  Opcode opcode{};
  do {
    record_start_ = position();
    opcode = static_cast<Opcode>(bytes_.byte());
  } while (skip_prefix(opcode) && bytes_.ok());
  encoding_ = static_cast<Encoding>(opcode);
  const auto read_into = [this](std::string& text) {
    const std::string_view bytes = last_string(text);
    if (bytes.data() != text.data()) text.assign(bytes);
  };
  Record record = Record::Key;
  if (opcode == Opcode::End) {
    verify_checksum();
    record = Record::End;
  } else if (opcode == Opcode::Aux) {
    read_into(name_);
    read_into(text_);
    record = Record::Aux;
  } else if (opcode == Opcode::Library) {
    read_into(text_);
    record = Record::Library;
  } else if (opcode == Opcode::ModuleData) {
    read_module_name();
    name_ = text_;
    skip_module_values();
    record = Record::ModuleData;
  } else if (encoding_ > Encoding::RedisStreamWithReleases) {
    refuse(Outcome::UnknownType);
  } else {
    read_into(name_);
  }
  if (encoding_ == Encoding::Module) {
    read_module_name();
    skip_module_values();
    record = Record::ModuleKey;
  }
  throw_if_failed(outcome_);
  return record;
}

void FileReader::read_value(Sink& sink) {
  throw_if_failed(decode_value(bytes_, encoding_, version_, UINT64_MAX, sink));
}

// A module's id is nine letters of six bits each, and ten bits of version.
void FileReader::read_module_name() {
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  const std::uint64_t id = length();
  text_.clear();
  for (int shift = 58; shift >= 10; shift -= 6) text_ += kLetters[id >> shift & 63];
}

void FileReader::skip_module_values() {
  std::string buffer;
  while (bytes_.ok()) {
    switch (static_cast<ModuleValue>(std::min<std::uint64_t>(length(), 255))) {
      case ModuleValue::End: return;
      case ModuleValue::Signed:
      case ModuleValue::Unsigned: length(); break;
      case ModuleValue::Float: bytes_.take(4); break;
      case ModuleValue::Double: bytes_.take(8); break;
      case ModuleValue::String: last_string(buffer); break;
      default: refuse(Outcome::Malformed);
    }
  }
}

// A writer that was told not to compute it leaves it zero.
void FileReader::verify_checksum() {
  if (version_ < kFirstVersionWithChecksum) return;
  const std::uint64_t computed =
      crc64(window_.substr(0, window_.size() - unread_bytes()), checksum_);
  const std::uint64_t stored = bytes_.little_endian(kChecksumBytes);
  if (stored != 0 && stored != computed) throw FileError("it is damaged: its checksum is wrong");
}

}  // namespace dewar::server::rdb
