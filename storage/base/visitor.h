// A borrowed callback, so that walks over collections live in source files and allocate nothing.
#pragma once

#include <string_view>

namespace dewar::storage {

template <class Signature>
class Visitor;

// For parameters only: it does not keep the callable alive.
template <class Result, class... Args>
class Visitor<Result(Args...)> {
 public:
  template <class F>
  Visitor(const F& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const F*>(target))(args...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

struct Pair {
  std::string_view key;
  std::string_view value;
};

using TextVisitor = Visitor<void(std::string_view)>;
using PairVisitor = Visitor<void(std::string_view key, std::string_view value)>;

enum class Order : bool { Forward, Backward };

}  // namespace dewar::storage
