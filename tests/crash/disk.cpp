#include "tests/crash/disk.h"

#include "storage/store.h"

namespace dewar::test::sim {
namespace {

constexpr std::uint64_t kSectorBytes = 512;
// A disk that is in use can grow by this much without moving.
constexpr std::size_t kSpareWords = 8192;

std::uint64_t page_of_word(std::uint64_t index) { return index * sizeof(Word) / kPageBytes; }

}  // namespace

Disk Disk::erased(Kind kind, std::uint64_t bytes) {
  Disk disk(kind, bytes);
  for (std::size_t i = 0; i < disk.visible_.size(); ++i) disk.visible_[i] = mix(i);
  disk.visible_[0] = kUnfinishedSignature;
  return disk;
}

Disk Disk::holding(const std::vector<Word>& words) const {
  Disk disk(kind_, 0);
  disk.boot_id_ = boot_id_;
  disk.file_id_ = file_id_;
  disk.unsafe_shutdowns = unsafe_shutdowns;
  disk.page_bytes = page_bytes;
  disk.visible_ = words;
  return disk;
}

Disk Disk::after_kill() const {
  Disk disk = *this;
  for (Pending& store : disk.pending_) store.writer = nullptr;
  return disk;
}

Disk Disk::after_dropping_failed_pages(Random& random) const {
  Disk disk = after_kill();
  const std::uint64_t salt = random.next();
  std::erase_if(disk.pending_, [&](const Pending& store) {
    if (!store.abandoned || mix(salt + page_of_word(store.index)) % 2 == 0) return false;
    disk.visible_[store.index] = disk.told_[store.index] = durable_[store.index];
    disk.has_pending_[store.index] = false;
    return true;
  });
  return disk;
}

Disk Disk::after_losing_all_pending() const {
  Disk disk = holding(durable_.empty() ? visible_ : durable_);
  ++disk.boot_id_;
  return disk;
}

Disk Disk::after_power_cut(Random& random) const {
  Disk disk = after_losing_all_pending();
  if (pending_.empty()) return disk;
  kind_ == Kind::Pmem ? keep_some_stores(random, disk.visible_)
                      : keep_some_pages(random, disk.visible_);
  return disk;
}

Disk Disk::copied() const {
  Disk disk = holding(visible_);
  ++disk.file_id_;
  return disk;
}

Disk Disk::in_the_boot_of(const Disk& other) const {
  Disk disk = *this;
  disk.boot_id_ = other.boot_id_;
  return disk;
}

Disk Disk::written_back() const { return holding(visible_); }

// Keeping each store with even odds would seldom keep nearly none or nearly all of them, so those
// cases are drawn as well.
void Disk::keep_some_stores(Random& random, std::vector<Word>& words) const {
  constexpr std::array<unsigned, 6> kEighthsKept{0, 1, 4, 4, 7, 8};
  const unsigned eighths = kEighthsKept[random.below(kEighthsKept.size())];
  const std::size_t odd_one = random.below(pending_.size() + 1);
  for (std::size_t i = 0; i < pending_.size(); ++i) {
    if ((random.below(8) < eighths) != (i == odd_one)) words[pending_[i].index] = pending_[i].value;
  }
}

void Disk::keep_some_pages(Random& random, std::vector<Word>& words) const {
  const std::uint64_t unit = (random.below(2) == 0 ? kPageBytes : kSectorBytes) / sizeof(Word);
  const std::uint64_t salt = random.next();
  for (std::size_t i = 0; i < pending_.size(); ++i) {
    // A third of the units are as old as can be, a third as new, and the rest in between.
    const std::uint64_t lot = mix(salt + pending_[i].index / unit) % (3 * pending_.size());
    if (i + pending_.size() < lot) words[pending_[i].index] = pending_[i].value;
  }
}

std::uint64_t Disk::fingerprint() const {
  return xxh3({reinterpret_cast<const char*>(visible_.data()), visible_.size() * sizeof(Word)}) +
         mix(boot_id_ << 32 | file_id_);
}

void Disk::track() {
  visible_.reserve(visible_.size() + kSpareWords);
  if (!durable_.empty()) return;
  durable_ = told_ = visible_;
  has_pending_.resize(visible_.size());
}

void Disk::note(const Persister* writer, std::uint64_t at, std::size_t size) {
  std::memcpy(reinterpret_cast<char*>(told_.data()) + at,
              reinterpret_cast<const char*>(visible_.data()) + at, size);
  const auto first = static_cast<std::uint32_t>(at / sizeof(Word));
  const auto last = static_cast<std::uint32_t>((at + size - 1) / sizeof(Word));
  for (std::uint32_t index = first; index <= last; ++index) {
    if (!has_pending_[index] && told_[index] == durable_[index]) continue;
    has_pending_[index] = true;
    pending_.push_back({index, false, told_[index], writer});
  }
  if (!any_abandoned_) return;
  for (Pending& store : pending_) {
    const std::uint64_t page = page_of_word(store.index);
    if (page >= page_of_word(first) && page <= page_of_word(last)) store.abandoned = false;
  }
}

// A word that the writer flushed is durable as it was then, so older stores to it no longer count.
void Disk::fence(const Persister* writer) {
  std::vector<Pending> left;
  for (auto store = pending_.rbegin(); store != pending_.rend(); ++store) {
    if (!has_pending_[store->index]) continue;
    if (store->writer == writer) {
      durable_[store->index] = store->value;
      has_pending_[store->index] = false;
    } else {
      left.push_back(*store);
    }
  }
  pending_.assign(left.rbegin(), left.rend());
  for (const Pending& store : pending_) has_pending_[store.index] = true;
}

void Disk::sync(std::uint64_t begin, std::uint64_t end, bool fails) {
  std::size_t left = 0;
  for (Pending& store : pending_) {
    const std::uint64_t page = page_of_word(store.index);
    const bool in_range = page >= begin / kPageBytes && page <= (end - 1) / kPageBytes;
    if (in_range && fails) any_abandoned_ = store.abandoned = true;
    if (in_range && !store.abandoned) {
      durable_[store.index] = store.value;
      has_pending_[store.index] = false;
    } else {
      pending_[left++] = store;
    }
  }
  pending_.resize(left);
}

// A file grows by zeros. Past a pool's end, a device holds whatever was there before.
void Disk::extend(std::uint64_t bytes) {
  const bool junk = kind_ == Kind::Pmem && visible_[0] == kSignature;
  if (bytes / sizeof(Word) > visible_.capacity())
    visible_.reserve(bytes / sizeof(Word) + kSpareWords);
  while (visible_.size() < bytes / sizeof(Word)) {
    visible_.push_back(junk ? mix(visible_.size()) : 0);
    if (durable_.empty()) continue;
    durable_.push_back(visible_.back());
    told_.push_back(visible_.back());
    has_pending_.push_back(false);
  }
}

SimulatedMedium::SimulatedMedium(Disk& disk, Observer* observer, Tracking tracking)
    : disk_(disk), observer_(observer), tracking_(tracking) {
  traits_.is_pmem = disk.kind() == Disk::Kind::Pmem;
  traits_.name = traits_.is_pmem ? "fsdax" : "file";
  traits_.path = "simulated";
  traits_.observed = true;
  traits_.boot_id = disk.boot_id_;
  traits_.file_id = disk.file_id_;
  traits_.unsafe_shutdowns = disk.unsafe_shutdowns;
  traits_.page_bytes = disk.page_bytes;
  if (tracking == Tracking::On) disk.track();
}

std::span<char> SimulatedMedium::bytes() const {
  return {reinterpret_cast<char*>(disk_.visible_.data()), disk_.visible_.size() * sizeof(Word)};
}

void SimulatedMedium::stored(const Persister& writer, Offset at, std::size_t size) {
  if (tracking_ == Tracking::Off || size == 0) return;
  disk_.note(writer.durability() == Durability::Ordered ? nullptr : &writer, raw(at), size);
  if (observer_ != nullptr) observer_->after_store();
}

bool SimulatedMedium::barrier(const Persister& writer, Barrier why, Offset begin, Offset end) {
  using enum Observer::Verdict;
  if (tracking_ == Tracking::Off) return true;
  const auto verdict = observer_ != nullptr ? observer_->before_barrier(&writer, why) : Hold;
  if (verdict == LeaveOut || writer.durability() == Durability::Ordered) return true;
  if (traits_.is_pmem) {
    disk_.fence(&writer);
    return true;
  }
  disk_.sync(raw(begin), raw(end), verdict == Fail);
  return verdict != Fail;
}

bool SimulatedMedium::sync_all() {
  using enum Observer::Verdict;
  if (tracking_ == Tracking::Off || traits_.is_pmem) return true;
  const auto verdict = observer_ != nullptr ? observer_->before_barrier(nullptr, {}) : Hold;
  if (verdict != LeaveOut) disk_.sync(0, bytes().size(), verdict == Fail);
  return verdict != Fail;
}

char* SimulatedMedium::open_view(std::uint64_t size) {
  view_.reserve(reach() / sizeof(Word));
  for (std::size_t index = view_.size(); index < size / sizeof(Word); ++index)
    view_.push_back(disk_.visible_[index]);
  return reinterpret_cast<char*>(view_.data());
}

// As the kernel does, it takes whole pages.
void SimulatedMedium::refresh_view(Offset at, std::size_t size) {
  const std::uint64_t begin = raw(at) - raw(at) % traits_.page_bytes;
  const std::uint64_t end =
      std::min(round_up(raw(at) + size, traits_.page_bytes), view_.size() * sizeof(Word));
  std::memcpy(&view_[begin / sizeof(Word)], &bytes()[begin], end - begin);
}

// A file's new size is made durable by a sync of all of it.
void SimulatedMedium::extend(std::uint64_t size) {
  if (size <= bytes().size()) return;
  failed_to_sync_ = !sync_all();
  if (failed_to_sync_) throw OpenError("the medium failed to sync");
  disk_.extend(size);
}

}  // namespace dewar::test::sim
