// What a worker does for many requests of one client at a time: it looks them up, prefetches their
// keys, and runs by a shortcut those that need no transaction.
#pragma once

#include "server/dispatch/services.h"

namespace dewar::server {

struct Request {
  Args args;  // not empty
  // prepare() sets the rest.
  const Command* command = nullptr;
  ShortcutHandler shortcut = nullptr;  // the command's, if the request has a key
  std::size_t hashed_position = 0;     // of its first key, or 0
  storage::KeyHash hash{};
  bool awaits_disk = false;
};

struct NextRequest {
  const Client* client;
  Args args;  // not empty
};

// What a ShortcutHandler works with. It reports to the commit point as a Context would.
class ShortcutContext {
 public:
  ShortcutContext(Services& services, Client& client, proto::Writer& out)
      : session(services.store.session()),
        db(client.db),
        reply(out),
        services_(services),
        client_(client),
        commit_point_(services.effects.commit_point()) {}

  storage::Session& session;
  const storage::Db db;
  proto::Writer& reply;

  // Call it while the key is locked, with what Session::try_put has done.
  void string_was_set(std::string_view key, bool created, bool expires) const noexcept {
    client_.wrote = true;
    if (commit_point_.observed()) [[unlikely]] {
      report_set(key, created, expires);
    }
  }
  void missed(std::string_view key) const noexcept {
    if (commit_point_.observed()) [[unlikely]] {
      commit_point_.notify(db, key, Event::KeyMiss, "keymiss");
    }
  }
  // Answers with a value that lies in several slots, if the key has one. Its runs are not copied.
  [[nodiscard]] bool answer_in_pieces(const storage::Key& key) const;

 private:
  void report_set(std::string_view key, bool created, bool expires) const noexcept;

  Services& services_;
  Client& client_;
  CommitPoint& commit_point_;
};

// One for each worker.
class Pipeline {
 public:
  explicit Pipeline(Services& services) : services_(services) {}

  void prepare(const Client& client, std::span<Request> requests);
  void prefetch(std::span<const NextRequest> requests);
  // Runs the leading requests for which a shortcut will do, and says how many. It begins none once
  // the replies have reached `enough`.
  [[nodiscard]] std::size_t take_shortcuts(Client& client, std::span<const Request> requests,
                                           proto::Writer& reply, proto::Writer::Mark enough);

 private:
  // How much of lookups_ and members_ is in use.
  struct Gathered {
    std::size_t keys = 0;
    std::size_t members = 0;
  };

  [[gnu::always_inline]] inline void gather(Gathered& gathered, storage::Db db, Request& request);
  void prefetch(Gathered gathered);
  [[nodiscard]] bool enter_store();
  void ask_disk(const Client& client, std::span<Request> requests, std::size_t lookups);

  Services& services_;
  std::array<storage::Lookup, storage::Session::kMostPrefetched> lookups_;
  std::array<Request*, storage::Session::kMostPrefetched> lookers_;  // whose each lookup is
  std::array<storage::MemberLookup, storage::kMostLookups> members_;
};

}  // namespace dewar::server
