// A store's part in replication: its role, and the latest commands for replicas.
//
// A store has no backlog until open(). From then on, each commit of a primary adds the commands
// that Txn::backlog_text() was given, and storage adds a DEL for each key that it removes. A
// replica's commits add what they have applied, so the backlog's end is its position. Either way, a
// command is there after a crash exactly if its write is.
#pragma once

#include <optional>

#include "storage/base/backlog_reader.h"
#include "storage/base/basics.h"

namespace dewar::storage {

class BacklogRing;
class Engine;
class Session;
class Store;

// A handle, which is cheap to make.
class Backlog {
 public:
  explicit Backlog(const Store& store);

  // These run a transaction of their own. The caller must let only one of them, or attach(), run at
  // a time.

  // Starts an empty backlog at this offset, in place of any other. It evicts nothing, so in a full
  // pool it may be smaller than `bytes`.
  [[nodiscard]] Status open(Session& session, std::uint64_t bytes, std::uint64_t offset, Db db);
  // Starts again at the same offset with that size, if it has another and there is room. Readers
  // lose nothing.
  void resize(Session& session, std::uint64_t bytes);
  // It must have no readers.
  void close(Session& session);

  // These two need a transaction that has the whole store.

  // A replica evicts nothing and may fill its whole pool. It hides expired keys, and leaves it to
  // its primary to remove them.
  void set_follows(bool follows) noexcept;
  // Makes the next command begin with a SELECT, for a replica that starts there.
  void forget_database() noexcept;

  // The rest is safe from any thread.

  [[nodiscard]] bool follows() const;
  [[nodiscard]] bool exists() const;
  [[nodiscard]] std::uint64_t start() const;
  [[nodiscard]] std::uint64_t end() const;
  [[nodiscard]] std::uint64_t capacity() const;
  // On a replica, the database that is selected at the end.
  [[nodiscard]] Db relayed_database() const;

  // Two pools do not pack the same keys equally well, so a primary leaves Limits::headroom_percent
  // of its own unused. It also leaves what its ring lacks of `ring_bytes`, since a replica's ring
  // is whole. The background frees that room a little at a time. With 0, no room is left.
  void keep_headroom(std::uint64_t ring_bytes);
  [[nodiscard]] std::uint64_t missing_headroom() const;
  // How often the background has wanted room, and could free none.
  [[nodiscard]] std::uint64_t failures_to_make_room() const;

  // A number that changes, durably, whenever keys may have been lost to damage.
  [[nodiscard]] std::uint64_t losses() const;

  // False if the backlog does not have everything from that offset on.
  [[nodiscard]] bool attach(BacklogReader& reader, std::uint64_t offset);
  void detach(BacklogReader& reader) noexcept;
  // Some of the bytes at the reader's place. The caller holds the reader's mutex.
  [[nodiscard]] std::string_view peek(const BacklogReader& reader) const;
  // False if there is more to read. Otherwise the next commit will wake the reader.
  [[nodiscard]] bool sleep(BacklogReader& reader);

 private:
  friend class Store;
  struct Start {
    std::uint64_t offset;
    Db db;
  };

  void recover(Session& session);
  [[nodiscard]] Status replace(Session& session, std::uint64_t bytes, std::optional<Start> start);

  Engine& engine_;
  BacklogRing& ring_;
};

}  // namespace dewar::storage
