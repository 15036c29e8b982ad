// journal_bench [FOLDER [RECORDS]]: durable appends, one at a time, by write and fdatasync and by
// Journal over a Unix socket. FOLDER is on the disk to be measured.
#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <random>

#include "bench/support/harness.h"
#include "client/file.h"
#include "dewar/journal.h"

namespace {

using namespace dewar;

constexpr int kRounds = 5;
constexpr std::array kBusyPolls{0, 100};  // the default first

std::vector<std::string> make_records(std::size_t count) {
  std::mt19937 random(1);
  std::vector<std::string> records(count);
  for (std::string& record : records) {
    record.resize(50 + random() % 201);
    for (char& byte : record) byte = static_cast<char>('a' + random() % 26);
  }
  return records;
}

double sync_each(const std::string& path, const std::vector<std::string>& records) {
  const client::File file(path, O_WRONLY | O_CREAT);
  return bench::seconds_for([&] {
    std::uint64_t offset = 0;
    for (const std::string& record : records) {
      file.write(offset, record + '\n');
      file.sync();
      offset += record.size() + 1;
    }
  });
}

// The time includes draining the last batch.
double journal_each(const bench::Server& server, const std::string& path,
                    const std::vector<std::string>& records) {
  client::Journal journal(server.options(), path);
  const double seconds = bench::seconds_for([&] {
    for (const std::string& record : records) journal.append(record);
    journal.flush();
  });
  if (journal.stats().direct != 0) throw std::runtime_error("the server refused some records");
  return seconds;
}

std::string contents(const std::string& path) {
  const client::File file(path, O_RDONLY);
  return file.read(0, file.size());
}

void measure(const std::string& folder, std::size_t count) {
  const std::vector<std::string> records = make_records(count);
  const bench::Server server;
  std::vector<double> synced;
  std::array<std::vector<double>, kBusyPolls.size()> journalled;
  for (int round = 0; round < kRounds; ++round) {
    const bench::ScratchDir dir(folder);
    synced.push_back(sync_each(dir.file("synced"), records));
    for (std::size_t i = 0; i < kBusyPolls.size(); ++i) {
      client::Connection(server.options()).call({"CONFIG", "SET", "busy-poll", kBusyPolls[i]});
      const std::string path = dir.file(fmt::format("journal-{}", i));
      journalled[i].push_back(journal_each(server, path, records));
      if (contents(dir.file("synced")) != contents(path)) {
        throw std::runtime_error("the two files differ");
      }
    }
  }
  const auto micros = [count](const std::vector<double>& seconds) {
    return bench::median(seconds) * 1e6 / static_cast<double>(count);
  };
  fmt::print("{} records of 50 to 250 bytes in {}, median of {} rounds\npool: {}\n", count, folder,
             kRounds, bench::Server::kMedium);
  fmt::print("write + fdatasync      {:7.1f} us a record\n", micros(synced));
  for (std::size_t i = 0; i < kBusyPolls.size(); ++i) {
    fmt::print("Journal, busy-poll {:<3} {:7.1f} us a record {:5.1f}x\n", kBusyPolls[i],
               micros(journalled[i]), micros(synced) / micros(journalled[i]));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    measure(argc > 1 ? argv[1] : ".", argc > 2 ? bench::count_argument(argv[2]) : 20'000);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\nUsage: journal_bench [FOLDER [RECORDS]]\n", error.what());
    return 1;
  }
}
