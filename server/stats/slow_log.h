// The latest commands that took longer than slowlog-log-slower-than. Safe from any thread.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

namespace dewar::server {

class SlowLog {
 public:
  struct Entry {
    std::int64_t id = 0;
    std::int64_t unix_seconds = 0;
    std::int64_t microseconds = 0;
    std::vector<std::string> args;  // shortened, and without secrets
    std::string client_address;
    std::string client_name;
  };

  // Numbers the entry, and keeps the newest `capacity`.
  void add(Entry entry, std::size_t capacity);
  // Newest first.
  [[nodiscard]] std::vector<Entry> latest(std::size_t count) const;
  [[nodiscard]] std::size_t size() const;
  void reset();

 private:
  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
  std::int64_t next_id_ = 0;
};

}  // namespace dewar::server
