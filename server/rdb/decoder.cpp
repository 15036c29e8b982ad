// No count in a payload is trusted: nothing is reserved from one, and every turn of a loop
// consumes input. Apart from what the sink keeps, decoding holds at most two decompressed strings.
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "server/rdb/format.h"
#include "server/rdb/packed.h"
#include "server/rdb/payload.h"
#include "server/rdb/stream.h"
#include "server/rdb/value_reader.h"

namespace dewar::server::rdb {
namespace {

// What a node of a list of listpacks holds.
constexpr std::uint64_t kNodeOneElement = 1;
constexpr std::uint64_t kNodeListpack = 2;

constexpr double kNotAScore = std::numeric_limits<double>::quiet_NaN();

double score_from_text(std::string_view text) {
  double score = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, score);
  return parsed.ec == std::errc{} && parsed.ptr == end ? score : kNotAScore;
}

class ValueDecoder : ValueReader {
 public:
  ValueDecoder(ByteReader& in, std::uint64_t max_bytes, Sink& sink)
      : ValueReader(in, max_bytes), sink_(sink) {}

  Outcome run(Encoding encoding, std::uint64_t version) {
    if (encoding <= Encoding::SetListpack) {
      common_value(encoding);
    } else {
      hash_with_ttls(encoding, version >= kFirstValkeyVersion);
    }
    // A file may hold an empty collection, which stands for no key.
    const bool whole = in_.has_source() || (in_.remaining() == 0 && entries_ != 0);
    if (!in_.ok() || !whole) refuse(Outcome::Malformed);
    return outcome_;
  }

  Outcome run_libraries() {
    begin(Kind::List);
    while (in_.remaining() > 0) {
      if (static_cast<Encoding>(in_.byte()) != Encoding::Library) refuse(Outcome::UnknownType);
      emit({string(first_)});
    }
    if (!in_.ok()) refuse(Outcome::Malformed);
    return outcome_;
  }

 private:
  void common_value(Encoding encoding) {
    switch (encoding) {
      case Encoding::String: begin(Kind::String); return emit({last_string(first_)});
      case Encoding::List: return plain(Kind::List);
      case Encoding::Set: return plain(Kind::Set);
      case Encoding::Hash: return plain(Kind::Hash);
      case Encoding::SortedSet: return plain(Kind::SortedSet);
      case Encoding::SortedSetTextScores: return text_scores();
      case Encoding::ListZiplist: return one_node(Kind::List, Packing::Ziplist);
      case Encoding::SetIntset: return one_node(Kind::Set, Packing::Intset);
      case Encoding::SetListpack: return one_node(Kind::Set, Packing::Listpack);
      case Encoding::SortedSetZiplist: return one_node(Kind::SortedSet, Packing::Ziplist);
      case Encoding::SortedSetListpack: return one_node(Kind::SortedSet, Packing::Listpack);
      case Encoding::HashZiplist: return one_node(Kind::Hash, Packing::Ziplist);
      case Encoding::HashListpack: return one_node(Kind::Hash, Packing::Listpack);
      case Encoding::ListOfZiplists: return list_of_nodes(Packing::Ziplist);
      case Encoding::ListOfListpacks: return list_of_nodes(Packing::Listpack);
      default: return refuse(Outcome::UnknownType);
    }
  }

  void hash_with_ttls(Encoding encoding, bool valkey) {
    if (valkey) {
      return encoding == Encoding::ValkeyHashWithTtls ? valkey_fields()
                                                      : refuse(Outcome::UnknownType);
    }
    if (encoding == Encoding::RedisHashWithTtls) return redis_fields();
    if (encoding != Encoding::RedisHashListpackWithTtls) return refuse(Outcome::UnknownType);
    field_ttls_ = true;
    in_.take(8);  // the earliest deadline
    one_node(Kind::Hash, Packing::Listpack);
  }

  // Each field follows its deadline, which counts from 1 at the earliest, or is zero for none.
  void redis_fields() {
    const std::uint64_t earliest = in_.little_endian(8);
    begin(Kind::Hash);
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      const std::uint64_t offset = length();
      Sink::Entry entry{string(first_), string(second_)};
      if (offset != 0) {
        if (__builtin_add_overflow(earliest, offset - 1, &entry.deadline))
          refuse(Outcome::Malformed);
        entry.deadline = std::max<std::int64_t>(entry.deadline, 1);
      }
      emit(entry);
    }
  }

  // Each value is followed by its deadline, or by -1.
  void valkey_fields() {
    begin(Kind::Hash);
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      Sink::Entry entry{string(first_), string(second_)};
      const std::int64_t deadline = in_.signed_little_endian(8);
      if (deadline < -1) refuse(Outcome::Malformed);
      entry.deadline = deadline == -1 ? 0 : std::max<std::int64_t>(deadline, 1);
      emit(entry);
    }
  }

  std::int64_t deadline_from_text(std::string_view text) {
    std::int64_t deadline = 0;
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), deadline);
    if (parsed.ec != std::errc{} || parsed.ptr != text.data() + text.size() || deadline < 0)
      refuse(Outcome::Malformed);
    return deadline;
  }

  void plain(Kind kind) {
    begin(kind);
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      Sink::Entry entry{string(first_)};
      if (kind == Kind::Hash) entry.value = string(second_);
      if (kind == Kind::SortedSet) entry.score = std::bit_cast<double>(in_.little_endian(8));
      emit(entry);
    }
  }

  void text_scores() {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    begin(Kind::SortedSet);
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      Sink::Entry entry{string(first_)};
      switch (const unsigned size = in_.byte()) {
        case 253: entry.score = kNotAScore; break;
        case 254: entry.score = kInfinity; break;
        case 255: entry.score = -kInfinity; break;
        default: entry.score = score_from_text(in_.take(size));
      }
      emit(entry);
    }
  }

  void one_node(Kind kind, Packing packing) {
    begin(kind);
    node(packing);
  }

  void list_of_nodes(Packing packing) {
    begin(Kind::List);
    for (std::uint64_t left = length(); left > 0 && in_.ok(); --left) {
      const std::uint64_t holds = packing == Packing::Listpack ? length() : kNodeListpack;
      if (holds == kNodeOneElement) {
        emit({string(first_)});
      } else if (holds == kNodeListpack) {
        node(packing);
      } else {
        refuse(Outcome::Malformed);
      }
    }
  }

  void node(Packing packing) {
    PackedReader packed(packing, string(first_));
    std::array<Digits, 3> digits{};
    const auto companion = [&](Digits& buffer) {
      const auto text = packed.next(buffer);
      if (!text) refuse(Outcome::Malformed);
      return text.value_or("");
    };
    while (in_.ok()) {
      const auto text = packed.next(digits[0]);
      if (!text) break;
      Sink::Entry entry{*text};
      if (kind_ == Kind::Hash) entry.value = companion(digits[1]);
      if (kind_ == Kind::SortedSet) entry.score = score_from_text(companion(digits[1]));
      if (field_ttls_) entry.deadline = deadline_from_text(companion(digits[2]));
      emit(entry);
    }
    if (!packed.intact()) refuse(Outcome::Malformed);
  }

  void begin(Kind kind) {
    kind_ = kind;
    sink_.begin(kind);
  }

  void emit(const Sink::Entry& entry) {
    if (!charge(entry.text, entry.value)) return;
    if (std::isnan(entry.score) || !sink_.add(entry)) return refuse(Outcome::Malformed);
    ++entries_;
  }

  Sink& sink_;
  Kind kind_ = Kind::String;
  bool field_ttls_ = false;
  std::uint64_t entries_ = 0;
  std::string first_;
  std::string second_;
};

struct Unsealed {
  std::string_view body;
  std::uint64_t version;
};

std::optional<Unsealed> unseal(std::string_view payload) {
  if (payload.size() < kVersionBytes + kChecksumBytes) return std::nullopt;
  ByteReader in(payload);
  const std::string_view body = in.take(payload.size() - kVersionBytes - kChecksumBytes);
  const std::uint64_t version = in.little_endian(kVersionBytes);
  if (in.little_endian(kChecksumBytes) != crc64(payload.substr(0, body.size() + kVersionBytes))) {
    return std::nullopt;
  }
  return Unsealed{body, version};
}

}  // namespace

Outcome decode(std::string_view payload, std::uint64_t max_bytes, Sink& sink) {
  const auto unsealed = unseal(payload);
  if (!unsealed) return Outcome::BadChecksum;
  ByteReader in(unsealed->body);
  const auto encoding = static_cast<Encoding>(in.byte());
  return decode_value(in, encoding, unsealed->version, max_bytes, sink);
}

Outcome decode_value(ByteReader& in, Encoding encoding, std::uint64_t version,
                     std::uint64_t max_bytes, Sink& sink) {
  if (is_stream(encoding, version)) return decode_stream(in, encoding, max_bytes, sink);
  return ValueDecoder(in, max_bytes, sink).run(encoding, version);
}

Outcome decode_libraries(std::string_view payload, std::uint64_t max_bytes, Sink& sink) {
  const auto unsealed = unseal(payload);
  if (!unsealed) return Outcome::BadChecksum;
  ByteReader in(unsealed->body);
  return ValueDecoder(in, max_bytes, sink).run_libraries();
}

}  // namespace dewar::server::rdb
