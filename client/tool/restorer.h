// Gives a server the keys of an RDB file. Each appears there whole, with its deadline.
//
// A value normally goes as it is, in a RESTORE. One that is too large for that, or that the server
// refuses, is built under another name, a few elements at a time, and then renamed.
#pragma once

#include "client/tool/import_report.h"
#include "server/rdb/format.h"

namespace dewar::client::tool {

class Restorer {
 public:
  struct Key {
    std::uint64_t database;
    std::string name;
    std::int64_t deadline;  // zero for none
    server::rdb::Encoding encoding;
    std::string_view value;  // already checked; it must last until flush()
  };

  Restorer(Connection& target, ImportReport& report, std::uint16_t version)
      : target_(target), report_(report), version_(version) {}

  void add(Key key);
  void flush();

  [[nodiscard]] std::uint64_t copied() const { return copied_; }
  [[nodiscard]] std::uint64_t expired() const { return expired_; }

 private:
  void select(std::uint64_t database);
  [[nodiscard]] Command restore_command(const Key& key) const;
  void build(const Key& key);

  Connection& target_;
  ImportReport& report_;
  const std::uint16_t version_;
  std::uint64_t database_ = 0;
  std::string select_error_;
  std::vector<Key> group_;
  std::size_t group_bytes_ = 0;
  std::uint64_t copied_ = 0;
  std::uint64_t expired_ = 0;
};

}  // namespace dewar::client::tool
