#include "storage/base/backlog_text.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

namespace dewar::storage {
namespace {

constexpr std::size_t kRespHeaderBytes = 24;
constexpr std::size_t kKeptTextBytes = std::size_t{1} << 20;

char* put_line_end(char* at) {
  *at++ = '\r';
  *at++ = '\n';
  return at;
}

char* put_resp_header(char* at, char type, std::size_t count) {
  *at++ = type;
  return put_line_end(std::to_chars(at, at + kRespHeaderBytes - 3, count).ptr);
}

}  // namespace

SelectCommand::SelectCommand(Db db) {
  constexpr std::string_view kStart = "*2\r\n$6\r\nSELECT\r\n";
  const std::string number = std::to_string(db);
  char* at = put_resp_header(std::copy(kStart.begin(), kStart.end(), bytes_), '$', number.size());
  size_ = put_line_end(std::copy(number.begin(), number.end(), at)) - bytes_;
}

char* BacklogText::room(std::size_t bytes) {
  if (bytes_.size() - size_ < bytes) bytes_.resize(std::max(size_ + bytes + 256, 2 * size_));
  return bytes_.data() + size_;
}

void BacklogText::append(std::string_view bytes) {
  std::copy(bytes.begin(), bytes.end(), room(bytes.size()));
  size_ += bytes.size();
}

void BacklogText::begin(Db db, std::size_t words) {
  if (db != kAnyDb && db != last_db_) {
    if (first_db_ == kAnyDb) {
      first_db_ = db;
    } else {
      append(SelectCommand(db).bytes());
    }
    last_db_ = db;
  }
  char* const start = room(kRespHeaderBytes);
  size_ += put_resp_header(start, '*', words) - start;
  ++commands_;
}

void BacklogText::word(std::string_view text) {
  char* const start = room(kRespHeaderBytes + text.size() + 2);
  char* const body = put_resp_header(start, '$', text.size());
  size_ += put_line_end(std::copy(text.begin(), text.end(), body)) - start;
}

void BacklogText::add(Db db, std::span<const std::string_view> words) {
  begin(db, words.size());
  for (const std::string_view text : words) word(text);
}

void BacklogText::relay(std::string_view bytes, Db selected) {
  append(bytes);
  last_db_ = selected;
}

void BacklogText::enclose() {
  constexpr std::string_view kMulti = "*1\r\n$5\r\nMULTI\r\n";
  if (commands_ < 2) return;
  append("*1\r\n$4\r\nEXEC\r\n");
  room(kMulti.size());
  char* const start = bytes_.data() + finished_;
  std::memmove(start + kMulti.size(), start, size_ - finished_);
  std::copy(kMulti.begin(), kMulti.end(), start);
  size_ += kMulti.size();
  commands_ = 0;
}

void BacklogText::roll_back() noexcept {
  size_ = finished_;
  commands_ = 0;
  last_db_ = finished_db_;
  if (finished_db_ == kAnyDb) first_db_ = kAnyDb;
  if (size_ == 0) drop_finished();
}

void BacklogText::drop_finished() noexcept {
  size_ -= finished_;
  if (size_ != 0) {
    std::memmove(bytes_.data(), bytes_.data() + finished_, size_);
    first_db_ = last_finished_db();
  } else {
    first_db_ = last_db_ = kAnyDb;
    if (bytes_.size() > kKeptTextBytes) std::string().swap(bytes_);
  }
  finished_ = 0;
  finished_db_ = kAnyDb;
}

}  // namespace dewar::storage
