// What the decoders of values share: lengths, strings, a budget and the first failure.
#pragma once

#include "server/rdb/format.h"
#include "server/rdb/payload.h"

namespace dewar::server::rdb {

class ValueReader {
 protected:
  ValueReader(ByteReader& in, std::uint64_t max_bytes) : in_(in), room_(max_bytes) {}

  std::uint64_t length();
  // A view of the payload, or of `buffer` where the string had to be unpacked.
  std::string_view string(std::string& buffer);
  // The same, but with a Source it lasts only until the next read, which saves a copy.
  std::string_view last_string(std::string& buffer);
  // Takes one entry from the budget. False if that, or anything before it, has failed.
  [[nodiscard]] bool charge(std::string_view text, std::string_view value = {});
  // Only the first failure is kept. Every loop ends once there is one.
  void refuse(Outcome why);

  ByteReader& in_;
  Outcome outcome_ = Outcome::Ok;

 private:
  std::uint64_t room_;
};

}  // namespace dewar::server::rdb
