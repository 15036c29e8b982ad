#include "client/tool/import_report.h"

#include <fmt/core.h>

#include <cstdio>

#include "client/tool/commands.h"

namespace dewar::client::tool {

Info info_of(Connection& server, const Options& options) {
  try {
    return Info(server.call({"INFO"}).string());
  } catch (const ServerError& error) {
    throw Error(options.address() + ": " + error.what());
  }
}

void throw_if_fatal(const ServerError& error) {
  for (const std::string_view code :
       {"READONLY", "NOAUTH", "LOADING", "MISCONF", "MASTERDOWN", "NOREPLICAS"}) {
    if (error.code() == code) throw Error(error.what());
  }
}

ImportReport::ImportReport(Connection& target, const Options& options)
    : target_(target),
      options_(options),
      target_info_(info_of(target, options)),
      progress_("importing") {}

void ImportReport::skip(std::uint64_t count, const std::string& what, std::string_view why) {
  skipped_ += count;
  progress_.hide();
  fmt::print("skipped {}: {}\n", what, printable(why));
  std::fflush(stdout);
}

void ImportReport::skip_key(std::uint64_t database, std::string_view key, std::string_view why) {
  skip(1, fmt::format("db{} \"{}\"", database, printable(key)), why);
}

void ImportReport::load_library(std::string_view name, std::string_view code) {
  try {
    target_.call({"FUNCTION", "LOAD", "REPLACE", code});
    ++libraries_;
  } catch (const ServerError& error) {
    throw_if_fatal(error);
    skip(1, "function library " + printable(name), error.what());
  }
}

int ImportReport::finish(std::uint64_t copied, std::uint64_t gone, std::string_view fate) {
  progress_.finish();
  fmt::print("Copied {}, skipped {}.\n", counted(copied, "key"), skipped_);
  if (libraries_ != 0) fmt::print("Function libraries copied: {}.\n", libraries_);
  if (gone != 0) fmt::print("{} {}.\n", counted(gone, "key"), fate);
  const Info now = info_of(target_, options_);
  const double evicted = now.number("evicted_keys") - target_info_.number("evicted_keys");
  if (evicted > 0) {
    fmt::print("The target evicted {} meanwhile: it needs more room to hold them all.\n",
               counted(static_cast<std::uint64_t>(evicted), "key"));
  }
  const bool restarted =
      target_.reconnects() != 0 && now.text("run_id") != target_info_.text("run_id");
  if (restarted) fmt::print("The target restarted meanwhile, and may have lost keys.\n");
  return skipped_ != 0 || evicted > 0 || restarted ? kExitIncomplete : 0;
}

}  // namespace dewar::client::tool
