// Parts of docs/ come from the server's tables. scripts/update-docs rewrites them through this
// file.
#include <algorithm>
#include <cstdlib>

#include "server/admin/metric_table.h"
#include "server/base/text.h"
#include "server/commands/families.h"
#include "server/config/foreign.h"
#include "server/config/table.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace dewar::test {
namespace {

void check_generated(const std::string& page, const std::string& part, const std::string& content) {
  const std::string path = source_path("docs/" + page);
  std::string text = read_file(path);
  const std::string opening = "<!-- scripts/update-docs: " + part + " -->\n";
  const std::size_t found = text.find(opening);
  const std::size_t end = text.find("<!-- end -->", found);
  INFO("docs/" << page << " has stale " << part << ": run scripts/update-docs");
  REQUIRE(end != std::string::npos);
  const std::size_t start = found + opening.size();
  if (std::getenv("DEWAR_UPDATE_DOCS") != nullptr) {
    write_file(path, text.replace(start, end - start, content + "\n"));
  } else {
    CHECK((text.substr(start, end - start) == content + "\n"));
  }
}

std::string table_cell(std::string_view text, std::string_view special = "|*<") {
  std::string cell;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) cell += '\\';
    cell += c;
  }
  return cell;
}

std::string code_cell(std::string_view text) {
  return text.empty() ? "" : "`" + table_cell(text, "|") + "`";
}

std::string choices_in_words(std::string_view hint) {
  std::string words;
  for (const char c : hint) words += c == '|' ? std::string(", ") : std::string(1, c);
  return words;
}

TEST_CASE("docs/commands.md lists the command table", "[docs]") {
  const server::CommandTable table(server::command_families());
  std::map<server::Group, std::map<std::string, std::string>> groups;
  std::map<std::string_view, server::config::Words> missing;
  for (const server::Command& command : table.all()) {
    std::string name = server::to_upper(command.name);
    std::replace(name.begin(), name.end(), '|', ' ');
    if (command.has(server::kUnsupported)) {
      missing[command.summary].push_back(name);
    } else if (command.handler != nullptr && !name.ends_with(" HELP")) {
      groups[command.group][name] = fmt::format(
          "| {} | {} | {} |\n", name, code_cell(command.syntax), table_cell(command.summary));
    }
  }
  std::string supported;
  for (const auto& [group, rows] : groups) {
    supported += fmt::format("\n### {}\n\n| Command | Arguments | What it does |\n|---|---|---|\n",
                             server::name(group));
    for (const auto& row : rows) supported += row.second;
  }
  check_generated("commands.md", "supported commands", supported);
  std::string lacking = "\n| Dewar has no | Commands |\n|---|---|\n";
  for (const auto& [feature, names] : missing)
    lacking += fmt::format("| {} | {} |\n", feature, server::config::join(names, ", "));
  check_generated("commands.md", "missing commands", lacking);
}

TEST_CASE("docs/configuration.md lists the table of settings", "[docs]") {
  std::string settings;
  for (const server::config::Topic& topic : server::config::topics()) {
    settings += fmt::format(
        "\n### {}\n\n| Setting | Value | Default | Live | Meaning |\n|---|---|---|---|---|\n",
        topic.title);
    for (const server::config::Setting& s : topic.settings) {
      settings += fmt::format("| `{}`{} | {} | {} | {} | {} |\n", s.name,
                              s.alias.empty() ? "" : ", " + code_cell(s.alias),
                              choices_in_words(s.codec.hint), code_cell(s.spell({})),
                              s.changes == server::config::Changes::AnyTime ? "yes" : "",
                              table_cell(s.help));
    }
  }
  check_generated("configuration.md", "settings", settings);
  std::string inert;
  for (const server::config::InertSetting& s : server::config::inert_settings()) {
    if (s.fixed_because.empty()) inert += (inert.empty() ? "" : ", ") + code_cell(s.name);
  }
  check_generated("configuration.md", "settings with no effect", "\n" + inert + "\n");
}

TEST_CASE("docs/monitoring.md lists the table of metrics", "[docs]") {
  server::Settings settings;
  settings.threads = 1;
  server::LiveSettings live(settings);
  storage::Options options;
  options.size = storage::kMinPoolBytes;
  storage::Store store(options);
  server::Server idle(live, store, server::command_families());
  const server::Reading now = idle.extension<server::Admin>().read();

  std::string rows = "\n| Series | INFO field | Meaning |\n|---|---|---|\n";
  for (const server::MetricSection& section : server::metric_sections()) {
    for (const server::Metric& metric : section.rows(idle, now)) {
      // A row with no field has labels that vary.
      const std::string series =
          metric.series.substr(0, metric.field.empty() ? metric.series.find('{') : SIZE_MAX);
      if (series.empty()) continue;
      rows += fmt::format("| `dewar_{}` | {} | {} |\n", series, code_cell(metric.field),
                          metric.help.empty() ? "The same." : metric.help);
    }
  }
  check_generated("monitoring.md", "metrics", rows);
}

}  // namespace
}  // namespace dewar::test
