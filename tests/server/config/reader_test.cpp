#include <algorithm>

#include "server/config/foreign.h"
#include "server/config/rewrite.h"
#include "server/config/table.h"
#include "server/startup/command_line.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace dewar::test {
namespace {

namespace config = server::config;
using server::Settings;

Settings settings_from(std::string_view text) {
  const config::Files files;
  config::Reader reader(files);
  reader.read_text(text, "my.conf");
  return reader.settings();
}

std::string setting_in(const Settings& settings, std::string_view name) {
  return config::find_setting(name)->codec.format(settings);
}

TEST_CASE("a file is read as people and their editors write it") {
  const struct {
    const char* text;
    const char* name;
    const char* value;
  } cases[] = {
      {"port 7000\r\n", "port", "7000"},
      {"# old Mac\rport 7000\r", "port", "7000"},
      {"\xEF\xBB\xBFport 7000", "port", "7000"},
      {"\xEF\xBB\xBF# it's a comment\nport 7000", "port", "7000"},
      {" \tPORT\t\t7000  \n\n", "port", "7000"},
      {"port 1\nport \"7000\" # the last one wins", "port", "7000"},
      {"Pool-Sync ALWAYS", "pool-sync", "always"},
      {"maxmemory 2k", "maxmemory", "2000"},
      {"maxmemory 2KB", "maxmemory", "2048"},
      {"maxmemory 3Gb", "maxmemory", "3221225472"},
      {"maxmemory 1tb", "maxmemory", "1099511627776"},
      {"lua-time-limit 7", "busy-reply-threshold", "7"},
      {"requirepass #Secret", "requirepass", "#Secret"},
      {R"(requirepass "a b\t\x41\"\\")", "requirepass", "a b\tA\"\\"},
      {R"(requirepass 'it\'s \n')", "requirepass", "it's \\n"},
      {"pool-path \"\"", "pool-path", ""},
      {"bind 127.0.0.1   -::1", "bind", "127.0.0.1 -::1"},
      {"unixsocketperm 0770", "unixsocketperm", "770"},
      {"notify-keyspace-events Eg$lshzxetdK", "notify-keyspace-events", "AKE"},
      {"tls-protocols \"tlsv1.3 TLSv1.2\"", "tls-protocols", "TLSv1.3 TLSv1.2"},
      {"client-output-buffer-limit normal 1kb 0 0\nclient-output-buffer-limit replica 2 1 3",
       "client-output-buffer-limit", "normal 1024 0 0 slave 2 1 3 pubsub 33554432 8388608 60"},
  };
  for (const auto& c : cases) {
    INFO(c.text);
    CHECK(setting_in(settings_from(c.text), c.name) == c.value);
  }
}

TEST_CASE("a mistake is reported with its file, line and cause") {
  using namespace std::string_view_literals;
  const std::pair<std::string_view, const char*> cases[] = {
      {"\r\n\r\nmaxmemroy 1gb", "my.conf:3: unknown setting maxmemroy; did you mean maxmemory?"},
      {"dram_size 1gb", "did you mean dram-size?"},
      {"replica-of 127.0.0.1 1", "did you mean replicaof?"},
      {"zzzzzzzz 1", "--help lists them"},
      {"port=7000", "unexpected = after port"},
      {"port", "port takes one value (port), and has none"},
      {"maxmemory 1 gb", "takes one value (size), and has 2"},
      {"maxmemory 1.5gb", "bad maxmemory 1.5gb: argument must be a memory value"},
      {"maxmemory -1", "memory value"},
      {"maxmemory 99999999999gb", "memory value"},
      {"port 65536", "between 0 and 65535"},
      {"protected-mode true", "'yes' or 'no'"},
      {"maxmemory-policy lru", "one of the following: allkeys-lru, "},
      {"compat-version \"7.4.0\\r\\nx:1\"", "a version such as"},
      {"dir \"a\\x00b\"", "NUL"},
      {"dir \"/tmp", "my.conf:1: a quote is not closed"},
      {"dir \"/tmp\"x", "a space must follow"},
      {"\xFF\xFEp\0o\0"sv, "save it as UTF-8"},
      {"user", "my.conf:1: user takes a name"},
      {"rename-command FLUSHALL", "my.conf:1: rename-command takes a command and its new name"},
      {"rename-commands FLUSHALL x", "did you mean rename-command?"},
      {"tls-auth-clients-user CN", "unsafe"},
      {"replicaof 127.0.0.1", "replicaof"},
      {"cluster-enabled YES", "unsafe"},
      {"dbfilename ../dump.rdb", "dbfilename"},
  };
  for (const auto& c : cases) {
    INFO(c.first);
    CHECK_THROWS_WITH(settings_from(c.first), Has(c.second));
  }
}

TEST_CASE("no message about a mistake shows a password") {
  for (const char* line : {"requirepass=hunter2", "requirepass hunter2 x", "requirepas hunter2",
                           "requirepass \"hunter2", "user default on \">hunter2",
                           "requirepass:hunter2", "tls-key-file-pass \"hunter2\\x00\""}) {
    CHECK_THROWS_WITH(settings_from(line), !Has("hunter2"));
  }
}

TEST_CASE("appendonly and appendfsync choose pool-sync, unless it is given") {
  using server::PoolSync;
  using server::Settings;
  const auto [text, sync, only, fsync] =
      GENERATE(table<const char*, PoolSync, const char*, const char*>({
          {"appendonly yes", PoolSync::Everysec, "yes", "everysec"},
          {"appendfsync always\nappendonly YES", PoolSync::Always, "yes", "always"},
          {"appendonly yes\nappendfsync no", PoolSync::Everysec, "yes", "everysec"},
          {"appendfsync always", PoolSync::No, "no", "everysec"},
          {"pool-sync no\nappendonly yes", PoolSync::No, "no", "everysec"},
          {"appendonly no\npool-sync always", PoolSync::Always, "yes", "always"},
          {"appendonly yes\npool-path \"\"", PoolSync::No, "no", "everysec"},
      }));
  const config::Files files;
  config::Reader reader(files);
  reader.read_text(text, "my.conf");
  CAPTURE(text);
  Settings settings = reader.settings();
  CHECK(settings.pool_sync == sync);
  const bool overruled = sync == PoolSync::No &&
                         std::string_view(text).find("appendonly yes") != std::string_view::npos;
  CHECK(reader.warning().empty() != overruled);
  for (const auto& [name, value] : {std::pair{"appendonly", only}, {"appendfsync", fsync}}) {
    CHECK(config::find_inert_setting(name)->get(settings) == value);
    CHECK_NOTHROW(config::find_inert_setting(name)->set(settings, value));
  }
  CHECK_THROWS_WITH(config::find_inert_setting("appendfsync")
                        ->set(settings, sync == PoolSync::Always ? "no" : "always"),
                    Has("it follows pool-sync"));
}

TEST_CASE("directives with no meaning here share one warning") {
  const config::Files files;
  config::Reader reader(files);
  reader.read_text(
      "save 3600 1\nsave 60 9\nport 1\ncluster-enabled no\nreplicaof no one\n"
      "lazyfree-lazy-expire yes\n",
      "my.conf");
  CHECK_THAT(reader.warning(), Has(": save, cluster-enabled, lazyfree-lazy-expire."));
  for (const std::string& name : config::ignorable_directives()) {
    if (config::find_setting(name) != nullptr) FAIL(name << " is also a setting");
  }
}

TEST_CASE("include reads files in place, beside the file that names them") {
  const TempDir dir;
  dir.write("conf.d/2.conf", "timeout 2\ninclude ../deep.conf");
  dir.write("conf.d/1.conf", "timeout 1\nport 1\nmaxclients 1");
  dir.write("deep.conf", "threads 3");
  const std::string top =
      dir.write("top.conf", "port 9\ninclude conf.d/*.conf\ninclude none/*\nmaxclients 9");
  const Settings s = server::parse_command_line({top}).settings;
  CHECK(std::vector<unsigned>{s.port, s.timeout, s.threads, s.maxclients} ==
        std::vector<unsigned>{1, 2, 3, 9});

  CHECK_THROWS_WITH(server::parse_command_line({dir.write("a.conf", "\ninclude gone.conf")}),
                    Has("a.conf:2: cannot read") && Has("gone.conf"));
  CHECK_THROWS_WITH(server::parse_command_line({dir.write("b.conf", "include b.conf")}),
                    Has("include itself"));
  CHECK_THROWS_WITH(server::parse_command_line({dir.path()}), Has("Is a directory"));
  CHECK_THROWS_WITH(server::parse_command_line({"/dev/zero"}), Has("too large"));
}

TEST_CASE("flags override the file, in each of their spellings") {
  const TempDir dir;
  const Settings s =
      server::parse_command_line({dir.write("a.conf", "port 1\ntimeout 5"), "--PORT", "2", "--bind",
                                  "127.0.0.1", "-::1", "--threads=3", "--maxclients 4", "--save",
                                  "--pool-path", "", "--slowlog-log-slower-than", "-1",
                                  "--requirepass", "--x y"})
          .settings;
  CHECK(std::vector<unsigned>{s.port, s.threads, s.maxclients, s.timeout} ==
        std::vector<unsigned>{2, 3, 4, 5});
  CHECK(s.bind == config::Words{"127.0.0.1", "-::1"});
  CHECK(s.pool_path.empty());
  CHECK(s.slowlog_log_slower_than == -1);
  CHECK(s.requirepass == "--x y");
}

TEST_CASE("flags that cannot work are refused") {
  const std::pair<config::Words, const char*> cases[] = {
      {{"-p", "1"}, "unexpected argument -p"},
      {{"--prot", "1"}, "did you mean port?"},
      {{"--pool-path", "--port", "1"}, "pool-path takes one value"},
      {{"--port", "0"}, "nothing to listen on"},
      {{"--metrics-port", "6379"}, "must differ"},
      {{"--tls-port", "1"}, "tls-cert-file"},
      {{"--pool-size", "64"}, "at least 4mb"},
      {{"--pool-memory", "kmem"}, "pool-path"},
      {{"--pool-path", "", "--pool-sync", "always"}, "survives nothing"},
  };
  for (const auto& c : cases) CHECK_THROWS_WITH(server::parse_command_line(c.first), Has(c.second));
}

TEST_CASE("every setting reads back what it writes") {
  const Settings defaults;
  for (const config::Setting* setting : config::all_settings()) {
    const std::string line = std::string(setting->name) + " " + setting->spell(defaults);
    CHECK(setting_in(settings_from(line), setting->name) == setting->codec.format(defaults));
  }
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  CHECK(settings_from("requirepass " + config::quote(every_byte)).requirepass == every_byte);
}

TEST_CASE("a rewrite changes only the lines that it must") {
  const TempDir dir;
  dir.write("other.conf", "timeout 1");
  const std::string path = dir.file("a.conf");
  const std::string text =
      "timeout 5\r\ninclude other.conf\r\n# Kept\r\nPORT  7000 # kept\r\nlua-time-limit 1\r\n"
      "daemonize no\r\nbusy-reply-threshold 2\r\nhz 10";
  const config::Files files;
  config::Reader reader(files);
  reader.read_text(text, path);
  Settings wanted = reader.settings();
  CHECK(config::rewritten(text, path, wanted, files) == text);
  wanted.timeout = 6;
  wanted.busy_reply_threshold = 3;
  wanted.dram_size = 2 * server::kGiB;
  CHECK(config::rewritten(text, path, wanted, files) ==
        "include other.conf\r\n# Kept\r\nPORT  7000 # kept\r\nbusy-reply-threshold 3\r\n"
        "daemonize no\r\nhz 10\r\ndram-size 2gb\r\ntimeout 6\r\n");
}

TEST_CASE("the shipped files are valid, and their commented values are the defaults") {
  for (const char* file : {"conf/dewar.conf", "conf/dewar-dax.conf", "docker/dewar.conf"}) {
    CHECK(server::parse_command_line({source_path(file)}).warning.empty());
  }
  const std::string text = read_file(source_path("conf/dewar.conf"));
  int checked = 0;
  for (const std::string_view line : config::split_lines(text)) {
    const config::Words words = config::split_blanks(line);
    const config::Setting* setting = words.size() == 3 ? config::find_setting(words[1]) : nullptr;
    if (setting == nullptr) continue;
    CHECK(words[2] == setting->spell(Settings{}));
    ++checked;
  }
  CHECK(checked > 10);
}

}  // namespace
}  // namespace dewar::test
