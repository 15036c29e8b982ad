#include "server/startup/allocator_options.h"

#include <unistd.h>

#include <cstdlib>
#include <string>

#include "server/upgrade/program.h"
#include "storage/base/dram.h"

namespace dewar::server {

void apply_allocator_options(char** argv) {
  constexpr const char* kVariable = "JEMK_MALLOC_CONF";
  if (storage::dram::allocator_name() != "memkind") return;
  const char* own = std::getenv(kVariable);
  std::string options = own != nullptr ? own : "";
  if (options.find("dirty_decay_ms:") != std::string::npos) return;
  options += options.empty() || options.ends_with(',') ? "dirty_decay_ms:0" : ",dirty_decay_ms:0";
  // If this fails, the server still works, and only holds more memory.
  if (setenv(kVariable, options.c_str(), 1) == 0) execv(program_path().c_str(), argv);
}

}  // namespace dewar::server
