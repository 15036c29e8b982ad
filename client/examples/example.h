// The command line and the error handling that the examples share.
#pragma once

#include <dewar/client.h>

#include <string>
#include <vector>

namespace dewar::client::example {

struct Arguments {
  Options server;
  std::vector<std::string> operands;
  bool flag = false;  // whether Program::flag was given
};

struct Program {
  const char* name;
  const char* operands;  // their names, a space between each
  const char* summary;
  const char* flag;
  const char* flag_summary;
  int (*run)(const Arguments&);
};

// Returns the exit status: the result of Program::run, 1 if that threw, or 2 for a bad command
// line.
int main(const Program& program, int argc, char** argv);

// Writes all of it to standard output, unbuffered.
void print(std::string_view bytes);

}  // namespace dewar::client::example
