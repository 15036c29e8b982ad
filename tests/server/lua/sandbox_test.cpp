#include "tests/server/lua/scripts.h"

namespace dewar::test {

TEST_CASE("A script has no way to files, the system, modules, the debugger or bytecode") {
  TestServer server;
  Connection c(server.port());
  CHECK(script_mismatches(
            c,
            {{"local t = {} for name in pairs(_G) do t[#t + 1] = name end table.sort(t) "
              "return table.concat(t, ' ')",
              "ARGV KEYS _G _VERSION assert bit cjson cmsgpack collectgarbage coroutine error "
              "gcinfo getmetatable ipairs load loadstring math next os pairs pcall rawequal rawget "
              "rawset redis select setmetatable string struct table tonumber tostring type "
              "unpack xpcall"},
             {"return {next(os), next(os, 'clock') == nil}", "[clock, :1]"},
             {"os.clock = nil", "...Attempt to modify a readonly table"},
             {"local began = os.clock() for i = 1, 1e6 do end return os.clock() > began", ":1"},
             {"return loadstring('return io')()", "...nonexistent global variable 'io'"},
             {"return coroutine.wrap(loadstring('return debug'))()", "...variable 'debug'"},
             {"return loadstring('return 6 * 7')()", ":42"},
             {"local parts = {' 7', 'return'} "
              "return load(function() return table.remove(parts) end)()",
              ":7"},
             {"return select(2, loadstring(string.dump(function() end)))",
              "precompiled code is not allowed"},
             {"local parts = {string.dump(function() end)} "
              "return select(2, load(function() return table.remove(parts) end))",
              "precompiled code is not allowed"}}) == "");
  const std::string bytecode = c({"EVAL", "return string.dump(function() end)", "0"});
  CHECK_THAT(c({"EVAL", bytecode, "0"}), Has("precompiled code is not allowed"));
}

TEST_CASE("One script cannot change what the next one sees") {
  TestServer server;
  Connection c(server.port());
  for (const std::string table :
       {"_G", "redis", "string", "table", "math", "coroutine", "bit", "cjson", "cmsgpack", "struct",
        "getmetatable('')", "getmetatable('').__index", "getmetatable(_G)",
        "getmetatable(_G).__index", "rawget(_G, 'string')", "select(2, pairs(_G))"}) {
    for (const std::string change : {"t.x = 1", "t[next(t)] = nil", "rawset(t, 'x', 1)",
                                     "table.insert(t, 1)", "setmetatable(t, nil)"}) {
      CAPTURE(table, change);
      std::string script = "local t = ";
      script.append(table).append(" ").append(change);
      CHECK_THAT(c({"EVAL", script, "0"}), Has("Attempt to modify a readonly table"));
    }
  }
  CHECK(script_mismatches(
            c, {{"x = 1", "-ERR user_script:1: Attempt to modify a readonly table..."},
                {"ARGV[1] = 'x' return ARGV", "[x]"},
                {"return ARGV", "[]"},
                {"cjson.encode_number_precision(2) cjson.encode_sparse_array(true) "
                 "return cjson.encode({[99] = 1.234})",
                 R"({"99":1.2})"},
                {"return cjson.encode(1.234)", "1.234"},
                {"return cjson.encode({[99] = 1})", "...excessively sparse array"},
                {"collectgarbage('stop') for i = 1, 1e5 do local t = {i} end "
                 "return collectgarbage('count') < 2000",
                 ":1"},
                {"math.randomseed(10) math.random() return {math.random(100), math.random(5, 1e3)}",
                 "[:80, :483]"}}) == "");
  const auto draw_after_seeding = [&] {
    c("EVAL math.randomseed(1) 0");
    return c("EVAL 'return {math.random(1e9), math.random(1e9)}' 0");
  };
  const std::string first = draw_after_seeding();
  CHECK(draw_after_seeding() != first);
}

TEST_CASE("A script that wants too much memory gets an error, and the next one has it all") {
  TestServer server({"--lua-memory-limit", "4mb"});
  Connection c(server.port());
  // A few tables that stand for 2^60 leaves, or 8^15 within MessagePack's depth.
  const std::string vast = "local t = {'leaf'} for i = 1, 60 do t = {t, t} end ";
  const std::string wide = "local t = {} for i = 1, 15 do t = {t, t, t, t, t, t, t, t} end ";
  for (const std::string& script : {
           std::string("local t = {} for i = 1, math.huge do t[i] = {} end"),
           std::string("local s = 'x' while true do s = s .. s end"),
           std::string("return string.rep('x', 2^30)"),
           std::string("cjson.decode('[' .. string.rep('{},', 2e5) .. '1]')"),
           std::string("cjson.encode_sparse_array(false, 0) cjson.encode({[2^22] = 1})"),
           std::string("local s = string.rep('x', 1e6) struct.pack('sssss', s, s, s, s, s)"),
           vast + "cjson.encode(t)",
           vast + "cjson.new().encode(t)",
           vast + "return t",
           wide + "cmsgpack.pack(t)",
       }) {
    CAPTURE(script);
    CHECK_THAT(c({"EVAL", script, "0"}), StartsWith("-ERR") && Has("lua-memory-limit"));
    CHECK(c("EVAL 'return #string.rep(0, 1e6)' 0") == ":1000000");
  }
  // Garbage does not count, even beside live data that takes most of the limit.
  CHECK(c({"EVAL",
           "local live = {} for i = 1, 28 do live[i] = string.rep('x', 1e5) .. i end "
           "for i = 1, 1e5 do local t = {i} end return #live",
           "0"}) == ":28");
}

TEST_CASE("Recursion and extreme arguments end in errors, not in a crash") {
  TestServer server;
  RawConnection c(server.port());
  CHECK(script_mismatches(
            c, {{"local function f() return 1 + f() end f()", "...stack overflow"},
                {"local function f() string.gsub('x', 'x', f) end f()", "...C stack overflow"},
                {"local function f() coroutine.wrap(f)() end f()", "...C stack overflow"},
                {"return select(2, loadstring(string.rep('(', 1e5)))", "...too many syntax levels"},
                {"string.rep('a', 3e5):find(string.rep('a?', 3e5))", "...pattern too complex"},
                {"return string.rep('?', 3e5):find(string.rep('?', 3e5), 1, true)", ":1"},
                {"return unpack({}, -2^31, 2^31 - 1)", "...too many results to unpack"},
                {"return bit.tohex(255, -2^31)", "000000FF"},
                {"local t = {} t[1] = t return t", "...-ERR reached lua stack limit"},
                {"local t = {} t[1] = t cjson.encode_max_depth(1e9) cjson.encode(t)",
                 "...excessive nesting"},
                {"cjson.decode_max_depth(1e9) cjson.decode(string.rep('[', 1e6))",
                 "...too many nested"},
                {"cmsgpack.unpack(string.rep('\\145', 1e6))", "...nested too deeply"},
                {"cmsgpack.unpack(string.rep('\\1', 1e5))", "...too many values at once"},
                {"cmsgpack.unpack('\\221\\255\\255\\255\\255')", "...Missing bytes in input."},
                {"struct.unpack('bc0', '\\255x')", "...data string too short"},
                {"struct.unpack('b', 'x', 2^62)", "...data string too short"},
                {"struct.size('c99999999999')", "...integral size overflow"}}) == "");
}

TEST_CASE("cjson, cmsgpack, struct and bit give the bytes that Redis gives") {
  TestServer server;
  Connection c(server.port());
  const auto hex_of = [&c](const std::string& expression) {
    return c({"EVAL",
              "return ((" + expression +
                  "):gsub('.', function(c) return string.format('%02x', c:byte()) end))",
              "0"});
  };
  CHECK(hex_of("cmsgpack.pack(127, 128, 256, 65536, 2^32)") ==
        "7fcc80cd0100ce00010000cf0000000100000000");
  CHECK(hex_of("cmsgpack.pack(-32, -33, -128, -129, -32769, -2^31 - 1)") ==
        "e0d0dfd080d1ff7fd2ffff7fffd3ffffffff7fffffff");
  CHECK(hex_of("cmsgpack.pack(1.5, 0.1, nil, true, 'a', {}, {1}, {[2] = 1})") ==
        "ca3fc00000cb3fb999999999999ac0c3a161909101810201");
  CHECK(hex_of("struct.pack('>Hi3<hf', 1, -2, 3, 1.5)") == "0001fffffe03000000c03f");
  CHECK(hex_of("struct.pack('!4bIsc2c0x', 1, 2, 'a', 'bcd', 'e')") ==
        "0100000002000000610062636500");
  CHECK(script_mismatches(
            c, {{"return cjson.encode({1.5, 'a/b', {}, cjson.null})", R"([1.5,"a\/b",{},null])"},
                {R"(return cjson.decode('{"a": [1, "b"]}').a)", "[:1, b]"},
                {"cjson.decode('{')", "-ERR user_script:1: Expected object key string..."},
                {"return {bit.band(12, 10), bit.lshift(1, 4), bit.tohex(255, 2)}", "[:8, :16, ff]"},
                {"return {cmsgpack.unpack_one('\\1\\2')}", "[:1, :1]"},
                {"return {cmsgpack.unpack_limit('\\1\\2\\3', 5, 1)}", "[:-1, :2, :3]"},
                {"return cmsgpack.unpack('\\196\\1a')", "a"},
                {"cmsgpack.unpack('\\193')", "...Bad data format in input."},
                {"return {struct.unpack('Bc0s>h', '\\2abcd\\0\\255\\254')}", "[ab, cd, :-2, :9]"},
                {"return struct.size('!bdc3')", ":19"},
                {"struct.pack('z')", "...invalid format option 'z'"},
                {"for _, size in ipairs({0, 15, 16, 31, 32, 255, 256, 65535, 65536}) do "
                 "  local list, map = {}, {} "
                 "  for i = 1, size do list[i], map[-i] = i, i end "
                 "  local n, s, l, m = cmsgpack.unpack("
                 "      cmsgpack.pack(-size, string.rep('x', size), list, map)) "
                 "  assert(n == -size and #s == size and #l == size and (m[-size] or 0) == size) "
                 "end return 'same'",
                 "same"}}) == "");
}

}  // namespace dewar::test
