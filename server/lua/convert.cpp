#include "server/lua/convert.h"

#include <algorithm>
#include <charconv>

namespace dewar::server::lua {
namespace {

constexpr int kMaxReplyDepth = 1000;
constexpr int kSlotsPerLevel = 6;
constexpr std::size_t kVerbatimFormatBytes = 3;

template <class Number>
Number number_in(std::string_view line) {
  Number value{};
  std::from_chars(line.data(), line.data() + line.size(), value);
  return value;
}

// Replaces the value on top of the stack with {field = value}.
void wrap_in_table(lua_State* state, const char* field) {
  lua_createtable(state, 0, 1);
  lua_insert(state, -2);
  lua_setfield(state, -2, field);
}

void push_verbatim(lua_State* state, std::string_view body) {
  push_tagged(state, "format", body.substr(0, kVerbatimFormatBytes));
  push(state, body.substr(kVerbatimFormatBytes + 1));
  lua_setfield(state, -2, "string");
  wrap_in_table(state, "verbatim_string");
}

std::string_view push_array(lua_State* state, int count, std::string_view rest) {
  lua_createtable(state, count, 0);
  for (int i = 1; i <= count; ++i) {
    rest = push_reply(state, rest);
    lua_rawseti(state, -2, i);
  }
  return rest;
}

std::string_view push_map_or_set(lua_State* state, bool map, int count, std::string_view rest) {
  lua_createtable(state, 0, count);
  for (int i = 0; i < count; ++i) {
    rest = push_reply(state, rest);
    if (map) {
      rest = push_reply(state, rest);
    } else {
      lua_pushboolean(state, 1);
    }
    lua_rawset(state, -3);
  }
  wrap_in_table(state, map ? "map" : "set");
  return rest;
}

class ValueWriter {
 public:
  ValueWriter(Vm& vm, proto::Version script_version, proto::Writer& out)
      : state_(vm.state()),
        max_bytes_(vm.limit()),
        booleans_(script_version == proto::Version::Resp3),
        out_(out),
        start_(out.mark()) {}

  void write_whole() {
    write(lua_gettop(state_), 0);
    if (!too_long_) return;
    out_.truncate(start_);
    out_.error("ERR the script's reply is larger than lua-memory-limit");
  }

 private:
  void write(int index, int depth) {
    too_long_ = too_long_ || out_.since(start_).size() > max_bytes_;
    if (too_long_) return;
    switch (lua_type(state_, index)) {
      case LUA_TSTRING: return out_.bulk(to_view(state_, index));
      case LUA_TNUMBER: return out_.integer(truncated(lua_tonumber(state_, index)));
      case LUA_TBOOLEAN: return write_boolean(lua_toboolean(state_, index) != 0);
      case LUA_TTABLE: return write_table(index, depth + 1);
      default: return out_.null();
    }
  }

  void write_boolean(bool value) {
    if (booleans_) return out_.boolean(value);
    value ? out_.integer(1) : out_.null();
  }

  void write_table(int table, int depth) {
    if (depth > kMaxReplyDepth || lua_checkstack(state_, kSlotsPerLevel) == 0) {
      return out_.error("ERR reached lua stack limit");
    }
    const int top = lua_gettop(state_);
    if (!write_tagged(table, depth)) write_array(table, depth);
    lua_settop(state_, top);
  }

  // Leaves table[name] on the stack if it has that type.
  bool has(int table, std::string_view name, int type) {
    if (push_raw_field(state_, table, name) == type) return true;
    lua_pop(state_, 1);
    return false;
  }

  bool write_tagged(int table, int depth) {
    const int field = lua_gettop(state_) + 1;
    if (has(table, "err", LUA_TSTRING)) {
      out_.error(to_view(state_, field));
    } else if (has(table, "ok", LUA_TSTRING)) {
      out_.simple(to_view(state_, field));
    } else if (has(table, "double", LUA_TNUMBER)) {
      out_.real(lua_tonumber(state_, field));
    } else if (has(table, "big_number", LUA_TSTRING)) {
      out_.big_number(on_one_line(to_view(state_, field)));
    } else if (has(table, "verbatim_string", LUA_TTABLE) && has(field, "format", LUA_TSTRING) &&
               has(field, "string", LUA_TSTRING)) {
      std::string format = on_one_line(to_view(state_, -2));
      format.resize(kVerbatimFormatBytes, ' ');
      out_.verbatim(to_view(state_, -1), format);
    } else if (has(table, "map", LUA_TTABLE)) {
      write_map_or_set(true, depth);
    } else if (has(table, "set", LUA_TTABLE)) {
      write_map_or_set(false, depth);
    } else {
      return false;
    }
    return true;
  }

  static std::string on_one_line(std::string_view text) {
    std::string line(text);
    std::replace(line.begin(), line.end(), '\r', ' ');
    std::replace(line.begin(), line.end(), '\n', ' ');
    return line;
  }

  void write_map_or_set(bool map, int depth) {
    const int table = lua_gettop(state_);
    std::size_t count = 0;
    for (lua_pushnil(state_); lua_next(state_, table) != 0; lua_pop(state_, 1)) ++count;
    map ? out_.map(count) : out_.set(count);
    for (lua_pushnil(state_); !too_long_ && lua_next(state_, table) != 0; lua_pop(state_, 1)) {
      write(table + 1, depth);
      if (map) write(table + 2, depth);
    }
  }

  // An array ends at its first nil.
  void write_array(int table, int depth) {
    int count = 0;
    for (bool more = true; more; lua_pop(state_, 1)) {
      lua_rawgeti(state_, table, count + 1);
      more = !lua_isnil(state_, -1);
      count += static_cast<int>(more);
    }
    out_.array(count);
    const int element = lua_gettop(state_) + 1;
    for (int i = 1; i <= count && !too_long_; ++i, lua_pop(state_, 1)) {
      lua_rawgeti(state_, table, i);
      write(element, depth);
    }
  }

  lua_State* state_;
  std::size_t max_bytes_;
  bool booleans_;
  proto::Writer& out_;
  proto::Writer::Mark start_;
  bool too_long_ = false;
};

}  // namespace

void push_tagged(lua_State* state, const char* field, std::string_view text) {
  lua_createtable(state, 0, 1);
  push(state, text);
  lua_setfield(state, -2, field);
}

std::string_view push_reply(lua_State* state, std::string_view resp) {
  const char type = resp.front();
  const std::string_view line = resp.substr(1, resp.find('\r') - 1);
  std::string_view rest = resp.substr(line.size() + 3);
  const bool aggregate = type == '*' || type == '>' || type == '%' || type == '~' || type == '|';
  if (aggregate) luaL_checkstack(state, kSlotsPerLevel, "reply is nested too deeply");
  if (line == "-1" && (type == '$' || type == '*')) {
    lua_pushboolean(state, 0);
    return rest;
  }
  switch (type) {
    case '$':
    case '=': {
      const std::string_view body = rest.substr(0, number_in<std::size_t>(line));
      type == '$' ? push(state, body) : push_verbatim(state, body);
      return rest.substr(body.size() + 2);
    }
    case '*':
    case '>': return push_array(state, number_in<int>(line), rest);
    case '%':
    case '~': return push_map_or_set(state, type == '%', number_in<int>(line), rest);
    case '|':  // scripts do not see attributes
      rest = push_map_or_set(state, true, number_in<int>(line), rest);
      lua_pop(state, 1);
      return push_reply(state, rest);
    case ':': lua_pushnumber(state, static_cast<double>(number_in<std::int64_t>(line))); break;
    case '+': push_tagged(state, "ok", line); break;
    case '-': push_tagged(state, "err", line); break;
    case '(': push_tagged(state, "big_number", line); break;
    case '#': lua_pushboolean(state, static_cast<int>(line == "t")); break;
    case ',':
      lua_pushnumber(state, number_in<double>(line));
      wrap_in_table(state, "double");
      break;
    default: lua_pushnil(state);
  }
  return rest;
}

void write_reply(Vm& vm, proto::Version script_version, proto::Writer& out) {
  ValueWriter(vm, script_version, out).write_whole();
}

}  // namespace dewar::server::lua
