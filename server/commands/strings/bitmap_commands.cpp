// Strings as arrays of bits. Bit 0 is the top bit of the first byte.
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "proto/numbers.h"
#include "server/commands/common/string_access.h"

namespace dewar::server {
namespace bitmap_family {
namespace {

using storage::Item;
using storage::Key;
using storage::Touch;
using storage::Type;

// This is wide enough for any field with the rest of its bytes, and for any sum of two fields.
__extension__ using Wide = __int128;

// Long ranges are read in pieces of this size, so that no command gathers a whole value.
constexpr std::size_t kPieceBytes = std::size_t{16} << 10;
using Piece = std::array<char, kPieceBytes>;

// Bytes beyond the end of a string, or in a missing one, read as zeros.
void read_padded(Context& c, const Item& item, std::size_t offset, std::span<char> out) {
  const std::size_t size = string_length(c, item);
  const std::size_t present = offset < size ? std::min(out.size(), size - offset) : 0;
  if (present != 0) c.txn().read(item, offset, out.first(present));
  std::fill(out.begin() + present, out.end(), 0);
}

enum class Overflow : std::uint8_t { Wrap, Saturate, Fail };

// An integer of 1 to 64 bits at any bit offset.
struct Field {
  std::uint64_t offset = 0;
  unsigned width = 1;
  bool is_signed = false;

  [[nodiscard]] std::size_t first_byte() const { return offset / 8; }
  [[nodiscard]] std::size_t end_byte() const { return (offset + width + 7) / 8; }
  [[nodiscard]] Wide mask() const { return (Wide{1} << width) - 1; }
  [[nodiscard]] Wide max() const { return is_signed ? mask() >> 1 : mask(); }
  [[nodiscard]] Wide min() const { return max() - mask(); }

  [[nodiscard]] std::int64_t wrap(Wide value) const {
    return static_cast<std::int64_t>(((value - min()) & mask()) + min());
  }

  [[nodiscard]] std::optional<std::int64_t> fit(Wide value, Overflow overflow) const {
    const Wide nearest = std::clamp(value, min(), max());
    if (nearest != value && overflow == Overflow::Fail) return std::nullopt;
    return wrap(overflow == Overflow::Wrap ? value : nearest);
  }
};

// A copy of the bytes that hold a field.
class Window {
 public:
  Window(Context& c, const Item& item, Field field)
      : field_(field),
        size_(field.end_byte() - field.first_byte()),
        spare_bits_(field.end_byte() * 8 - field.offset - field.width) {
    read_padded(c, item, field.first_byte(), {bytes_.data(), size_});
    for (const char byte : bytes()) bits_ = bits_ << 8 | static_cast<unsigned char>(byte);
  }

  [[nodiscard]] std::int64_t get() const { return field_.wrap(bits_ >> spare_bits_); }

  void set(std::int64_t value) {
    bits_ = (bits_ & ~(field_.mask() << spare_bits_)) | (value & field_.mask()) << spare_bits_;
    for (std::size_t i = 0; i < size_; ++i) {
      bytes_[size_ - 1 - i] = static_cast<char>(bits_ >> 8 * i);
    }
  }

  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  Field field_;
  std::size_t size_;
  std::size_t spare_bits_;  // after the field, in its last byte
  std::array<char, 9> bytes_{};
  Wide bits_ = 0;
};

// With a `stride`, "#n" is the nth field of that many bits.
std::optional<std::uint64_t> parse_bit_offset(Context& c, std::size_t i, unsigned stride = 0) {
  const bool scaled = stride != 0 && c.args[i].starts_with('#');
  const Wide offset = Wide{proto::parse_integer(c.args[i].substr(scaled ? 1 : 0)).value_or(-1)} *
                      (scaled ? stride : 1);
  if (offset >= 0 && offset / 8 < max_string_bytes(c)) return static_cast<std::uint64_t>(offset);
  c.reply.error("ERR bit offset is not an integer or out of range");
  return std::nullopt;
}

void getbit(Context& c) {
  const auto offset = parse_bit_offset(c, 2);
  if (!offset) return;
  const Item item = c.find(c.key(1));
  if (!c.wrong_type(item, Type::String)) c.reply.integer(Window(c, item, {*offset}).get());
}

void setbit(Context& c) {
  const auto offset = parse_bit_offset(c, 2);
  if (!offset) return;
  const auto bit = c.integer_in(3, 0, 1, "ERR bit is not an integer or out of range");
  if (!bit) return;
  const Key key = c.key(1);
  const Item item = c.find(key, Touch::Write);
  if (c.wrong_type(item, Type::String)) return;

  const Field field{*offset};
  Window window(c, item, field);
  const std::int64_t old = window.get();
  if (old != *bit || field.end_byte() > string_length(c, item)) {
    window.set(*bit);
    c.txn().write_at(c.db, key, field.first_byte(), window.bytes());
    if (!item) c.created(key);
    c.changed(key, Event::String, "setbit");
  }
  c.reply.integer(old);
}

// Returns the number of bits in one unit of a range. args[i] is BIT, BYTE or absent.
std::optional<std::int64_t> parse_range_unit(Context& c, std::size_t i) {
  if (i >= c.args.size() || c.is(i, "byte")) return 8;
  if (c.is(i, "bit")) return 1;
  c.syntax_error();
  return std::nullopt;
}

Extent bits_of(Extent asked, std::int64_t unit, std::int64_t string_bytes) {
  const Extent range = asked.within(string_bytes * 8 / unit);
  return range.empty() ? Extent{} : Extent{range.first * unit, range.last * unit + unit - 1};
}

// Calls visit(bit offset, word) until it returns false, with 64 bits at a time, first bit on top.
// The bits are inverted if asked, and after that those outside the range are zeros.
template <class Visit>
void for_each_word(Context& c, const Item& item, Extent bits, bool invert, Visit visit) {
  constexpr std::uint64_t kOnes = ~std::uint64_t{0};
  Piece piece;
  for (std::int64_t at = bits.first / 8 * 8; at <= bits.last;) {
    const std::size_t size = std::min<std::size_t>(kPieceBytes, (bits.last - at) / 64 * 8 + 8);
    read_padded(c, item, at / 8, {piece.data(), size});
    for (std::size_t i = 0; i < size; i += 8, at += 64) {
      std::uint64_t word = 0;
      std::memcpy(&word, &piece[i], 8);
      word = __builtin_bswap64(invert ? ~word : word);
      if (at < bits.first) word &= kOnes >> (bits.first - at);
      if (bits.last - at < 63) word &= kOnes << (63 - (bits.last - at));
      if (!visit(at, word)) return;
    }
  }
}

void bitcount(Context& c) {
  if (c.args.size() == 3 || c.args.size() > 5) return c.syntax_error();

  Extent asked{0, -1};
  if (c.args.size() > 2) {
    const auto first = c.integer(2);
    if (!first) return;
    const auto last = c.integer(3);
    if (!last) return;
    asked = {*first, *last};
  }
  const auto unit = parse_range_unit(c, 4);
  if (!unit) return;
  const Item item = c.find(c.key(1));
  if (c.wrong_type(item, Type::String)) return;
  if (!item || asked.backwards_from_end()) return c.reply.integer(0);

  std::int64_t ones = 0;
  for_each_word(c, item, bits_of(asked, *unit, string_length(c, item)), false,
                [&](std::int64_t /*at*/, std::uint64_t word) {
                  ones += std::popcount(word);
                  return true;
                });
  c.reply.integer(ones);
}

void bitpos(Context& c) {
  const auto bit = c.integer(2);
  if (!bit) return;
  if (*bit != 0 && *bit != 1) return c.reply.error("ERR The bit argument must be 1 or 0.");
  if (c.args.size() > 6) return c.syntax_error();

  const bool has_end = c.args.size() > 4;
  const auto first = c.args.size() > 3 ? c.integer(3) : 0;
  if (!first) return;
  const auto unit = parse_range_unit(c, 5);
  if (!unit) return;
  const auto last = has_end ? c.integer(4) : -1;
  if (!last) return;
  const Item item = c.find(c.key(1));
  if (!item) return c.reply.integer(*bit == 1 ? -1 : 0);
  if (c.wrong_type(item, Type::String)) return;

  const Extent bits = bits_of({*first, *last}, *unit, string_length(c, item));
  // If no end is given, the string is treated as if zeros followed it.
  std::int64_t position = *bit == 0 && !has_end && !bits.empty() ? bits.last + 1 : -1;
  for_each_word(c, item, bits, *bit == 0, [&](std::int64_t at, std::uint64_t word) {
    if (word != 0) position = at + std::countl_zero(word);
    return word == 0;
  });
  c.reply.integer(position);
}

enum class Logic : std::uint8_t {
  And,
  Or,
  Xor,
  Not,
  One,    // the bits that exactly one source has
  Diff,   // those of the first source that no other has
  Diff1,  // those of the others that the first lacks
  AndOr,  // those of the first that another has too
};

std::optional<Logic> parse_logic(const Context& c) {
  constexpr std::string_view kNames[] = {"and", "or",   "xor",   "not",
                                         "one", "diff", "diff1", "andor"};
  for (std::size_t i = 0; i < std::size(kNames); ++i) {
    if (c.is(1, kNames[i])) return static_cast<Logic>(i);
  }
  return std::nullopt;
}

// Replaces each word of `into` with what `operation` makes of it and of the same word of `from`.
template <class Operation>
void combine(std::span<char> into, const char* from, Operation operation) {
  for (std::size_t i = 0; i < into.size(); i += 8) {
    std::uint64_t a = 0;
    std::uint64_t b = 0;
    std::memcpy(&a, &into[i], 8);
    std::memcpy(&b, from + i, 8);
    a = operation(a, b);
    std::memcpy(&into[i], &a, 8);
  }
}

// Computes a piece of the result, whose size is a multiple of eight, from the sources at `offset`.
void compute_piece(Context& c, Logic logic, std::span<const Item> sources, std::size_t offset,
                   std::span<char> out) {
  const auto without = [](std::uint64_t a, std::uint64_t b) { return a & ~b; };
  Piece piece;
  const std::span<char> source_bytes(piece.data(), out.size());
  const auto fold = [&](std::span<const Item> items, auto operation) {
    for (const Item& item : items) {
      read_padded(c, item, offset, source_bytes);
      combine(out, piece.data(), operation);
    }
  };
  const std::span<const Item> first = sources.first(1);
  const std::span<const Item> others = sources.subspan(1);
  std::fill(out.begin(), out.end(), logic == Logic::And || logic == Logic::Not ? '\xff' : '\0');
  switch (logic) {
    case Logic::And: return fold(sources, std::bit_and());
    case Logic::Or: return fold(sources, std::bit_or());
    case Logic::Xor:
    case Logic::Not: return fold(sources, std::bit_xor());
    case Logic::Diff: fold(first, std::bit_or()); return fold(others, without);
    case Logic::Diff1: fold(others, std::bit_or()); return fold(first, without);
    case Logic::AndOr: fold(others, std::bit_or()); return fold(first, std::bit_and());
    case Logic::One: break;
  }
  // `out` gathers the bits that any source has, and `repeated` those that a second one has.
  Piece repeated{};
  for (const Item& item : sources) {
    read_padded(c, item, offset, source_bytes);
    for (std::size_t i = 0; i < out.size(); ++i) {
      repeated[i] = static_cast<char>(repeated[i] | (out[i] & piece[i]));
    }
    combine(out, piece.data(), std::bit_or());
  }
  combine(out, repeated.data(), without);
}

void bitop(Context& c) {
  const auto logic = parse_logic(c);
  if (!logic) return c.syntax_error();
  if (*logic == Logic::Not && c.args.size() != 4) {
    return c.reply.error("ERR BITOP NOT must be called with a single source key.");
  }
  const bool compares = *logic == Logic::Diff || *logic == Logic::Diff1 || *logic == Logic::AndOr;
  if (compares && c.args.size() == 4) {
    return c.reply.error("ERR BITOP " + to_upper(c.args[1]) +
                         " must be called with at least two source keys.");
  }
  std::vector<Item> sources;
  std::size_t length = 0;
  for (std::size_t i = 3; i < c.args.size(); ++i) {
    const Item& source = sources.emplace_back(c.find(c.key(i)));
    if (c.wrong_type(source, Type::String)) return;
    length = std::max(length, string_length(c, source));
  }

  std::string result((length + 7) / 8 * 8, '\0');
  for (std::size_t at = 0; at < result.size(); at += kPieceBytes) {
    compute_piece(c, *logic, sources, at, {&result[at], std::min(kPieceBytes, result.size() - at)});
  }
  result.resize(length);

  const Key target = c.key(2);
  if (length != 0) {
    put_string(c, target, result);
    c.changed(target, Event::String, "set");
  } else if (c.txn().erase(c.db, target)) {
    c.changed(target, Event::Generic, "del");
  }
  // Redis 7 and Valkey lack the other operations.
  if (*logic > Logic::Not) c.replicate_value(target);
  c.reply.integer(length);
}

struct Operation {
  enum class Verb : std::uint8_t { Get, Set, Increment };

  Verb verb = Verb::Get;
  Field field;
  std::int64_t operand = 0;
  Overflow overflow = Overflow::Wrap;

  // Returns nothing if the result overflows under OVERFLOW FAIL.
  [[nodiscard]] std::optional<std::int64_t> next_value(std::int64_t old) const {
    if (verb == Verb::Increment) return field.fit(Wide{old} + operand, overflow);
    // An unsigned field treats a negative operand as a very large one, as Redis does.
    return field.fit(field.is_signed ? Wide{operand} : Wide{static_cast<std::uint64_t>(operand)},
                     overflow);
  }
};

std::optional<Field> parse_field(Context& c, std::size_t i) {
  const std::string_view text = c.args[i];
  const bool is_signed = text.starts_with('i');
  const std::int64_t width =
      is_signed || text.starts_with('u') ? proto::parse_integer(text.substr(1)).value_or(0) : 0;
  if (width < 1 || width > (is_signed ? 64 : 63)) {
    c.reply.error(
        "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but "
        "i64 is.");
    return std::nullopt;
  }
  const auto offset = parse_bit_offset(c, i + 1, static_cast<unsigned>(width));
  if (!offset) return std::nullopt;
  return Field{*offset, static_cast<unsigned>(width), is_signed};
}

std::optional<Overflow> parse_overflow(Context& c, std::size_t i) {
  if (c.is(i, "wrap")) return Overflow::Wrap;
  if (c.is(i, "sat")) return Overflow::Saturate;
  if (c.is(i, "fail")) return Overflow::Fail;
  c.reply.error("ERR Invalid OVERFLOW type specified");
  return std::nullopt;
}

std::optional<std::vector<Operation>> parse_operations(Context& c) {
  using enum Operation::Verb;
  std::vector<Operation> operations;
  std::optional<Overflow> overflow = Overflow::Wrap;
  for (std::size_t i = 2; i < c.args.size();) {
    const std::size_t left = c.args.size() - i;
    if (c.is(i, "overflow") && left >= 2) {
      overflow = parse_overflow(c, i + 1);
      if (!overflow) return std::nullopt;
      i += 2;
      continue;
    }
    const auto verb = c.is(i, "set") ? Set : c.is(i, "incrby") ? Increment : Get;
    const std::size_t words = verb == Get ? 3 : 4;
    if (left < words || (verb == Get && !c.is(i, "get"))) {
      c.syntax_error();
      return std::nullopt;
    }
    const auto field = parse_field(c, i + 1);
    if (!field) return std::nullopt;
    const auto operand = verb == Get ? 0 : c.integer(i + 3);
    if (!operand) return std::nullopt;
    operations.push_back({verb, *field, *operand, *overflow});
    i += words;
  }
  return operations;
}

void bitfield(Context& c) {
  using enum Operation::Verb;
  const auto operations = parse_operations(c);
  if (!operations) return;
  std::size_t written_end = 0;
  for (const Operation& operation : *operations) {
    if (operation.verb != Get) written_end = std::max(written_end, operation.field.end_byte());
  }
  if (written_end != 0 && c.command.has(kReadOnly)) {
    return c.reply.error("ERR BITFIELD_RO only supports the GET subcommand");
  }

  const Key key = c.key(1);
  Item item = c.find(key, written_end != 0 ? Touch::Write : Touch::Read);
  if (c.wrong_type(item, Type::String)) return;
  const auto write = [&](std::size_t offset, std::string_view bytes) {
    c.txn().write_at(c.db, key, offset, bytes);
    item = c.find(key, Touch::None);
  };

  // The string grows even for an operation that then fails.
  const bool grows = written_end > string_length(c, item);
  if (grows && !item) c.created(key);
  if (grows) write(written_end - 1, {"\0", 1});

  bool stored = false;
  c.reply.array(operations->size());
  for (const Operation& operation : *operations) {
    Window window(c, item, operation.field);
    const std::int64_t old = window.get();
    const auto next = operation.verb == Get ? old : operation.next_value(old);
    if (!next) {
      c.reply.null();
      continue;
    }
    c.reply.integer(operation.verb == Increment ? *next : old);
    stored |= operation.verb != Get && (grows || *next != old);
    if (*next == old) continue;
    window.set(*next);
    write(operation.field.first_byte(), window.bytes());
  }
  if (stored || grows) c.changed(key, Event::String, stored ? "setbit" : "");
}

// BITFIELD needs to write unless it is made of nothing but GET and OVERFLOW.
KeyFlags flags_of_bitfield(Args args) {
  std::size_t i = 2;
  while (i < args.size()) {
    const bool is_get = equals_ignoring_case(args[i], "get");
    if (!is_get && !equals_ignoring_case(args[i], "overflow")) break;
    i += is_get ? 3 : 2;
  }
  return i == args.size() ? kReads : kReadsAndUpdates;
}

constexpr KeyPositions kKeysAfterOperation{2, -1, 1};

constexpr CommandSpec kCommands[] = {
    {"getbit", getbit, 3, kReadOnly | kFast, kOneKey, Group::Bitmap, "2.2.0", "key offset",
     "Reads one bit of a string."},
    {"setbit", setbit, 4, kWrite | kDenyOom, kOneKey, Group::Bitmap, "2.2.0", "key offset value",
     "Writes one bit of a string, and answers with the old one."},
    {"bitcount", bitcount, -2, kReadOnly, kOneKey, Group::Bitmap, "2.6.0",
     "key [start end [BYTE | BIT]]", "Counts the ones in a string or in part of it."},
    {"bitpos", bitpos, -3, kReadOnly, kOneKey, Group::Bitmap, "2.8.7",
     "key bit [start [end [BYTE | BIT]]]", "Finds where the first one or zero is."},
    {"bitop", bitop, -4, kWrite | kDenyOom, kKeysAfterOperation.with(kOverwrites, kReads),
     Group::Bitmap, "2.6.0",
     "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destkey key [key ...]",
     "Combines strings bit by bit into another."},
    {"bitfield", bitfield, -2, kWrite | kDenyOom, kOneKey.with(flags_of_bitfield), Group::Bitmap,
     "3.2.0",
     "key [GET encoding offset | SET encoding offset value | INCRBY encoding offset increment | "
     "OVERFLOW <WRAP | SAT | FAIL> ...]",
     "Reads and writes integers of any width inside a string."},
    {"bitfield_ro", bitfield, -2, kReadOnly | kFast, kOneKey, Group::Bitmap, "6.0.0",
     "key [GET encoding offset ...]", "Reads integers of any width inside a string."},
};

}  // namespace
}  // namespace bitmap_family

CommandFamily bitmap_commands() { return bitmap_family::kCommands; }

}  // namespace dewar::server
