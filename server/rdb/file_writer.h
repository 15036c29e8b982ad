// Writes an RDB file a piece at a time, so that no value need be in memory whole.
//
//   | "REDIS" and a version | aux fields, libraries and keys, in any order | end | CRC-64 |
#pragma once

#include <functional>
#include <optional>

#include "server/rdb/payload.h"
#include "storage/base/snapshot_sink.h"

namespace dewar::storage {
class Hash;
class LongString;
}  // namespace dewar::storage

namespace dewar::server::rdb {

// Who is going to read the file.
enum class Reader : std::uint8_t {
  // Redis 7.0 or later, or any Valkey. A hash whose fields have TTLs needs Redis 7.4.
  Redis,
  Valkey9,
  Dewar,
};

// Writes the records between a file's two ends. Those of several writers may be joined.
class RecordWriter final : public storage::SnapshotSink {
 public:
  // `flush` takes the bytes whenever a value has made them many.
  RecordWriter(Reader reader, std::function<void(std::string_view)> flush)
      : reader_(reader), flush_(std::move(flush)) {}

  void header();
  void aux(std::string_view name, std::string_view value);
  void library(std::string_view source);
  // Lets the reader size its table.
  void announce_keys(storage::Db db, std::uint64_t keys, std::uint64_t expiring);
  void add(const storage::SnapshotKey& key) override;
  // The checksum must follow.
  void end();

  // While it is set, bytes are kept however many they are.
  void hold(bool held) { held_ = held; }
  void flush_if_large();
  void flush();
  // Call it when another writer's records come next.
  void forget_database() { db_.reset(); }
  [[nodiscard]] std::uint64_t keys() const { return keys_; }

 private:
  void opcode(Opcode code) { out_.push_back(static_cast<char>(code)); }
  void select(storage::Db db);
  void begin_value(Encoding encoding, std::string_view name);
  void text(std::string_view bytes);
  void long_string(const storage::LongString& value);
  void hash(std::string_view name, const storage::Hash& value);

  const Reader reader_;
  const std::function<void(std::string_view)> flush_;
  std::string out_;
  std::optional<storage::Db> db_;
  std::uint64_t keys_ = 0;
  bool held_ = false;
};

}  // namespace dewar::server::rdb
