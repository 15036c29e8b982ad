// Which sequence of commands the data is the result of.
//
// An id names one sequence, and only one server ever adds to it. So a primary takes a new id when
// it is promoted, and also at each start: its pool may be older than what its replicas have seen,
// after a power cut or a restored snapshot. The earlier ids stay valid up to where they ended.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dewar::server::replication {

inline constexpr std::size_t kIdBytes = 40;

[[nodiscard]] std::string random_id();
[[nodiscard]] bool is_id(std::string_view text);

struct History {
  static constexpr std::size_t kMostAncestors = 64;
  struct Ancestor {
    std::string id;
    std::uint64_t end = 0;
    bool operator==(const Ancestor&) const = default;
  };

  std::string id{};                   // empty if the data belongs to no sequence
  bool shared = false;                // whether another server may know the id
  std::vector<Ancestor> ancestors{};  // the latest first
  bool incomplete = false;            // a full sync has begun and not ended
  std::string source{};               // on a replica, the address that its data came from
  std::uint64_t losses = 0;           // the pool's, as of when the data was last known to be whole

  bool operator==(const History&) const = default;

  // Goes on under another id, from that offset.
  void branch(std::string new_id, std::uint64_t end);
  // Whether a replica at this place has only commands that are in this history.
  [[nodiscard]] bool includes(std::string_view other_id, std::uint64_t offset) const;
  // The id by which a primary is likeliest to know data that ends at this offset.
  [[nodiscard]] const std::string& best_known_id(std::uint64_t end) const;

  // As the pool keeps it. decode() is safe on any text.
  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static std::optional<History> decode(const std::string& text);
};

}  // namespace dewar::server::replication
