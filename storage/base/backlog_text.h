// Commands for replicas, in RESP, that wait for their commit.
//
// Which database the backlog has selected is known only at the commit. So the text leaves out its
// first SELECT, and says which database it begins in.
#pragma once

#include <span>
#include <string>

#include "storage/base/basics.h"

namespace dewar::storage {

// For a command that works in any database, and for a backlog that has selected none.
inline constexpr Db kAnyDb = ~Db{0};

// If a call throws std::bad_alloc, roll_back() must follow.
class BacklogText {
 public:
  struct Finished {
    std::string_view bytes;
    Db first_db;
    Db last_db;
  };

  // Starts a command. That many calls of word() must follow.
  void begin(Db db, std::size_t words);
  void word(std::string_view text);
  void add(Db db, std::span<const std::string_view> words);
  // Adds what a primary has sent, as it is. That leaves `selected` as the database in use.
  void relay(std::string_view bytes, Db selected);

  // The rest is for storage. The text is that of finished transactions, and then the open one's.
  [[nodiscard]] bool has_open() const { return size_ != finished_; }
  [[nodiscard]] bool has_finished() const { return finished_ != 0; }
  // Puts the open transaction's commands inside MULTI and EXEC, if they are several.
  void enclose();
  void finish() noexcept {
    finished_ = size_;
    finished_db_ = last_db_;
    commands_ = 0;
  }
  void roll_back() noexcept;
  [[nodiscard]] Finished finished() const {
    return {{bytes_.data(), finished_}, first_db_, last_finished_db()};
  }
  void drop_finished() noexcept;

 private:
  [[nodiscard]] Db last_finished_db() const {
    return finished_db_ != kAnyDb ? finished_db_ : first_db_;
  }
  char* room(std::size_t bytes);
  void append(std::string_view bytes);

  std::string bytes_;  // only the first size_ are in use
  std::size_t size_ = 0;
  std::size_t finished_ = 0;
  std::size_t commands_ = 0;  // of the open transaction
  Db first_db_ = kAnyDb;
  Db finished_db_ = kAnyDb;
  Db last_db_ = kAnyDb;
};

// The command that selects a database.
class SelectCommand {
 public:
  explicit SelectCommand(Db db);
  [[nodiscard]] std::string_view bytes() const { return {bytes_, size_}; }

 private:
  char bytes_[40];
  std::size_t size_;
};

}  // namespace dewar::storage
