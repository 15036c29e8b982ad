// The sample pool in a real file.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "storage/admin.h"
#include "tests/storage/sample_pool.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace dewar::storage::sample {

enum class Stop : std::uint8_t { Clean, Killed };

inline Options least_real_pool_options() {
  Options options;
  options.size = kMinPoolBytes;
  options.shape.shard_bits = 2;
  return options;
}

// Of a store that writes collections as the first release did, and converts none.
inline Options logged_pool_options() {
  Options options = small_pool_options();
  options.logged_collections = true;
  return options;
}

enum class Sample : bool { Usual, WithLargeCollections };

struct PoolFile {
  explicit PoolFile(Stop stop = Stop::Clean, Options chosen = small_pool_options(),
                    Sample sample = Sample::Usual)
      : options(std::move(chosen)) {
    if (options.path.empty()) options.path = dir.file("sample.pool");
    options.clock = &clock;
    options.log = [this](Severity /*severity*/, std::string_view line) {
      const std::lock_guard guard(log_mutex);
      log.append(line).push_back('\n');
    };
    Store store(options);
    REQUIRE(populate(store));
    if (sample == Sample::WithLargeCollections) REQUIRE(add_large_collections(store));
    written = contents_of(store);
    REQUIRE(written.size() == (sample == Sample::Usual ? 47 : 51));
    if (stop == Stop::Clean) REQUIRE(store.close());
    options.size = 0;
  }

  [[nodiscard]] std::string bytes() const { return test::read_file(options.path); }

  // Edits the file in place, so that it keeps its identity and is not taken for a copy.
  template <class Edit>
  void edit(Edit change) {
    std::string image = bytes();
    change(image);
    const int file = open(options.path.c_str(), O_WRONLY | O_CLOEXEC);
    const auto size = static_cast<ssize_t>(image.size());
    const bool done = write(file, image.data(), size) == size && ftruncate(file, size) == 0;
    close(file);
    REQUIRE(done);
  }

  void flip(Offset at, unsigned bit = 0) {
    edit([&](std::string& image) { image[raw(at) + bit / 8] ^= static_cast<char>(1 << bit % 8); });
  }

  // The written keys that `store` lacks. It must hold no others, and no other values.
  Names lost_from(Store& store) const {
    const Contents found = contents_of(store, written);
    Names lost;
    Names wrong;
    for (const auto& entry : written) {
      if (!found.contains(entry.first)) lost.insert(entry.first);
    }
    for (const auto& entry : found) {
      const auto original = written.find(entry.first);
      if (original == written.end() || *original != entry) wrong.insert(entry.first);
    }
    CAPTURE(wrong);
    REQUIRE(wrong.empty());
    return lost;
  }

  [[nodiscard]] CheckReport check() const { return check_pool(options.path, {}); }

  test::TempDir dir;
  SetClock clock;
  Options options;
  Contents written;
  std::mutex log_mutex;
  std::string log;
};

inline void expect_start(PoolFile& pool, Start start) {
  Store store(pool.options);
  CHECK(name(store.report().start) == name(start));
  CHECK(store.report().recovered_keys == pool.written.size());
  CHECK(pool.lost_from(store).empty());
}

inline void pretend_another_boot(PoolFile& pool) {
  pool.edit([](std::string& image) { put_state(image, State::BootId, 12345); });
}

inline struct stat stat_of(const std::string& path) {
  struct stat about {};
  REQUIRE(stat(path.c_str(), &about) == 0);
  return about;
}

// The OpenError's text.
template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const OpenError& error) {
    return error.what();
  }
  return "it was not refused";
}

inline std::string refusal_to_open(const Options& options) {
  return refusal_of([&] { const Store store(options); });
}

// Writes several times what the pool holds, so that every chunk that may be used is.
inline void churn(Store& store) {
  Session session(store);
  const std::string value(store.stats().pool_size / 100, 'x');
  unsigned refused = 0;
  for (unsigned i = 0; i < 300; ++i) {
    const std::string name = fmt::format("churn:{}", i);
    const auto put = [&](Txn& txn) { txn.put(0, session.key(name), value); };
    refused += transact(session, put) == Status::Ok ? 0 : 1;
  }
  REQUIRE(refused == 0);
}

}  // namespace dewar::storage::sample
