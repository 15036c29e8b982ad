// The `cmsgpack` library: MessagePack, with the calls and the bytes that Redis scripts expect.
#include <bit>
#include <cmath>

#include "server/lua/libraries.h"

namespace dewar::server::lua {
namespace {

constexpr int kMaxPackDepth = 16;  // deeper tables become nil, which also ends a cycle
constexpr int kMaxUnpackDepth = 1000;

// The first format byte of each family. Each later one in a family is followed by twice as many
// bytes.
enum Format : std::uint8_t {
  kFixMap = 0x80,
  kFixArray = 0x90,
  kFixString = 0xa0,
  kNil = 0xc0,
  kFalse = 0xc2,
  kTrue = 0xc3,
  kBinary8 = 0xc4,
  kFloat32 = 0xca,
  kFloat64 = 0xcb,
  kUnsigned8 = 0xcc,
  kSigned8 = 0xd0,
  kString8 = 0xd9,
  kArray16 = 0xdc,
  kMap16 = 0xde,
  kNegativeFixInt = 0xe0,
};

class MsgpackWriter {
 public:
  explicit MsgpackWriter(lua_State* state) : state_(state), vm_(Vm::of(state)) {}

  [[nodiscard]] std::string_view bytes() const { return out_; }

  void write(int index, int depth) {
    vm_.require_room(state_, out_.size());
    switch (lua_type(state_, index)) {
      case LUA_TBOOLEAN: put(lua_toboolean(state_, index) != 0 ? kTrue : kFalse); break;
      case LUA_TNUMBER: write_number(lua_tonumber(state_, index)); break;
      case LUA_TSTRING: write_string(to_view(state_, index)); break;
      case LUA_TTABLE: depth < kMaxPackDepth ? write_table(index, depth + 1) : put(kNil); break;
      default: put(kNil);
    }
  }

 private:
  void put(unsigned format, std::uint64_t value = 0, int width = 0) {
    out_ += static_cast<char>(format);
    for (int shift = 8 * (width - 1); shift >= 0; shift -= 8) {
      out_ += static_cast<char>(value >> shift);
    }
  }

  // Uses the first format from `format`, which has `width` bytes, that holds `bits` bits.
  void put_narrowest(unsigned format, int width, std::uint64_t value, int bits) {
    for (; bits > 8 * width; width *= 2) ++format;
    put(format, value, width);
  }

  void put_length(unsigned fixed, std::size_t fixed_limit, unsigned format, int width,
                  std::size_t length) {
    if (length < fixed_limit) return put(fixed | length);
    put_narrowest(format, width, length, static_cast<int>(std::bit_width(length)));
  }

  void write_number(double number) {
    const std::int64_t integer = truncated(number);
    const auto bits = static_cast<std::uint64_t>(integer);
    if (static_cast<double>(integer) == number) {
      if (integer >= -32 && integer < 128) return put(bits & 0xff);
      if (integer < 0) {
        return put_narrowest(kSigned8, 1, bits, static_cast<int>(std::bit_width(~bits)) + 1);
      }
      return put_narrowest(kUnsigned8, 1, bits, static_cast<int>(std::bit_width(bits)));
    }
    const auto single = static_cast<float>(number);
    if (single == number) return put(kFloat32, std::bit_cast<std::uint32_t>(single), 4);
    put(kFloat64, std::bit_cast<std::uint64_t>(number), 8);
  }

  void write_string(std::string_view text) {
    vm_.require_room(state_, out_.size() + text.size());
    if (text.size() > UINT32_MAX) luaL_error(state_, "string too long for MessagePack");
    put_length(kFixString, 32, kString8, 1, text.size());
    out_ += text;
  }

  // A table is an array if its keys are exactly 1 to n.
  void write_table(int table, int depth) {
    luaL_checkstack(state_, 4, "in cmsgpack.pack");
    const int top = lua_gettop(state_);
    std::size_t count = 0;
    double last_index = 0;
    bool indexed = true;
    for (lua_pushnil(state_); lua_next(state_, table) != 0; lua_pop(state_, 1), ++count) {
      const double key = lua_type(state_, -2) == LUA_TNUMBER ? lua_tonumber(state_, -2) : 0;
      indexed = indexed && key >= 1 && key == std::floor(key);
      last_index = std::fmax(last_index, key);
    }
    if (indexed && last_index == static_cast<double>(count)) {
      put_length(kFixArray, 16, kArray16, 2, count);
      for (std::size_t i = 1; i <= count; ++i, lua_pop(state_, 1)) {
        lua_rawgeti(state_, table, static_cast<int>(i));
        write(top + 1, depth);
      }
      return;
    }
    put_length(kFixMap, 16, kMap16, 2, count);
    for (lua_pushnil(state_); lua_next(state_, table) != 0; lua_pop(state_, 1)) {
      write(top + 1, depth);
      write(top + 2, depth);
    }
  }

  lua_State* state_;
  Vm& vm_;
  std::string out_;
};

class MsgpackReader {
 public:
  MsgpackReader(lua_State* state, std::string_view input) : state_(state), rest_(input) {}

  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }

  void push_value(int depth) {
    if (depth > kMaxUnpackDepth) luaL_error(state_, "Input is nested too deeply.");
    luaL_checkstack(state_, 4, "too many values at once: use unpack_one or unpack_limit");
    const auto format = static_cast<unsigned>(number(1));
    // How many bytes follow `format`, if it is one of the `count` formats from `first`.
    const auto width = [format](unsigned first, unsigned count, int narrowest) {
      return format - first < count ? narrowest << (format - first) : 0;
    };
    if (format < kFixMap) return lua_pushnumber(state_, format);
    if (format < kFixArray) return push_map(format - kFixMap, depth);
    if (format < kFixString) return push_array(format - kFixArray, depth);
    if (format < kNil) return push(state_, take(format - kFixString));
    if (format >= kNegativeFixInt) return lua_pushnumber(state_, static_cast<int>(format) - 256);
    if (format == kNil) return lua_pushnil(state_);
    if (format == kFalse || format == kTrue) return lua_pushboolean(state_, format == kTrue);
    if (format == kFloat32) {
      return lua_pushnumber(state_, std::bit_cast<float>(static_cast<std::uint32_t>(number(4))));
    }
    if (format == kFloat64) return lua_pushnumber(state_, std::bit_cast<double>(number(8)));
    if (const int bytes = width(kUnsigned8, 4, 1)) {
      return lua_pushnumber(state_, static_cast<double>(number(bytes)));
    }
    if (const int bytes = width(kSigned8, 4, 1)) {
      const int unused = 64 - 8 * bytes;
      const std::int64_t value = static_cast<std::int64_t>(number(bytes) << unused) >> unused;
      return lua_pushnumber(state_, static_cast<double>(value));
    }
    if (const int bytes = width(kString8, 3, 1)) return push(state_, take(number(bytes)));
    if (const int bytes = width(kBinary8, 3, 1)) return push(state_, take(number(bytes)));
    if (const int bytes = width(kArray16, 2, 2)) return push_array(number(bytes), depth);
    if (const int bytes = width(kMap16, 2, 2)) return push_map(number(bytes), depth);
    luaL_error(state_, "Bad data format in input.");
  }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) luaL_error(state_, "Missing bytes in input.");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t number(int width) {
    std::uint64_t value = 0;
    for (const unsigned char byte : take(width)) value = value << 8 | byte;
    return value;
  }

  // The count comes from the input and may be false, so little is reserved for it.
  static int reservation(std::size_t count) { return count < 64 ? static_cast<int>(count) : 64; }

  void push_array(std::size_t count, int depth) {
    lua_createtable(state_, reservation(count), 0);
    for (std::size_t i = 1; i <= count; ++i) {
      push_value(depth + 1);
      lua_rawseti(state_, -2, static_cast<int>(i));
    }
  }

  void push_map(std::size_t count, int depth) {
    lua_createtable(state_, 0, reservation(count));
    for (std::size_t i = 0; i < count; ++i) {
      push_value(depth + 1);
      push_value(depth + 1);
      lua_rawset(state_, -3);
    }
  }

  lua_State* state_;
  std::string_view rest_;
};

int msgpack_pack(lua_State* state) {
  const int count = lua_gettop(state);
  luaL_argcheck(state, count > 0, 0, "MessagePack pack needs input.");
  MsgpackWriter writer(state);
  for (int i = 1; i <= count; ++i) writer.write(i, 0);
  push(state, writer.bytes());
  return 1;
}

// Returns up to `limit` values from `offset`, after the offset of the next one or -1 at the end.
// With neither a limit nor an offset, it returns all the values and nothing else.
int unpack_msgpack_values(lua_State* state, int limit, int offset) {
  const std::string_view input = check_view(state, 1);
  if (offset < 0 || limit < 0) {
    return luaL_error(state, "Invalid request to unpack with offset of %d and limit of %d.", offset,
                      limit);
  }
  if (static_cast<std::size_t>(offset) > input.size()) {
    return luaL_error(state, "Start offset %d greater than input length %d.", offset,
                      static_cast<int>(input.size()));
  }
  const bool everything = limit == 0 && offset == 0;
  MsgpackReader reader(state, input.substr(offset));
  int count = 0;
  for (; reader.remaining() > 0 && (everything || count < limit); ++count) reader.push_value(0);
  if (everything) return count;
  const std::size_t left = reader.remaining();
  lua_pushnumber(state, left == 0 ? -1 : static_cast<double>(input.size() - left));
  lua_insert(state, -count - 1);
  return count + 1;
}

int msgpack_unpack(lua_State* state) { return unpack_msgpack_values(state, 0, 0); }

int msgpack_unpack_one(lua_State* state) {
  return unpack_msgpack_values(state, 1, luaL_optint(state, 2, 0));
}

int msgpack_unpack_limit(lua_State* state) {
  const int limit = luaL_checkint(state, 2);
  return unpack_msgpack_values(state, limit, luaL_optint(state, 3, 0));
}

}  // namespace

void push_msgpack_library(lua_State* state) {
  constexpr luaL_Reg kFunctions[] = {{"pack", guarded<msgpack_pack>},
                                     {"unpack", msgpack_unpack},
                                     {"unpack_one", msgpack_unpack_one},
                                     {"unpack_limit", msgpack_unpack_limit},
                                     {nullptr, nullptr}};
  lua_newtable(state);
  luaL_register(state, nullptr, kFunctions);
}

}  // namespace dewar::server::lua
