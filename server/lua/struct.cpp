// The `struct` library: binary records, described by the format strings that Redis scripts use.
#include <algorithm>
#include <bit>
#include <climits>

#include "server/lua/libraries.h"

namespace dewar::server::lua {
namespace {

constexpr int kMaxIntegerBytes = 32;
constexpr int kNativeAlignment = 8;

struct StructField {
  enum Kind : std::uint8_t { Signed, Unsigned, Float, Padding, Chars, Terminated };
  Kind kind;
  std::size_t size;  // 0 for `s` and `c0`, whose data decides
};

// Steps through the format in argument 1, keeping the byte order and alignment that it sets.
class StructFormat {
 public:
  explicit StructFormat(lua_State* state) : state_(state), rest_(check_view(state, 1)) {}

  std::optional<StructField> next() {
    while (!rest_.empty()) {
      const char option = rest_.front();
      rest_.remove_prefix(1);
      switch (option) {
        case 'b': return StructField{StructField::Signed, 1};
        case 'B': return StructField{StructField::Unsigned, 1};
        case 'h': return StructField{StructField::Signed, 2};
        case 'H': return StructField{StructField::Unsigned, 2};
        case 'i': return StructField{StructField::Signed, integer_size()};
        case 'I': return StructField{StructField::Unsigned, integer_size()};
        case 'l': return StructField{StructField::Signed, 8};
        case 'L':
        case 'T': return StructField{StructField::Unsigned, 8};
        case 'f': return StructField{StructField::Float, 4};
        case 'd': return StructField{StructField::Float, 8};
        case 'x': return StructField{StructField::Padding, 1};
        case 'c': return StructField{StructField::Chars, count(1)};
        case 's': return StructField{StructField::Terminated, 0};
        case '>': big_endian_ = true; break;
        case '<':
        case '=': big_endian_ = false; break;
        case '!': set_alignment(count(kNativeAlignment)); break;
        case ' ': break;
        default: luaL_argerror(state_, 1, lua_pushfstring(state_, kBadOption, option));
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t padding(const StructField& field, std::size_t offset) const {
    if (field.size == 0 || field.kind == StructField::Chars) return 0;
    return (0 - offset) & (std::min(field.size, alignment_) - 1);
  }

  // Which byte of a number, from the least significant, goes at `position` of its field.
  [[nodiscard]] std::size_t significance(std::size_t position, std::size_t size) const {
    return big_endian_ ? size - 1 - position : position;
  }

 private:
  static constexpr const char* kBadOption = "invalid format option '%c'";

  std::size_t count(std::size_t otherwise) {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    rest_.remove_prefix(digits.size());
    std::size_t value = 0;
    for (const char digit : digits) {
      value = value * 10 + (digit - '0');
      if (value > INT_MAX) luaL_error(state_, "integral size overflow");
    }
    return digits.empty() ? otherwise : value;
  }

  std::size_t integer_size() {
    const std::size_t size = count(4);
    if (size > kMaxIntegerBytes) {
      luaL_error(state_, "integral size %d is larger than limit of %d", static_cast<int>(size),
                 kMaxIntegerBytes);
    }
    return size;
  }

  void set_alignment(std::size_t alignment) {
    if (!std::has_single_bit(alignment)) {
      luaL_error(state_, "alignment %d is not a power of 2", static_cast<int>(alignment));
    }
    alignment_ = alignment;
  }

  lua_State* state_;
  std::string_view rest_;
  bool big_endian_ = false;
  std::size_t alignment_ = 1;
};

std::uint64_t field_bits(const StructField& field, double number) {
  if (field.kind == StructField::Float) {
    if (field.size == 4) return std::bit_cast<std::uint32_t>(static_cast<float>(number));
    return std::bit_cast<std::uint64_t>(number);
  }
  if (number >= 0x1p63 && number < 0x1p64) return static_cast<std::uint64_t>(number);
  return static_cast<std::uint64_t>(truncated(number));
}

double field_number(const StructField& field, std::uint64_t bits) {
  if (field.kind == StructField::Float) {
    if (field.size == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    return std::bit_cast<double>(bits);
  }
  if (field.kind == StructField::Unsigned || field.size == 0) return static_cast<double>(bits);
  const std::size_t unused = 64 - 8 * std::min<std::size_t>(field.size, 8);
  return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
}

int struct_pack(lua_State* state) {
  StructFormat format(state);
  Vm& vm = Vm::of(state);
  std::string out;
  int argument = 2;
  while (const std::optional<StructField> field = format.next()) {
    out.append(format.padding(*field, out.size()), '\0');
    if (field->kind == StructField::Padding) {
      out += '\0';
    } else if (field->kind == StructField::Chars || field->kind == StructField::Terminated) {
      const std::string_view text = check_view(state, argument++);
      luaL_argcheck(state, text.size() >= field->size, argument - 1, "string too short");
      out += field->size == 0 ? text : text.substr(0, field->size);
      if (field->kind == StructField::Terminated) out += '\0';
    } else {
      const std::uint64_t bits = field_bits(*field, luaL_checknumber(state, argument++));
      for (std::size_t i = 0; i < field->size; ++i) {
        const std::size_t byte = format.significance(i, field->size);
        out += static_cast<char>(byte < 8 ? bits >> (8 * byte) : 0);
      }
    }
    vm.require_room(state, out.size());
  }
  push(state, out);
  return 1;
}

// `c0` takes its length from the value before it, which is then not returned.
std::size_t pop_previous_size(lua_State* state, int results) {
  if (results == 0 || lua_isnumber(state, -1) == 0) {
    luaL_error(state, "format 'c0' needs a previous size");
  }
  const auto size = static_cast<std::size_t>(truncated(lua_tonumber(state, -1)));
  lua_pop(state, 1);
  return size;
}

int struct_unpack(lua_State* state) {
  StructFormat format(state);
  const std::string_view data = check_view(state, 2);
  const lua_Integer start = luaL_optinteger(state, 3, 1);
  luaL_argcheck(state, start >= 1, 3, "offset must be 1 or greater");
  auto offset = static_cast<std::size_t>(start - 1);
  const auto take = [&](std::size_t size) {
    luaL_argcheck(state, offset <= data.size() && size <= data.size() - offset, 2,
                  "data string too short");
    offset += size;
    return data.substr(offset - size, size);
  };
  const int base = lua_gettop(state);
  while (const std::optional<StructField> field = format.next()) {
    luaL_checkstack(state, 2, "too many results");
    take(format.padding(*field, offset));
    if (field->kind == StructField::Padding) {
      take(1);
    } else if (field->kind == StructField::Chars) {
      const int results = lua_gettop(state) - base;
      push(state, take(field->size != 0 ? field->size : pop_previous_size(state, results)));
    } else if (field->kind == StructField::Terminated) {
      const std::size_t end = data.find('\0', offset);
      if (end == std::string_view::npos) return luaL_error(state, "unfinished string in data");
      push(state, take(end - offset));
      take(1);
    } else {
      const std::string_view bytes = take(field->size);
      std::uint64_t bits = 0;
      for (std::size_t i = 0; i < bytes.size(); ++i) {
        const std::size_t byte = format.significance(i, bytes.size());
        if (byte < 8) bits |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * byte);
      }
      lua_pushnumber(state, field_number(*field, bits));
    }
  }
  lua_pushnumber(state, static_cast<double>(offset + 1));
  return lua_gettop(state) - base;
}

int struct_size(lua_State* state) {
  StructFormat format(state);
  std::size_t size = 0;
  while (const std::optional<StructField> field = format.next()) {
    luaL_argcheck(state, field->kind != StructField::Terminated, 1, "option 's' has no fixed size");
    luaL_argcheck(state, field->kind != StructField::Chars || field->size != 0, 1,
                  "option 'c0' has no fixed size");
    size += format.padding(*field, size) + field->size;
  }
  lua_pushnumber(state, static_cast<double>(size));
  return 1;
}

}  // namespace

void push_struct_library(lua_State* state) {
  constexpr luaL_Reg kFunctions[] = {{"pack", guarded<struct_pack>},
                                     {"unpack", struct_unpack},
                                     {"size", struct_size},
                                     {nullptr, nullptr}};
  lua_newtable(state);
  luaL_register(state, nullptr, kFunctions);
}

}  // namespace dewar::server::lua
