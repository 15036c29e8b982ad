#include <dewar/journal.h>

#include <cinttypes>
#include <cstdio>

#include "example.h"

namespace {

using namespace dewar::client;

const char* describe(Survives survives) {
  switch (survives) {
    case Survives::PowerLoss: return "survives kill -9 and a power cut";
    case Survives::Kill: return "survives kill -9, but not a power cut";
    case Survives::Nothing: break;
  }
  return "is not known to survive even a restart";
}

// An overlong line is cut one byte past the limit, which bounds the memory used and still makes
// append() refuse it.
bool read_line(std::string& line) {
  line.clear();
  while (line.size() <= Journal::kMaxRecordBytes) {
    const int byte = getchar_unlocked();
    if (byte == EOF && std::ferror(stdin) != 0) throw Error("cannot read standard input");
    if (byte == EOF) return !line.empty();
    if (byte == '\n') break;
    line += static_cast<char>(byte);
  }
  return true;
}

int append_lines(const example::Arguments& arguments) {
  Journal journal(arguments.server, arguments.operands[0]);
  std::fprintf(stderr, "journal: the server's medium %s; records recovered: %" PRIu64 "\n",
               describe(journal.survives()), journal.stats().recovered);
  for (std::string line; read_line(line);) {
    journal.append(line);
    if (arguments.flag) example::print(line + '\n');
  }
  journal.flush();
  if (const std::uint64_t direct = journal.stats().direct; direct != 0) {
    std::fprintf(stderr,
                 "journal: records synced one by one, as the server could not take them: %" PRIu64
                 "\n",
                 direct);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return example::main({.name = "journal",
                        .operands = "FILE",
                        .summary = "Appends the lines of standard input to FILE, each durable in "
                                   "Dewar before the next is taken.",
                        .flag = "--echo",
                        .flag_summary = "print each line once it is acknowledged",
                        .run = append_lines},
                       argc, argv);
}
