// ACL LOG: the latest requests and logins that were refused. Safe from any thread.
#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <vector>

namespace dewar::server::acl {

// Where a user's selectors refuse a request for different reasons, the last of these is given.
enum class Reason : std::uint8_t { Command, Key, Channel, Auth };
inline constexpr std::string_view kReasonNames[] = {"command", "key", "channel", "auth"};

class DenialLog {
 public:
  // A longer name of a key, a channel or a user is cut to this.
  static constexpr std::size_t kMaxNameBytes = 4096;

  struct Entry {
    Reason reason;
    std::string_view context;  // a literal: "toplevel", "multi" or "lua"
    std::string object;
    std::string username;
    std::string client_info;
    std::int64_t updated;  // Unix milliseconds
    // add() sets the rest.
    std::int64_t created = 0;
    std::int64_t id = 0;
    std::int64_t count = 1;
  };

  // A denial that repeats a recent one is counted in that one's entry.
  void add(Entry entry, std::size_t max_entries);
  // The newest comes first.
  [[nodiscard]] std::vector<Entry> latest(std::size_t count) const;
  void clear() noexcept;

 private:
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
  std::int64_t next_id_ = 0;
};

}  // namespace dewar::server::acl
