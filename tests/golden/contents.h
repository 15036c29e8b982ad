// What a golden pool holds: every type, every kind of record and every opcode of the change format.
//
// The pools in this folder were written from it, so what it expects may be added to only together
// with a new format or feature bit.
#pragma once

#include <string>
#include <vector>

#include "tests/support/connection.h"

namespace dewar::test::golden {

struct Entry {
  std::string key;
  std::vector<Words> writes;  // one command each, so a collection gets a base and then changes
  std::string type;           // as TYPE gives it
  Words value;                // as read_value() gives it
  long long deadline = -1;    // as PEXPIRETIME gives it
  int db = 0;
};

std::vector<Entry> entries();
// Those, and every kind of chain and of spilled text.
std::vector<Entry> entries_with_parts();

// Writes the entries, a library of functions, and keys that are then removed in each possible way.
// The last of those expires at `soon`.
void write_contents(Requester& c, const std::vector<Entry>& contents, long long soon);

// A hash's pairs and a set's members come sorted.
Words read_value(Requester& c, const std::string& type, const std::string& key);

inline constexpr const char* kLibrary =
    "#!lua name=golden\n"
    "redis.register_function('length', function(keys) return redis.call('STRLEN', keys[1]) end)";

}  // namespace dewar::test::golden
