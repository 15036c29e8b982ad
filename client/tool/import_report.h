// What both kinds of import tell the user: progress, what was left out, and how it ended.
#pragma once

#include "client/info.h"
#include "client/tool/text.h"
#include "dewar/client.h"

namespace dewar::client::tool {

Info info_of(Connection& server, const Options& options);
// Throws Error if the error concerns the whole server, so that every other key would meet it too.
void throw_if_fatal(const ServerError& error);

class ImportReport {
 public:
  ImportReport(Connection& target, const Options& options);

  [[nodiscard]] const Info& target_info() const { return target_info_; }
  [[nodiscard]] Progress& progress() { return progress_; }
  [[nodiscard]] std::uint64_t skipped() const { return skipped_; }

  void skip(std::uint64_t count, const std::string& what, std::string_view why);
  void skip_key(std::uint64_t database, std::string_view key, std::string_view why);
  // Gives the target a library of functions, and counts it as copied or skipped.
  void load_library(std::string_view name, std::string_view code);
  // Returns the exit status. `fate` says what became of the keys that are `gone`.
  int finish(std::uint64_t copied, std::uint64_t gone, std::string_view fate);

 private:
  Connection& target_;
  const Options& options_;
  const Info target_info_;
  Progress progress_;
  std::uint64_t skipped_ = 0;
  std::uint64_t libraries_ = 0;
};

}  // namespace dewar::client::tool
