// Makes data of every kind through commands, and tells whether two servers hold the same.
#pragma once

#include <map>
#include <random>

#include "tests/support/connection.h"

namespace dewar::test {

// An endless, seeded series of writes. Some of them fail, as a client's would.
class Workload {
 public:
  struct Shape {
    unsigned keys = 20;          // of each type
    bool short_lives = true;     // keys and fields that expire within a moment
    bool field_ttls = true;      // Redis 7.4 or Valkey 9
    bool field_floats = true;    // HINCRBYFLOAT on a field that has a TTL
    bool only_for_dewar = true;  // commands that some of the other servers lack
    bool flushes = false;
  };
  Workload(unsigned seed, Shape shape) : random_(seed), shape_(shape) {}

  // One command, or a transaction's.
  std::vector<Words> next();
  // Sends that many in a pipeline, and reads the replies.
  void run(Requester& server, unsigned count);

 private:
  Words command();
  std::string fill_in(const std::string& word);
  unsigned below(unsigned limit) { return random_() % limit; }

  std::mt19937 random_;
  const Shape shape_;
};

// Each key of each database, and each library, with all that replication must carry of it.
using Contents = std::map<std::string, std::string>;
Contents contents_of(Requester& server);

// Describes the first few differences. Empty if there is none.
std::string differences(const Contents& expected, const Contents& actual);
inline std::string differences(Requester& expected, Requester& actual) {
  return differences(contents_of(expected), contents_of(actual));
}

}  // namespace dewar::test
