// How a Context tells replicas of its command.
#include "proto/numbers.h"
#include "server/dispatch/context.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace {

using Role = storage::Txn::Role;

// Adds a collection's entries as commands of a few hundred each.
class EntryCommands {
 public:
  EntryCommands(storage::BacklogText& text, storage::Db db, std::string_view name,
                std::string_view key, std::size_t entries)
      : text_(text), db_(db), name_(name), key_(key), left_(entries) {}

  void add(std::initializer_list<std::string_view> words) {
    constexpr std::size_t kEntriesPerCommand = 512;
    if (left_in_command_ == 0) {
      left_in_command_ = std::min(left_, kEntriesPerCommand);
      text_.begin(db_, 2 + left_in_command_ * words.size());
      text_.word(name_);
      text_.word(key_);
    }
    for (const std::string_view word : words) text_.word(word);
    --left_in_command_;
    --left_;
  }

 private:
  storage::BacklogText& text_;
  storage::Db db_;
  std::string_view name_;
  std::string_view key_;
  std::size_t left_;
  std::size_t left_in_command_ = 0;
};

}  // namespace

storage::BacklogText* Context::replicate_instead() {
  replicated_ = true;
  return txn().role() == Role::Primary ? &txn().backlog_text() : nullptr;
}

void Context::replicate_instead(std::initializer_list<std::string_view> words) {
  if (storage::BacklogText* const text = replicate_instead()) text->add(db, words);
}

void Context::replicate_value(const Key& key) {
  storage::BacklogText* const text = replicate_instead();
  if (text == nullptr) return;
  txn().end_command();
  const storage::Item item = txn().find(db, key, Touch::None);
  if (item.type != storage::Type::String) replicate_instead({"DEL", key.name});
  const auto commands = [&](std::string_view name, const auto& value) {
    return EntryCommands(*text, db, name, key.name, value.size());
  };
  switch (item.type) {
    case storage::Type::None:
    case storage::Type::Stream: return;
    case storage::Type::String: replicate_instead({"SET", key.name, txn().string(item)}); break;
    case storage::Type::List: {
      const auto& list = txn().view<storage::List>(item);
      EntryCommands out = commands("RPUSH", list);
      list.for_each([&](std::string_view element) { out.add({element}); });
      break;
    }
    case storage::Type::Set: {
      const auto& set = txn().view<storage::Set>(item);
      EntryCommands out = commands("SADD", set);
      set.for_each([&](std::string_view member) { out.add({member}); });
      break;
    }
    case storage::Type::SortedSet: {
      const auto& set = txn().view<storage::SortedSet>(item);
      EntryCommands out = commands("ZADD", set);
      set.for_each([&](std::string_view member, double score) {
        out.add({proto::format_double(score), member});
      });
      break;
    }
    case storage::Type::Hash: {
      const auto& hash = txn().view<storage::Hash>(item);
      EntryCommands out = commands("HSET", hash);
      hash.for_each([&](std::string_view field, std::string_view value) {
        out.add({field, value});
      });
      if (!hash.has_deadlines()) break;
      hash.for_each_with_deadline(
          [&](std::string_view field, std::string_view, storage::Millis at) {
            if (at == storage::kNoExpiry) return;
            replicate_instead(
                {"HPEXPIREAT", key.name, proto::format_integer(at), "FIELDS", "1", field});
          });
      break;
    }
  }
  if (item.expiry != storage::kNoExpiry)
    replicate_instead({"PEXPIREAT", key.name, proto::format_integer(item.expiry)});
}

void Context::replicate_write() {
  const Role role = txn().role();
  if (role == Role::Alone) [[likely]] {
    return;
  }
  if (role == Role::Replica) {
    // The server may have become a replica since the command was admitted.
    if (!client().has(kPrimaryLink) && settings().replica_read_only) fail(errors::kReadOnlyReplica);
    return;
  }
  client().wrote = true;
  if (replicated_) return;
  // A replica need not have renamed its commands in the same way.
  const Command& named = command.parent != nullptr ? *command.parent : command;
  storage::BacklogText& text = txn().backlog_text();
  text.begin(db, args.size());
  text.word(named.request_name == named.name ? args[0] : named.name);
  for (const std::string_view word : args.subspan(1)) text.word(word);
}

}  // namespace dewar::server
