#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "client/tool/commands.h"
#include "client/tool/text.h"
#include "client/tool/tls.h"

namespace {

using namespace dewar::client;

// The flags are kept as text. CLI11's error for a value that it cannot convert quotes the value,
// which might be a misplaced URL with a password in it.
struct Flags {
  std::string host = Options().host;
  std::string port = std::to_string(Options().port);
  std::string unix_socket;
  std::string path;
  std::string size;
  std::string from;
  std::string to;
  std::string interval = "1";
  std::string count;
  bool yes = false;
  bool for_valkey = false;
  bool tls = false;
  tool::TlsFiles tls_files;
};

double number_between(const std::string& text, double low, double high, const char* error) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(number >= low && number <= high)) throw std::invalid_argument(error);
  return number;
}

unsigned whole_number(const std::string& text, unsigned high, const char* error) {
  if (text.find_first_not_of("0123456789") != std::string::npos) {
    throw std::invalid_argument(error);
  }
  return static_cast<unsigned>(number_between(text, 1, high, error));
}

Options with_password_from(const char* variable, Options options) {
  const char* password = std::getenv(variable);
  if (password != nullptr && options.password.empty()) options.password = password;
  return options;
}

// The library's URLs have no schemes for TLS.
Options options_of(std::string url, const Flags& flags) {
  const bool tls = url.starts_with("rediss://") || url.starts_with("valkeys://");
  if (tls) url.erase(url.find(':') - 1, 1);
  Options options = Options::from_url(url);
  if (tls) tool::use_tls(options, flags.tls_files);
  return options;
}

Options server_of(const Flags& flags, const std::string& url = {}) {
  if (!url.empty()) return with_password_from("DEWAR_PASSWORD", options_of(url, flags));
  Options options;
  options.host = flags.host;
  options.port = whole_number(flags.port, 65535, "--port must be a number from 1 to 65535");
  options.unix_socket = flags.unix_socket;
  if (flags.tls) tool::use_tls(options, flags.tls_files);
  return with_password_from("DEWAR_PASSWORD", options);
}

// Returns true if the URL ends in a database number. Options::from_url gives database 0 both for
// "/0" and for none, so its result cannot say.
bool names_database(std::string_view url) {
  const std::size_t slash = url.find_last_not_of("0123456789");
  return !url.starts_with("unix:") && slash != std::string_view::npos && slash > 0 &&
         slash + 1 < url.size() && url[slash] == '/' && url[slash - 1] != '/';
}

int run_import(const Flags& flags) {
  return tool::import_keys(
      {.from = with_password_from("DEWAR_FROM_PASSWORD", options_of(flags.from, flags)),
       .to = server_of(flags, flags.to),
       .one_database = names_database(flags.from)});
}

int run_top(const Flags& flags) {
  const double seconds =
      number_between(flags.interval, 0.01, 3600, "--interval must be from 0.01 to 3600 seconds");
  const unsigned frames =
      flags.count.empty() ? 0
                          : whole_number(flags.count, 1'000'000'000, "--count must be 1 or more");
  return tool::top(server_of(flags), std::chrono::milliseconds(std::lround(seconds * 1000)),
                   frames);
}

void add_server_flags(CLI::App& app, Flags& flags) {
  app.add_option("--host", flags.host, "The server's name or address (127.0.0.1)");
  app.add_option("--port", flags.port, "Its port (6379)")->type_name("PORT");
  app.add_option("--unixsocket", flags.unix_socket, "Its Unix socket, instead")->type_name("PATH");
  app.add_flag("--tls", flags.tls, "Reach it through TLS; in a URL, write rediss://");
  tool::TlsFiles& files = flags.tls_files;
  app.add_option("--cacert", files.authorities, "Certificates to trust, besides the system's")
      ->type_name("FILE");
  app.add_option("--cert", files.certificate, "A certificate to show the server")
      ->type_name("FILE");
  app.add_option("--key", files.key, "Its private key")->type_name("FILE");
}

// An unset shell variable must not select the default server.
void check_url_flag(const CLI::App& app, const CLI::App& command, const std::string& name,
                    const std::string& url, const char* role) {
  if (command.count(name) != 0 && url.empty()) throw std::invalid_argument(name + " is empty");
  for (const char* flag : {"--host", "--port", "--unixsocket", "--tls"}) {
    if (!url.empty() && app.count(flag) + command.count(flag) != 0) {
      throw std::invalid_argument(name + " and " + flag + " both name the " + role);
    }
  }
}

// An unexpected argument might hold a password, so the error quotes it only if it is a flag, and
// then without its value.
[[noreturn]] void refuse_extras(const std::vector<std::string>& extras) {
  const std::string& word = extras.front();
  const bool flag = word.starts_with("--");
  throw std::invalid_argument(flag ? "unknown option " + word.substr(0, word.find_first_of("=: "))
                                   : "unexpected argument or unknown subcommand");
}

int run(int argc, char** argv) {
  Flags flags;
  CLI::App app("Looks after Dewar's pools and servers.", "dewar");
  app.set_version_flag("--version", "dewar " DEWAR_VERSION);
  app.require_subcommand(1)->allow_extras();
  add_server_flags(app, flags);

  CLI::App& pool =
      *app.add_subcommand("pool", "Work on a pool file or device")->require_subcommand(1);
  CLI::App& info = *pool.add_subcommand("info", "Show a pool's header and count its keys");
  CLI::App& check = *pool.add_subcommand("check", "Verify every checksum, changing nothing");
  CLI::App& format = *pool.add_subcommand("format", "Make an empty pool, destroying what is there");
  CLI::App& grow = *pool.add_subcommand("grow", "Make a pool larger, keeping every key");
  for (CLI::App* command : {&info, &check, &format, &grow}) {
    command->add_option("path", flags.path, "The pool's file or device")->required();
  }
  format.add_option("--size", flags.size, "Such as 8gb; by default its present size, or 1gb");
  format.add_flag("-y,--yes", flags.yes, "Do not ask");
  grow.add_option("--size", flags.size, "The new size, such as 8gb")->required();

  CLI::App& import = *app.add_subcommand("import", "Copy keys from Redis, Valkey or Dewar");
  import.add_option("--from", flags.from, "redis://[[user]:password@]host[:port][/database]")
      ->type_name("URL");
  import.add_option("--file", flags.path, "An RDB file, in place of --from")->type_name("FILE");
  import.add_option("--to", flags.to, "The target, in place of --host and --port")
      ->type_name("URL");
  add_server_flags(import, flags);
  import.footer(
      "Keys of the same name in the target are replaced. Passwords may come from\n"
      "DEWAR_FROM_PASSWORD for the source and DEWAR_PASSWORD for the target.");

  CLI::App& backup = *app.add_subcommand("backup", "Write a server's data to an RDB file");
  backup.add_option("file", flags.path, "It is replaced once the backup is complete")->required();
  backup.add_option("--from", flags.from, "The server, in place of --host and --port")
      ->type_name("URL");
  backup.add_flag("--for-valkey", flags.for_valkey, "Write hash fields' TTLs as Valkey 9 does");
  add_server_flags(backup, flags);
  backup.footer("A password may come from DEWAR_PASSWORD.");

  CLI::App& top = *app.add_subcommand("top", "Watch tiers, hit ratios and latency");
  add_server_flags(top, flags);
  top.add_option("--interval", flags.interval, "Time between updates (1)")->type_name("SECONDS");
  top.add_option("--count", flags.count, "Print this many updates as text, and end")
      ->type_name("N");
  top.footer("A password is taken from DEWAR_PASSWORD.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (app.remaining_size(true) == 0) throw std::invalid_argument(error.what());
  }
  if (app.remaining_size(true) != 0) refuse_extras(app.remaining(true));

  if (info.parsed()) return tool::pool_info(flags.path);
  if (check.parsed()) return tool::pool_check(flags.path);
  if (grow.parsed()) return tool::pool_grow(flags.path, tool::parse_size(flags.size));
  if (format.parsed()) {
    const std::uint64_t size = format.count("--size") == 0 ? 0 : tool::parse_size(flags.size);
    return tool::pool_format(flags.path, size, flags.yes);
  }
  if (top.parsed()) return run_top(flags);

  if (backup.parsed()) {
    check_url_flag(app, backup, "--from", flags.from, "server");
    if (names_database(flags.from))
      throw std::invalid_argument("a backup has every database, so --from cannot name one");
    return tool::backup(server_of(flags, flags.from), flags.path, flags.for_valkey);
  }

  if (import.count("--from") + import.count("--file") != 1) {
    throw std::invalid_argument("either --from or --file is required");
  }
  check_url_flag(app, import, "--to", flags.to, "target");
  if (names_database(flags.to) && !names_database(flags.from)) {
    throw std::invalid_argument("--to names a database, so --from must name one too");
  }
  if (import.count("--file") != 0) return tool::import_file(flags.path, server_of(flags, flags.to));
  return run_import(flags);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "dewar: %s; see --help\n", error.what());
    return tool::kExitUsage;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "dewar: %s\n", error.what());
    return tool::kExitFailed;
  }
}
