// A load generator that is light enough for the server to be the limit. It patches keys into
// ready-made requests, and only skips over the replies. It talks to 127.0.0.1, and prints JSON.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <bit>
#include <charconv>
#include <chrono>
#include <deque>
#include <span>
#include <system_error>
#include <thread>

#include "bench/load/requests.h"
#include "storage/base/descriptor.h"

namespace dewar::bench {
namespace {

using Clock = std::chrono::steady_clock;

void check(bool ok, const char* what) {
  if (!ok) throw std::system_error(errno, std::generic_category(), what);
}

// Counts times in buckets that are under 2% wide.
class Histogram {
 public:
  void add(Clock::duration time, std::uint64_t count) {
    const auto nanos = static_cast<std::uint64_t>(std::chrono::nanoseconds(time).count()) | kSteps;
    const int shift = static_cast<int>(std::bit_width(nanos) - std::bit_width(kSteps));
    counts_[shift * kSteps + (nanos >> shift) - kSteps] += count;
    total_ += count;
  }
  [[nodiscard]] std::uint64_t total() const { return total_; }
  [[nodiscard]] double millis_at(double share) const {
    std::size_t bucket = 0;
    for (std::uint64_t seen = counts_[0];
         static_cast<double>(seen) < share * static_cast<double>(total_);)
      seen += counts_[++bucket];
    return static_cast<double>((kSteps + bucket % kSteps) << bucket / kSteps) / 1e6;
  }

 private:
  static constexpr std::uint64_t kSteps = 64;
  std::array<std::uint64_t, 64 * kSteps> counts_{};
  std::uint64_t total_ = 0;
};

struct Tally {
  Histogram latency;
  std::uint64_t nulls = 0;
};

// Sends a batch of requests, and the next once all the replies have come.
class Connection {
 public:
  Connection(std::uint16_t port, int epoll)
      : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), epoll_(epoll) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    check(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
          "connect");
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    watch(EPOLL_CTL_ADD);
  }

  [[nodiscard]] bool idle() const { return awaited_ == 0; }

  void begin_batch(Requests& requests, unsigned depth) {
    batch_.clear();
    std::string_view shared;
    for (; awaited_ < depth && shared.empty() && !requests.exhausted(); ++awaited_)
      shared = requests.append_next(batch_);
    unsent_ = {batch_, shared};
    began_ = Clock::now();
    send_some();
  }

  void send_some() {
    for (std::string_view& bytes : unsent_) {
      const ssize_t sent = bytes.empty() ? 0
                                         : send(socket_.get(), bytes.data(), bytes.size(),
                                                MSG_DONTWAIT | MSG_NOSIGNAL);
      check(sent >= 0 || errno == EAGAIN, "send");
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
      if (!bytes.empty()) break;
    }
    const bool more = !unsent_[0].empty() || !unsent_[1].empty();
    if (std::exchange(sending_, more) != more) watch(EPOLL_CTL_MOD);
  }

  void receive(std::span<char> buffer, Tally& tally) {
    // Most of a large value is thrown away without being copied.
    if (skipped_ > buffer.size() / 4) {
      skipped_ -= std::max<ssize_t>(
          recv(socket_.get(), nullptr, skipped_ - 2, MSG_DONTWAIT | MSG_TRUNC), 0);
    }
    const std::size_t held = line_.copy(buffer.data(), buffer.size());
    const ssize_t got = recv(socket_.get(), &buffer[held], buffer.size() - held, MSG_DONTWAIT);
    if (got == 0) throw std::runtime_error("the server closed a connection");
    check(got > 0 || errno == EAGAIN, "recv");
    const unsigned before = awaited_;
    line_ = skip_replies({buffer.data(), held + std::max<ssize_t>(got, 0)}, tally);
    if (awaited_ != before) tally.latency.add(Clock::now() - began_, before - awaited_);
  }

 private:
  void watch(int operation) {
    epoll_event event{sending_ ? EPOLLIN | EPOLLOUT : EPOLLIN, {this}};
    check(epoll_ctl(epoll_, operation, socket_.get(), &event) == 0, "epoll_ctl");
  }

  // Returns the start of a line that has not ended.
  std::string_view skip_replies(std::string_view bytes, Tally& tally) {
    while (!bytes.empty()) {
      if (skipped_ == 0) {
        const std::size_t end = bytes.find('\n');
        if (end == std::string_view::npos) break;
        read_line(bytes.substr(0, end - 1), tally);
        bytes.remove_prefix(end + 1);
      }
      const std::size_t some = std::min<std::size_t>(skipped_, bytes.size());
      bytes.remove_prefix(some);
      skipped_ -= some;
      if (skipped_ != 0 || --elements_ != 0) continue;
      elements_ = 1;
      --awaited_;
    }
    return bytes;
  }

  // It is RESP2, or memcached's VALUE, END or STORED.
  void read_line(std::string_view line, Tally& tally) {
    const char kind = line[0];
    if (kind == '+' || kind == ':' || line == "STORED") return;
    if (line == "END") {
      tally.nulls += std::exchange(had_value_, false) ? 0 : 1;
      return;
    }
    if (kind != '$' && kind != '*' && kind != 'V')
      throw std::runtime_error(fmt::format("the server said {}", line));
    std::int64_t size = 0;
    std::from_chars(&line[kind == 'V' ? line.rfind(' ') + 1 : 1], line.data() + line.size(), size);
    had_value_ = kind == 'V';
    if (size < 0) {
      ++tally.nulls;
    } else if (kind == '*') {
      elements_ += size;
    } else {
      skipped_ = size + 2;
      elements_ += had_value_ ? 1 : 0;
    }
  }

  Descriptor socket_;
  int epoll_;
  std::string batch_;
  std::array<std::string_view, 2> unsent_;
  bool sending_ = false;
  Clock::time_point began_;
  unsigned awaited_ = 0;
  std::string line_;
  std::uint64_t elements_ = 1;  // that the present reply has yet to finish
  std::uint64_t skipped_ = 0;   // bytes of a value that are yet to come
  bool had_value_ = false;
};

struct Run {
  std::uint16_t port = 0;
  unsigned connections = 50;
  unsigned pipeline = 1;
  double seconds = 5;
  unsigned pause_micros = 0;
};

void generate(const Run& run, const Mix& mix) {
  Requests requests(mix);
  const Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  std::deque<Connection> connections;
  for (unsigned i = 0; i < run.connections; ++i) connections.emplace_back(run.port, epoll.get());
  std::vector<char> buffer(std::size_t{160} << 10);
  Tally tally;
  const Clock::time_point began = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - began).count(); };
  std::size_t busy = 0;
  for (Connection& connection : connections) {
    connection.begin_batch(requests, run.pipeline);
    busy += connection.idle() ? 0 : 1;
  }
  std::array<epoll_event, 64> events{};
  while (busy > 0) {
    const int count = epoll_wait(epoll.get(), events.data(), events.size(), -1);
    const bool goes_on = mix.order == Mix::Keys::EachOnce || elapsed() < run.seconds;
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      Connection& connection = *static_cast<Connection*>(event.data.ptr);
      if ((event.events & EPOLLOUT) != 0) connection.send_some();
      if (event.events == EPOLLOUT) continue;
      connection.receive(buffer, tally);
      if (!connection.idle()) continue;
      if (run.pause_micros != 0)
        std::this_thread::sleep_for(std::chrono::microseconds(run.pause_micros));
      if (goes_on) connection.begin_batch(requests, run.pipeline);
      busy -= connection.idle() ? 1 : 0;
    }
  }
  const Histogram& latency = tally.latency;
  fmt::print(R"({{"requests": {}, "seconds": {}, "nulls": {}, "latency": [{}, {}, {}, {}]}})"
             "\n",
             latency.total(), elapsed(), tally.nulls, latency.millis_at(0.5),
             latency.millis_at(0.99), latency.millis_at(0.999), latency.millis_at(1));
}

}  // namespace
}  // namespace dewar::bench

int main(int argc, char** argv) try {
  using namespace dewar::bench;
  CLI::App app("Loads a server on 127.0.0.1. Latencies are p50, p99, p99.9 and the worst, in ms.");
  Run run;
  Mix mix;
  app.add_option("--port", run.port)->required();
  app.add_option("--connections", run.connections)->check(CLI::PositiveNumber);
  app.add_option("--pipeline", run.pipeline)->check(CLI::PositiveNumber);
  app.add_option("--seconds", run.seconds);
  app.add_option("--pause", run.pause_micros, "Microseconds after each batch");
  app.add_option("--keys", mix.keys)->check(CLI::PositiveNumber);
  app.add_option("--value-bytes", mix.value_bytes);
  app.add_flag_callback(
      "--zipf", [&] { mix.order = Mix::Keys::Zipf; }, "Zipf keys, with exponent 0.99");
  app.add_flag_callback(
      "--each-once", [&] { mix.order = Mix::Keys::EachOnce; }, "Uses each key once, and ends");
  app.add_flag("--memcached", mix.memcached, "Speaks memcached's get and set");
  app.add_option("commands", mix.commands,
                 "Weights and commands: '9 GET k:__key__' '1 SET k:__key__ __data__'")
      ->required();
  CLI11_PARSE(app, argc, argv);
  generate(run, mix);
} catch (const std::exception& error) {
  std::fprintf(stderr, "load: %s\n", error.what());
  return 1;
}
