// One library of functions, compiled.
#pragma once

#include <memory>
#include <vector>

#include "server/lua/shebang.h"
#include "server/lua/vm.h"

namespace dewar::server::lua {

struct Function {
  std::string name;
  std::optional<std::string> description;
  ScriptFlags flags = 0;
  int callback = LUA_NOREF;  // in Lua's registry
};

// It must not outlive its interpreter.
struct Library {
  Library(Vm& in, std::string named, std::string_view text)
      : vm(in), name(std::move(named)), source(text) {}
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  Vm& vm;
  std::string name;
  std::string source;
  std::vector<Function> functions;
};

// The interpreter for functions. A library's top level sees no globals but a small `redis` table,
// so that it registers the same functions whenever it is loaded.
class LibraryLoader {
 public:
  explicit LibraryLoader(std::string_view version);

  [[nodiscard]] Vm& vm() { return vm_; }
  [[nodiscard]] const Vm& vm() const { return vm_; }

  struct Result {
    std::shared_ptr<const Library> library{};
    std::string error{};  // a reply's text, if there is no library
  };
  // Runs the top level of `source` for at most `budget_ms` of processor time.
  [[nodiscard]] Result load(std::string_view source, std::int64_t budget_ms);

 private:
  Vm vm_;
  int loading_globals_ = LUA_NOREF;
  int running_globals_ = LUA_NOREF;
};

}  // namespace dewar::server::lua
