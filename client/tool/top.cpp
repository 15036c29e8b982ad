#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <thread>

#include "client/tool/commands.h"
#include "client/tool/dashboard.h"
#include "client/tool/text.h"

namespace dewar::client::tool {
namespace {

using Lines = std::vector<std::string>;

// The terminal's alternate screen. Signals are read from a descriptor, so that every exit runs the
// destructor, which restores the terminal.
class Screen {
 public:
  Screen() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGTSTP, SIGWINCH}) {
      sigaddset(&signals, number);
    }
    signals_ = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signals_ >= 0) sigprocmask(SIG_BLOCK, &signals, nullptr);
    has_keyboard_ = tcgetattr(STDIN_FILENO, &saved_) == 0;
    enter();
  }

  ~Screen() {
    leave();
    if (signals_ >= 0) close(signals_);
  }

  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // Returns false if the user has asked to quit.
  bool show_for(const Lines& lines, std::chrono::milliseconds time) {
    const auto until = std::chrono::steady_clock::now() + time;
    while (time.count() > 0) {
      paint(lines);
      std::array<pollfd, 2> sources{
          {{signals_, POLLIN, 0}, {has_keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}}};
      if (poll(sources.data(), sources.size(), static_cast<int>(time.count())) == 0) break;
      if (sources[0].revents != 0 && !take_signal()) return false;
      char key = 0;
      if (sources[1].revents != 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q')) return false;
      time = duration_cast<std::chrono::milliseconds>(until - std::chrono::steady_clock::now());
    }
    return true;
  }

 private:
  void enter() const {
    termios raw = saved_;
    raw.c_lflag &= ~(ICANON | ECHO);
    if (has_keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    std::fputs("\x1b[?1049h\x1b[?25l", stdout);
  }

  void leave() const {
    std::fputs("\x1b[?25h\x1b[?1049l", stdout);
    std::fflush(stdout);
    if (has_keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
  }

  [[nodiscard]] bool take_signal() const {
    signalfd_siginfo signal{};
    if (read(signals_, &signal, sizeof signal) != sizeof signal) return false;
    if (signal.ssi_signo != SIGTSTP) return signal.ssi_signo == SIGWINCH;
    leave();
    std::raise(SIGSTOP);
    enter();
    return true;
  }

  static void paint(const Lines& lines) {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) {
      size.ws_row = 24;
      size.ws_col = 80;
    }
    std::string frame;
    for (std::size_t row = 0; row < size.ws_row; ++row) {
      const std::string text = row + 1 == size.ws_row ? "q quits"
                               : row < lines.size()   ? lines[row]
                                                      : "";
      const bool heading = text.starts_with("TIER") || text.starts_with("HOTTEST KEY ") ||
                           text.starts_with("COMMAND");
      frame += fmt::format("\x1b[{}H\x1b[K{}{}\x1b[m", row + 1, heading ? "\x1b[7m" : "",
                           text.substr(0, size.ws_col));
    }
    std::fputs(frame.c_str(), stdout);
    std::fflush(stdout);
  }

  int signals_ = -1;
  termios saved_{};
  bool has_keyboard_ = false;
};

// It is empty if the server lacks the subcommand, or the user may not run it.
std::vector<RankedKey> ranking(Connection& server, std::string_view subcommand) {
  constexpr int kRows = 5;
  std::vector<RankedKey> keys;
  try {
    const Reply rows = server.call({"MEMORY", subcommand, kRows});
    for (const Reply& row : rows.array()) {
      const std::vector<Reply>& cells = row.array();
      if (cells.size() < 3) continue;
      keys.push_back({cells[0].integer(), cells[1].string(),
                      cells[2].type() == Reply::Type::Integer
                          ? static_cast<double>(cells[2].integer())
                          : std::strtod(cells[2].string().c_str(), nullptr)});
    }
  } catch (const ServerError&) {
    return {};
  }
  return keys;
}

Sample take_sample(Connection& server) {
  Sample sample;
  sample.info = Info(server.call({"INFO", "ALL"}).string());
  sample.taken = std::chrono::steady_clock::now();
  server.call({"PING"});
  sample.ping = std::chrono::steady_clock::now() - sample.taken;
  if (!sample.info.text("dewar_version").empty()) {
    sample.hottest = ranking(server, "HOTKEYS");
    sample.largest = ranking(server, "BIGKEYS");
  }
  return sample;
}

}  // namespace

int top(const Options& server, std::chrono::milliseconds interval, unsigned frames) {
  Options options = server;
  // The time-out is short because the keyboard is not read during a request.
  options.timeout = options.connect_timeout = std::chrono::seconds(5);
  Connection connection(options);
  Sample last = take_sample(connection);
  Lines lines = dashboard(options.address(), last, nullptr);

  std::optional<Screen> screen;
  if (frames == 0 && isatty(STDOUT_FILENO) != 0) screen.emplace();
  int status = 0;
  for (unsigned frame = 1;; ++frame) {
    if (screen) {
      if (!screen->show_for(lines, interval)) return 0;
    } else {
      for (const std::string& line : lines) fmt::print("{}\n", line);
      if (frame == frames) return status;
      fmt::print("\n");
      std::fflush(stdout);
      std::this_thread::sleep_for(interval);
    }
    // An error is shown and the request is retried, so that the user can watch a server restart.
    try {
      Sample next = take_sample(connection);
      lines = dashboard(options.address(), next, &last);
      last = std::move(next);
      status = 0;
    } catch (const Error& error) {
      lines = {printable(error.what()), "Trying again."};
      status = kExitFailed;
    }
  }
}

}  // namespace dewar::client::tool
