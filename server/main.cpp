#include <cstdio>
#include <exception>

#include "server/startup/allocator_options.h"
#include "server/startup/command_line.h"
#include "server/startup/run.h"
#include "server/upgrade/inheritance.h"

int main(int argc, char** argv) {
  using namespace dewar::server;
  try {
    if (action_of({argv + 1, argv + argc}) == Invocation::Action::Serve) {
      apply_allocator_options(argv);
      if (auto inheritance = Inheritance::find(argv)) return resume_server(*inheritance, argv);
    }
    const Invocation invocation = parse_command_line({argv + 1, argv + argc});
    hide_secrets({argv + 1, argv + argc});
    switch (invocation.action) {
      case Invocation::Action::Serve: return run_server(invocation, argv);
      case Invocation::Action::CheckUpgrade: return check_upgrade();
      case Invocation::Action::CheckConfig: return check_config(invocation);
      case Invocation::Action::Help: std::fputs(help_text().c_str(), stdout); break;
      case Invocation::Action::Version: std::puts("dewar-server " DEWAR_VERSION); break;
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "dewar-server: %s\n", log::one_line(error.what()).c_str());
    return 1;
  }
}
