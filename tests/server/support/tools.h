#pragma once

#include <cstdlib>
#include <string>

#include "tests/support/catch.h"
#include "tests/support/process.h"

namespace dewar::test {

// Whether another project's program is on PATH, as scripts/test arranges where the distribution
// has it. In CI its absence is a failure; elsewhere the test is skipped with a warning.
inline bool have_tool(const std::string& program) {
  if (run({program, "--version"}).exit_code != 127) return true;
  if (std::getenv("CI") != nullptr) FAIL(program << " is not installed");
  WARN("skipped: " << program << " is not installed");
  return false;
}

}  // namespace dewar::test
