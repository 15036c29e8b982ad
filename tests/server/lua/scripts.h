// What the tests of scripts and functions share.
#pragma once

#include <initializer_list>
#include <string>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {

// Like mismatches(), but each request is a script for EVAL, and "..." may also start a reply.
inline std::string script_mismatches(Requester& c, std::initializer_list<Exchange> cases) {
  std::string report;
  for (const Exchange& each : cases) {
    const std::string got = c({"EVAL", std::string(each.request), "0"});
    std::string_view want = each.reply;
    const bool anywhere = want.starts_with("...");
    const bool prefix = want.ends_with("...");
    if (anywhere) want.remove_prefix(3);
    if (prefix) want.remove_suffix(3);
    if (anywhere ? got.find(want) != std::string::npos
                 : (prefix ? got.starts_with(want) : got == want)) {
      continue;
    }
    report.append(each.request).append("\n  gave ").append(got, 0, 300);
    report.append("\n  not  ").append(each.reply).append("\n");
  }
  return report;
}

// A library `name` with one function, also called `name`.
inline std::string library_of(const std::string& name, const std::string& body) {
  return "#!lua name=" + name + "\nredis.register_function('" + name + "', function(KEYS, ARGV) " +
         body + " end)";
}

[[nodiscard]] inline bool becomes_busy(Requester& c) {
  return eventually([&] { return c("PING").starts_with("-BUSY"); });
}

}  // namespace dewar::test
