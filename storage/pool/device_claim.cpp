// The owner word is | the boot and the device 24 | beats 8 | the beating thread's id 32 |.
//
// Its low half is a robust futex: the kernel replaces the id with FUTEX_OWNER_DIED when that thread
// ends, however it ends. So within one boot, a paused owner is never taken for a dead one. Only
// where the boot ids differ does silence have to decide.
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "storage/base/hashing.h"
#include "storage/pool/pool.h"

namespace dewar::storage {
namespace {

constexpr auto kBeat = std::chrono::milliseconds(20);
// Longer than a throttled container goes without the processor, and well under a second.
constexpr auto kSilence = std::chrono::milliseconds(350);
constexpr Word kOneBeat = Word{1} << 32;
constexpr Word kPlaceMask = ~low_bits(40);
constexpr Word kMostThreadId = Word{1} << 22;

Word place_of(const Medium& medium) {
  return mix(medium.traits().boot_id + medium.traits().device_id) & kPlaceMask;
}
Word after_beat(Word token) { return (token & kPlaceMask) | ((token + kOneBeat) & ~kPlaceMask); }
Word after_death(Word token) { return (token & ~low_bits(32)) | FUTEX_OWNER_DIED; }

bool is_known_to_live(const Medium& medium, Word token) {
  return (token & kPlaceMask) == place_of(medium) && (token & low_bits(32)) <= kMostThreadId;
}

// The owner word's value once it is zero or has stood still, or nothing if it has a live owner.
std::optional<Word> abandoned_token(const Medium& medium) {
  const char* owner = medium.bytes().data() + raw(kOwnerOffset);
  Word last = load_word(owner);
  // Counting sleeps instead of reading a clock keeps a pause of the whole machine from being
  // mistaken for a dead owner.
  constexpr auto kNap = kBeat / 4;
  auto naps = kSilence / kNap;
  for (Word seen = last; seen != 0; seen = load_word(owner)) {
    if (seen != last && seen != after_death(last)) return std::nullopt;
    // A process's other threads may outlive the beating one for a moment.
    if (std::exchange(last, seen) != seen) naps = kSilence / kNap;
    if (naps-- == 0) return is_known_to_live(medium, seen) ? std::nullopt : std::optional(seen);
    std::this_thread::sleep_for(kNap);
  }
  return 0;
}

}  // namespace

// What the kernel reads when the thread ends. It is in a shared mapping, because the OOM killer may
// take away a process's private memory first.
struct DeviceClaim::DeathNotice {
  [[nodiscard]] bool post(const char* futex) {
    head = {{&entry}, futex - reinterpret_cast<const char*>(&entry), nullptr};
    entry.next = &head.list;
    return syscall(SYS_set_robust_list, &head, sizeof head) == 0;
  }
  // An owner in another container may have the same thread id.
  void withdraw() { head.list.next = &head.list; }

  robust_list_head head;
  robust_list entry;
};

DeviceClaim::DeviceClaim(Medium& medium)
    : out_(medium, Durability::Ordered, never_failed_),
      notice_(nullptr, [](DeathNotice* notice) { munmap(notice, sizeof *notice); }) {
  void* const page =
      mmap(nullptr, sizeof(DeathNotice), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  notice_.reset(static_cast<DeathNotice*>(page));
  if (const std::optional<Word> previous = abandoned_token(medium)) {
    std::unique_lock lock(mutex_);
    thread_ = std::thread([this, &medium, token = *previous] { run(medium, token); });
    wake_.wait(lock, [this] { return phase_ != Phase::Claiming; });
    if (phase_ == Phase::Beating) return;
    lock.unlock();
    thread_.join();
  }
  refuse(medium, "it is in use by another process, perhaps in another container");
}

DeviceClaim::~DeviceClaim() { stop(Phase::Ended); }

bool DeviceClaim::is_held(const Medium& medium) { return !abandoned_token(medium); }

void DeviceClaim::release() { stop(Phase::Releasing); }

void DeviceClaim::run(const Medium& medium, Word previous) {
  std::unique_lock lock(mutex_);
  const bool watched = medium.traits().boot_id != 0 && notice_->post(out_.at(kOwnerOffset));
  Word token =
      place_of(medium) | (watched ? static_cast<Word>(gettid())
                                  : FUTEX_OWNER_DIED | (system_entropy() & FUTEX_TID_MASK));
  phase_ = out_.exchange(kOwnerOffset, previous, token) ? Phase::Beating : Phase::Ended;
  wake_.notify_all();
  if (phase_ == Phase::Ended) return notice_->withdraw();

  while (!wake_.wait_for(lock, kBeat, [this] { return phase_ != Phase::Beating; })) {
    // The death may have been that of an earlier owner with the same thread id.
    if (!out_.exchange(kOwnerOffset, token, after_beat(token)) &&
        !out_.exchange(kOwnerOffset, after_death(token), after_beat(token))) {
      constexpr std::string_view kMessage =
          "dewar: another process took the pool while this one was paused; stopping\n";
      [[maybe_unused]] const ssize_t written =
          write(STDERR_FILENO, kMessage.data(), kMessage.size());
      notice_->withdraw();
      _exit(1);
    }
    token = after_beat(token);
  }
  if (phase_ == Phase::Releasing && out_.exchange(kOwnerOffset, token, 0)) notice_->withdraw();
}

void DeviceClaim::stop(Phase how) {
  {
    const std::lock_guard lock(mutex_);
    phase_ = how;
  }
  wake_.notify_all();
  if (thread_.joinable()) thread_.join();
}

}  // namespace dewar::storage
