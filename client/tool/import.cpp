#include <fmt/core.h>

#include <cstdio>
#include <map>

#include "client/tool/commands.h"
#include "client/tool/copier.h"
#include "client/tool/import_report.h"

namespace dewar::client::tool {
namespace {

constexpr int kKeysPerScan = 500;

class Import {
 public:
  explicit Import(const ImportPlan& plan)
      : plan_(plan),
        source_(plan.from),
        target_(plan.to),
        source_info_(info_of(source_, plan.from)),
        report_(target_, plan.to),
        copier_(source_, target_, [this](std::string_view key, std::string_view why) {
          report_.skip_key(database_, key, why);
        }) {}

  int run() {
    refuse_copy_onto_itself();
    const std::map<unsigned, std::uint64_t> databases = list_databases();
    for (const auto& [database, keys] : databases) total_ += keys;
    fmt::print(stderr, "Copying {} from {} to {}\n", counted(total_, "key"), plan_.from.address(),
               plan_.to.address());
    if (source_info_.number("cluster_enabled") != 0) {
      fmt::print(stderr, "The source is one node of a cluster: import each primary in turn.\n");
    }
    for (const auto& [database, keys] : databases) copy_database(database, keys);
    if (!plan_.one_database) copy_functions();
    return report_.finish(copier_.copied(), copier_.vanished(), "expired or went during the copy");
  }

 private:
  void refuse_copy_onto_itself() const {
    const std::string id = source_info_.text("run_id");
    const bool same_server = plan_.from.address() == plan_.to.address() ||
                             (!id.empty() && id == report_.target_info().text("run_id"));
    if (same_server && (!plan_.one_database || plan_.from.database == plan_.to.database)) {
      throw Error("the source and the target are the same server");
    }
  }

  [[nodiscard]] std::map<unsigned, std::uint64_t> list_databases() const {
    std::map<unsigned, std::uint64_t> databases;
    for (const auto& [number, value] : source_info_.with_prefix("db")) {
      if (number.empty() || number.find_first_not_of("0123456789") != std::string::npos) continue;
      const auto database = static_cast<unsigned>(std::stoul(number));
      if (plan_.one_database && database != plan_.from.database) continue;
      databases[database] = static_cast<std::uint64_t>(source_info_.number("db" + number, "keys"));
    }
    return databases;
  }

  void copy_database(unsigned database, std::uint64_t keys) {
    database_ = database;
    try {
      if (!plan_.one_database) {
        target_.select(database);
        source_.select(database);
      }
    } catch (const ServerError& error) {
      return report_.skip(keys, fmt::format("db{}, with {}", database, counted(keys, "key")),
                          error.what());
    }
    // A SCAN cursor may be invalid after the source restarts, so a reconnection in the middle of a
    // scan ends the import.
    const std::uint64_t reconnects = source_.reconnects();
    std::string cursor = "0";
    do {
      const Reply page = source_.call({"SCAN", cursor, "COUNT", kKeysPerScan});
      if (cursor != "0" && source_.reconnects() != reconnects) {
        throw Error("the connection to " + plan_.from.address() + " broke; run the import again");
      }
      cursor = page.array().at(0).string();
      copier_.copy(page.array().at(1).array());
      report_.progress().update(copier_.copied() + copier_.vanished() + report_.skipped(), total_);
    } while (cursor != "0");
  }

  void copy_functions() {
    const Command list{"FUNCTION", "LIST", "WITHCODE"};
    const Reply libraries = source_.pipeline({&list, 1}).front();
    if (libraries.is_error()) return;  // Redis before 7.0 has no functions
    for (const Reply& library : libraries.array()) {
      std::map<std::string, const Reply*> fields;
      const std::vector<Reply>& pairs = library.array();
      for (std::size_t i = 0; i + 1 < pairs.size(); i += 2)
        fields[pairs[i].string()] = &pairs[i + 1];
      report_.load_library(fields.at("library_name")->string(),
                           fields.at("library_code")->string());
    }
  }

  const ImportPlan& plan_;
  Connection source_;
  Connection target_;
  Info source_info_;
  ImportReport report_;
  Copier copier_;
  unsigned database_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace

int import_keys(const ImportPlan& plan) { return Import(plan).run(); }

}  // namespace dewar::client::tool
