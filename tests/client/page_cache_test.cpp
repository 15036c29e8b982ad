#include "dewar/page_cache.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "client/file.h"
#include "tests/client/helpers.h"

namespace dewar::client {
namespace {

constexpr std::size_t kPageBytes = PageCache::kPageBytes;

// Pages 0 to count - 1, all filled with one letter.
void fill_pages(PageCache& cache, std::size_t count, char letter) {
  const std::string bytes(kPageBytes, letter);
  std::vector<PageCache::Page> pages(count);
  for (std::size_t i = 0; i < count; ++i) pages[i] = {i, bytes};
  cache.write(pages);
}

// "aab" for two pages of a and one of b; "?" for a page that is mixed or short.
std::string page_letters(const std::string& bytes) {
  std::string letters;
  for (std::size_t at = 0; at < bytes.size(); at += kPageBytes) {
    letters += bytes.substr(at, kPageBytes) == std::string(kPageBytes, bytes[at]) ? bytes[at] : '?';
  }
  return letters;
}

}  // namespace

TEST_CASE("after kill -9 of the server, cached-cat gives the same bytes and never reads the file") {
  TestServer server;
  const TempDir dir;
  const std::string bytes = seeded_bytes(GENERATE(1, 600 * kPageBytes + 17), 1);
  const Words cat = example_argv("cached-cat", server, {dir.write("data", bytes)});
  const int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  REQUIRE(inotify_add_watch(watch, dir.file("data").c_str(), IN_ACCESS) >= 0);
  const auto file_was_read = [&] {
    std::array<char, 4096> events{};
    return read(watch, events.data(), events.size()) > 0;
  };

  CHECK((test::run(cat).output == bytes));
  CHECK(file_was_read());
  server.kill_and_restart();
  CHECK((test::run(cat).output == bytes));
  CHECK(!file_was_read());
  close(watch);
}

TEST_CASE("cached-cat names what is wrong with its input") {
  const TestServer server;
  const TempDir dir;
  REQUIRE(mkfifo(dir.file("fifo").c_str(), 0600) == 0);
  const std::vector<std::pair<Words, std::string>> cases{
      {{dir.file("absent")}, "No such file"},
      {{dir.path()}, "not a regular file"},
      {{dir.file("fifo")}, "not a regular file"},
      {{"/proc/version"}, "cannot be cached"},
      {{}, "expected FILE"},
      {{"--port", "70000", "x"}, "--port must be"}};
  for (const auto& [arguments, message] : cases) {
    const test::Outcome outcome = test::run(example_argv("cached-cat", server, arguments));
    CHECK(outcome.exit_code != 0);
    CHECK_THAT(outcome.output, Has(message));
  }
  CHECK(test::run(example_argv("cached-cat", server, {dir.write("empty", "")})).exit_code == 0);
}

TEST_CASE("written pages are hits, and a dropped page alone is read from the file") {
  const TestServer server;
  const TempDir dir;
  PageCache cache(options_for(server.port()), dir.write("data", ""));
  fill_pages(cache, 1024, 'a');
  cache.write(1, std::string(kPageBytes, 'b'));
  cache.drop(2);
  CHECK(page_letters(cache.read(0, 4)) == "abaa");
  CHECK(cache.stats().hits == 3);
  CHECK(cache.stats().misses == 1);

  const std::string page(kPageBytes, 'x');
  const std::vector<std::vector<PageCache::Page>> bad{{{0, page}, {0, page}},
                                                      {{0, page}, {1, "short"}},
                                                      {{0, page}, {UINT64_MAX, page}},
                                                      {{2000, ""}}};
  for (const auto& pages : bad) CHECK_THROWS_AS(cache.write(pages), std::invalid_argument);
  CHECK(page_letters(cache.read(0, 2)) == "ab");
  CHECK(cache.read(UINT64_MAX, SIZE_MAX).empty());
}

TEST_CASE("reads follow a model through writes, evictions and other programs' changes") {
  const TestServer server;
  test::Connection admin(server.port());
  const TempDir dir;
  std::string model = seeded_bytes(5 * kPageBytes + 100, 0);
  const std::string path = dir.write("data", model);
  PageCache cache(options_for(server.port()), path);
  std::mt19937 random(7);
  for (unsigned step = 0; step < 200; ++step) {
    const std::size_t offset = random() % 8 * kPageBytes;
    const unsigned action = random() % 6;
    if (action < 2) {
      const bool last = offset >= model.size();
      const std::string bytes = seeded_bytes(last ? 1 + random() % kPageBytes : kPageBytes, step);
      cache.write(offset / kPageBytes, bytes);
      model.resize(std::max(model.size(), offset + bytes.size()));
      model.replace(offset, bytes.size(), bytes);
    }
    // Another program changes the file straight after the last call, and keeps its size. Action 2
    // restores the modification time too.
    if (action == 1 || action == 2) {
      const File file(path, O_WRONLY);
      const std::array times{file.status().st_atim, file.status().st_mtim};
      const std::size_t at = random() % model.size();
      ++model[at];
      file.write(at, model.substr(at, 1));
      if (action == 2) futimens(file.fd(), times.data());
    } else if (action == 3) {
      model = seeded_bytes(1 + offset, step);
      REQUIRE(std::rename(dir.write("new", model).c_str(), path.c_str()) == 0);
    } else if (action == 4) {
      admin({"DEL", admin("RANDOMKEY")});
    }
    INFO("step " << step << ", action " << action);
    REQUIRE((cache.read(0, 100) == model && test::read_file(path) == model));
  }
  CHECK(cache.stats().hits > 50);
}

TEST_CASE("a writer killed at any system call leaves all of its pages or none, and none stale") {
  const TestServer server;
  const bool server_forgets = GENERATE(false, true);
  const TempDir dir;
  const std::string path = dir.file("data");
  bool saw_torn_file = false;
  bool finished = false;
  for (int calls = 0; !finished; ++calls) {
    dir.write("data", "");
    PageCache cache(options_for(server.port()), path);
    fill_pages(cache, 2, 'a');
    finished = finishes_within(calls, [&] {
      PageCache writer(options_for(server.port()), path);
      fill_pages(writer, 3, 'b');
    });
    if (server_forgets) test::Connection(server.port())("FLUSHALL");
    if (page_letters(test::read_file(path)) == "ba") {
      saw_torn_file = true;
      // The repair must survive a crash too, so it is killed at each system call in turn.
      const auto repair = [&] { (void)PageCache(options_for(server.port()), path).read(0); };
      for (int more = 0; !finishes_within(more, repair);) ++more;
    }
    const std::string letters = page_letters(cache.read(0, 9));
    INFO("killed after " << calls << " calls: " << letters);
    REQUIRE((letters == "bbb" || (letters == "aa" && !finished)));
    REQUIRE(page_letters(test::read_file(path)) == letters);
    REQUIRE(dir.names() == Words{"data"});
  }
  CHECK(saw_torn_file);
}

TEST_CASE("a repair leaves alone a file that was rewritten after the crash") {
  const TestServer server;
  const TempDir dir;
  const std::string path = dir.file("data");
  for (int calls = 0; page_letters(test::read_file(path)) != "ba"; ++calls) {
    unlink(dir.file("data.dewar-undo").c_str());
    dir.write("data", std::string(2 * kPageBytes, 'a'));
    REQUIRE(!finishes_within(calls, [&] {
      PageCache writer(options_for(server.port()), path);
      fill_pages(writer, 2, 'b');
    }));
  }
  dir.write("data", std::string(2 * kPageBytes, 'c'));
  CHECK(page_letters(PageCache(options_for(server.port()), path).read(0, 2)) == "cc");
}

TEST_CASE("a write that the file refuses halfway is undone") {
  const TestServer server;
  const TempDir dir;
  const std::string path = dir.write("data", std::string(kPageBytes, 'a'));
  CHECK(with_file_size_limit(50 * kPageBytes, [&] {
    const std::string page(kPageBytes, 'b');
    try {
      PageCache(options_for(server.port()), path)
          .write(std::vector<PageCache::Page>{{0, page}, {1, page}, {50, page}});
      return false;
    } catch (const std::system_error&) {
      return true;
    }
  }));
  CHECK(page_letters(test::read_file(path)) == "a");
  CHECK(dir.names() == Words{"data"});
}

TEST_CASE("while the server is killed under a writer, no read is stale or torn", "[threads]") {
  TestServer server;
  const TempDir dir;
  const std::string path = dir.write("data", std::string(3 * kPageBytes, '\0'));
  PageCache reader(options_for(server.port()), path);
  PageCache writer(options_for(server.port()), path);
  std::atomic<int> written = 0;
  const std::jthread writing([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      try {
        fill_pages(writer, 3, static_cast<char>(written + 1));
        ++written;
      } catch (const Error&) {
        usleep(1'000);
      }
      // flock is not fair, so without a pause this thread could starve the other.
      usleep(200);
    }
  });
  for (int kills = 0; kills < 8; ++kills) {
    for (int reads = 0; reads < 10; ++reads) {
      const int before = written;
      const std::string letters = page_letters(reader.read(0, 3));
      REQUIRE(letters == std::string(3, letters.at(0)));
      const int ahead = static_cast<unsigned char>(letters[0] - before);
      REQUIRE(ahead <= written + 1 - before);
    }
    const int seen = written;
    REQUIRE(eventually([&] { return written > seen; }));
    server.kill_and_restart();
  }
}

TEST_CASE("a full server costs hits, and nothing else") {
  const TestServer server({"--pool-size", "4mb", "--maxmemory-policy", "noeviction"});
  const TempDir dir;
  std::string bytes = seeded_bytes(1500 * kPageBytes, 3);
  PageCache cache(options_for(server.port()), dir.write("data", bytes));
  CHECK((cache.read(0, 1500) == bytes));
  fill_pages(cache, 1024, 'z');
  bytes.replace(0, 1024 * kPageBytes, 1024 * kPageBytes, 'z');
  CHECK((cache.read(0, 1500) == bytes));
}

}  // namespace dewar::client
