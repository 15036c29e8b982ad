// Fills a replica's empty store from its primary's RDB file, as that arrives.
#pragma once

#include "server/rdb/file_reader.h"
#include "server/replication/applier.h"

namespace dewar::server::replication {

// No client may use the store meanwhile, since it waits for input with keys locked.
class Loader final : rdb::Sink {
 public:
  Loader(Applier& applier, rdb::FileReader& file);

  // Returns the database that the commands after the file begin in. Throws rdb::FileError, and
  // CannotApply if the data does not fit.
  [[nodiscard]] storage::Db load();
  [[nodiscard]] std::uint64_t keys() const { return keys_; }

 private:
  // A short string, which waits in staged_bytes_ so that several lookups can overlap.
  struct Staged {
    std::size_t offset;
    std::size_t key_size;
    std::size_t value_size;
    storage::Millis expiry;
  };

  void load_key();
  void begin(rdb::Kind kind) override;
  bool add(const Entry& entry) override;
  storage::Stream* stream() override;

  [[nodiscard]] storage::Object& object();
  void put(storage::Db db, const storage::Key& key, std::string_view value, storage::Millis expiry);
  void store_staged();
  void open_txn(storage::Db db, const storage::Key& key);
  void commit(std::string_view key);
  void end_batch();

  Applier& applier_;
  StoreAccess& store_;
  rdb::FileReader& file_;
  std::uint64_t keys_ = 0;

  std::string staged_bytes_;
  std::vector<Staged> staged_;
  std::vector<storage::Lookup> lookups_;

  // The key that is being loaded.
  storage::Db db_ = 0;
  storage::Key key_;
  rdb::Kind kind_ = rdb::Kind::String;
  std::optional<storage::Txn> txn_;
  storage::Object* object_ = nullptr;
  std::size_t uses_ = 0;  // of object_
};

}  // namespace dewar::server::replication
