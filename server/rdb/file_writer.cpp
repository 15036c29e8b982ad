#include "server/rdb/file_writer.h"

#include <bit>

#include "server/rdb/stream.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/long_string.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server::rdb {
namespace {

constexpr std::size_t kFlushedBytes = std::size_t{128} << 10;

}  // namespace

// Redis reads each type by its number, whatever the version says. So the oldest version that has
// functions lets Redis 7.0 read every file that holds nothing newer.
void RecordWriter::header() {
  out_ += reader_ == Reader::Redis   ? "REDIS0010"
          : reader_ == Reader::Dewar ? "REDIS0012"
                                     : "VALKEY080";
}

void RecordWriter::aux(std::string_view name, std::string_view value) {
  opcode(Opcode::Aux);
  text(name);
  text(value);
}

void RecordWriter::library(std::string_view source) {
  opcode(Opcode::Library);
  text(source);
}

void RecordWriter::select(storage::Db db) {
  if (db_ == db) return;
  db_ = db;
  opcode(Opcode::Select);
  append_length(out_, db);
}

void RecordWriter::announce_keys(storage::Db db, std::uint64_t keys, std::uint64_t expiring) {
  select(db);
  opcode(Opcode::Resize);
  append_length(out_, keys);
  append_length(out_, expiring);
}

void RecordWriter::end() { opcode(Opcode::End); }

void RecordWriter::flush_if_large() {
  if (out_.size() >= kFlushedBytes && !held_) flush();
}

void RecordWriter::flush() {
  if (!out_.empty()) flush_(out_);
  out_.clear();
  if (out_.capacity() > 32 * kFlushedBytes) std::string().swap(out_);
}

void RecordWriter::text(std::string_view bytes) {
  append_length(out_, bytes.size());
  for (; bytes.size() > kFlushedBytes; bytes.remove_prefix(kFlushedBytes)) {
    out_.append(bytes.substr(0, kFlushedBytes));
    flush_if_large();
  }
  out_.append(bytes);
  flush_if_large();
}

void RecordWriter::begin_value(Encoding encoding, std::string_view name) {
  out_.push_back(static_cast<char>(encoding));
  text(name);
}

void RecordWriter::add(const storage::SnapshotKey& key) {
  using storage::Type;
  ++keys_;
  select(key.db);
  if (key.expiry != storage::kNoExpiry) {
    opcode(Opcode::ExpiryMillis);
    append_little_endian(out_, key.expiry, 8);
  }
  const auto elements = [&](Encoding encoding, const auto& value) {
    begin_value(encoding, key.name);
    append_length(out_, value.size());
    value.for_each([this](std::string_view element) { text(element); });
  };
  switch (key.object != nullptr ? key.object->type() : Type::None) {
    case Type::None: begin_value(Encoding::String, key.name); return text(key.text);
    case Type::String:
      begin_value(Encoding::String, key.name);
      return long_string(static_cast<const storage::LongString&>(*key.object));
    case Type::List:
      return elements(Encoding::List, static_cast<const storage::List&>(*key.object));
    case Type::Set: return elements(Encoding::Set, static_cast<const storage::Set&>(*key.object));
    case Type::Hash: return hash(key.name, static_cast<const storage::Hash&>(*key.object));
    case Type::SortedSet: {
      const auto& set = static_cast<const storage::SortedSet&>(*key.object);
      begin_value(Encoding::SortedSet, key.name);
      append_length(out_, set.size());
      return set.for_each([this](std::string_view member, double score) {
        text(member);
        append_little_endian(out_, std::bit_cast<std::uint64_t>(score), sizeof score);
      });
    }
    case Type::Stream: {
      const Encoding encoding =
          reader_ == Reader::Redis ? Encoding::StreamWithCounters : Encoding::StreamWithActiveTimes;
      using Sizes = ListpackWriter::Sizes;
      begin_value(encoding, key.name);
      return append_stream(out_, static_cast<const storage::Stream&>(*key.object), encoding,
                           reader_ == Reader::Redis ? Sizes::AsRedis7 : Sizes::Shortest,
                           [this] { flush_if_large(); });
    }
  }
}

void RecordWriter::long_string(const storage::LongString& value) {
  const std::size_t size = value.size();
  append_length(out_, size);
  for (std::size_t offset = 0; offset < size; offset += kFlushedBytes) {
    const std::size_t piece = std::min(kFlushedBytes, size - offset);
    out_.resize(out_.size() + piece);
    value.read(offset, std::span(out_).last(piece));
    flush_if_large();
  }
}

// Redis counts each deadline from the earliest, and has it before the field. Valkey has it after.
void RecordWriter::hash(std::string_view name, const storage::Hash& value) {
  using storage::kNoExpiry;
  using storage::Millis;
  const bool redis = value.has_deadlines() && reader_ != Reader::Valkey9;
  const bool valkey = value.has_deadlines() && reader_ == Reader::Valkey9;
  begin_value(redis    ? Encoding::RedisHashWithTtls
              : valkey ? Encoding::ValkeyHashWithTtls
                       : Encoding::Hash,
              name);
  Millis earliest = storage::kLatestFieldDeadline;
  if (redis) {
    value.for_each_with_deadline([&](std::string_view, std::string_view, Millis deadline) {
      if (deadline != kNoExpiry) earliest = std::min(earliest, deadline);
    });
    append_little_endian(out_, earliest, sizeof earliest);
  }
  append_length(out_, value.size());
  value.for_each_with_deadline(
      [&](std::string_view field, std::string_view bytes, Millis deadline) {
        if (redis) append_length(out_, deadline == kNoExpiry ? 0 : deadline - earliest + 1);
        text(field);
        text(bytes);
        if (valkey)
          append_little_endian(out_, deadline == kNoExpiry ? -1 : deadline, sizeof deadline);
      });
}

}  // namespace dewar::server::rdb
