#include <unistd.h>

#include "storage/base/hashing.h"
#include "storage/pool/pool.h"

namespace dewar::storage {
namespace {

constexpr auto kBeat = std::chrono::milliseconds(20);
// Longer than a throttled container goes without the processor, and well under a second.
constexpr auto kSilence = std::chrono::milliseconds(350);

// The owner word's value once it is zero or has stood still, or nothing if it has a live owner.
std::optional<Word> abandoned_token(const Medium& medium) {
  const char* owner = medium.bytes().data() + raw(kOwnerOffset);
  const Word first = load_word(owner);
  // Counting sleeps instead of reading a clock keeps a pause of the whole machine from being
  // mistaken for a dead owner.
  constexpr auto kNap = kBeat / 4;
  auto naps = kSilence / kNap;
  for (Word seen = first; seen != 0; seen = load_word(owner)) {
    if (seen != first) return std::nullopt;
    if (naps-- == 0) return first;
    std::this_thread::sleep_for(kNap);
  }
  return 0;
}

}  // namespace

DeviceClaim::DeviceClaim(Medium& medium)
    : out_(medium, Durability::Ordered, never_failed_), token_(system_entropy() | 1) {
  const std::optional<Word> previous = abandoned_token(medium);
  if (!previous || !out_.exchange(kOwnerOffset, *previous, token_)) {
    refuse(medium, "it is in use by another process, perhaps in another container");
  }
  thread_ = std::thread([this] { beat(); });
}

DeviceClaim::~DeviceClaim() { stop(); }

bool DeviceClaim::is_held(const Medium& medium) { return !abandoned_token(medium); }

void DeviceClaim::release() {
  stop();
  static_cast<void>(out_.exchange(kOwnerOffset, token_, 0));
}

void DeviceClaim::beat() {
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kBeat, [this] { return stopping_; })) {
    if (!out_.exchange(kOwnerOffset, token_, token_ + 2)) {
      constexpr std::string_view kMessage =
          "dewar: another process took the pool while this one was paused; stopping\n";
      [[maybe_unused]] const ssize_t written =
          write(STDERR_FILENO, kMessage.data(), kMessage.size());
      _exit(1);
    }
    token_ += 2;
  }
}

void DeviceClaim::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace dewar::storage
