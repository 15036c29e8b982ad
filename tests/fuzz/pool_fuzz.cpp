// Opens a small valid pool after the edits that the input lists. Random bytes would not get past
// the first checksum, so an edit may make the checksum that covers it right again.
//
// A pool that is refused must be untouched. One that opens must be readable, must take writes, and
// must come back the same after a restart.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "storage/admin.h"
#include "storage/parts/part.h"
#include "storage/pool/log_ring.h"
#include "storage/space/lanes.h"
#include "tests/storage/sample_pool.h"

namespace {

using namespace dewar::storage;
using namespace dewar::storage::sample;

constexpr unsigned kMostEdits = 16;
constexpr std::uint64_t kRingBytes = 8192;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "pool_fuzz: %s\n", what);
  std::abort();
}

void require_same(const Contents& before, const Contents& after) {
  const auto print_extra = [](const char* when, const Contents& these, const Contents& those) {
    for (const auto& [name, text] : these) {
      if (!those.contains(name) || those.at(name) != text)
        fmt::print(stderr, "only {} the restart: {} = {:.200}\n", when, name, text);
    }
  };
  print_extra("before", before, after);
  print_extra("after", after, before);
  require(before == after, "a restart changed the keys");
}

Options fuzzing_options() {
  static const SetClock clock;
  Options options = small_pool_options();
  options.clock = &clock;
  return options;
}

struct Original {
  Original() {
    Options first_release = fuzzing_options();
    first_release.logged_collections = true;
    {
      Store store(first_release, std::make_unique<StringMedium>(bytes));
      require(populate(store), "the sample does not fit");
    }
    Store store(fuzzing_options(), std::make_unique<StringMedium>(bytes));
    require(add_large_collections(store), "the sample does not fit");
    Session session(store);
    transact(session,
             [&](Txn& txn) { txn.create<Hash>(0, session.key("small hash")).set("a", "b"); });
    contents = contents_of(store);
    require(add_expiring_hashes(store, SetClock().now()), "the sample does not fit");
    atlas.emplace(bytes);
    for (const auto& entry : atlas->slots) {
      names.push_back(entry.first);
      slots.insert(slots.end(), entry.second.begin(), entry.second.end());
    }
  }

  std::string bytes = std::string(kSmallPoolBytes, '\0');
  Contents contents;
  std::optional<Atlas> atlas;
  std::vector<std::string> names;
  std::vector<Atlas::Slot> slots;
};

class Editor {
 public:
  Editor(const Original& original, FuzzedDataProvider& input, std::string& image)
      : original_(original), geometry_(original.atlas->geometry), input_(input), image_(image) {}

  void edit() {
    switch (below(12)) {
      case 0: return overwrite(below(image_.size()), image_.size());
      case 1: return overwrite(raw(pick(original_.slots).begin) + below(64), image_.size());
      case 2: return edit_superblock();
      case 3: return edit_state();
      case 4: return edit_sealed(pick(original_.slots).word);
      case 5: return edit_sealed(geometry_.chunk(0) + below(2 * geometry_.chunks()) * sizeof(Word));
      case 6: return edit_record_header();
      case 7: return edit_changes();
      case 8: return commit_lane();
      case 9: return append_to_log();
      case 10: return edit_link();
      default: return edit_part();
    }
  }

 private:
  std::uint64_t below(std::uint64_t bound) {
    return input_.ConsumeIntegralInRange<std::uint64_t>(0, bound - 1);
  }
  template <class T>
  const T& pick(const std::vector<T>& items) {
    return items[below(items.size())];
  }
  [[nodiscard]] Word word_at(Offset at) const { return load_word(&image_[raw(at)]); }

  // A word near the old one, another slot's, or any at all.
  Word vary(Word word) {
    switch (below(4)) {
      case 0: return word ^ Word { 1 } << below(56);
      case 1: return word + ((below(16) - 8) << below(56));
      case 2: return word_at(pick(original_.slots).word);
      default: return input_.ConsumeIntegral<Word>();
    }
  }

  void overwrite(std::uint64_t at, std::uint64_t end) {
    input_.ConsumeData(&image_[at], std::min(1 + below(8), end - at));
  }

  void edit_sealed(Offset at) {
    put_word(image_, at, seal(vary(word_at(at)) & kPayloadMask, raw(at)));
  }

  void edit_superblock() {
    overwrite(below(offsetof(Superblock, reserved)), sizeof(Superblock));
    Superblock super{};
    std::memcpy(&super, image_.data(), sizeof super);
    super.checksum = superblock_checksum(super);
    std::memcpy(image_.data(), &super, sizeof super);
  }

  void edit_state() {
    const State groups[] = {State::Status, State::Databases, State::Quarantine};
    const State state = groups[below(3)] + below(kSystemDb + 1);
    put_state(image_, state, vary(read_state(image_.data(), state).value_or(0)));
  }

  void edit_record_header() {
    const std::string& name = pick(original_.names);
    const Atlas::Slot& head = original_.atlas->head(name);
    if (below(4) == 0) {
      put_word(image_, head.begin, seal(vary(word_at(head.begin)) & kPayloadMask, 0));
      return;
    }
    const std::uint64_t at = raw(head.begin) + kRecordHeaderOffset;
    overwrite(at + below(sizeof(RecordHeader)), at + sizeof(RecordHeader));
    const Record record(&image_[raw(head.begin)]);
    const std::string_view slot(record.bytes(), head.size);
    if (record.body_offset() > slot.size()) return;
    const std::uint32_t sum = record_checksum(
        record.header(), KeyHasher(original_.atlas->super)(name),
        record.logged() ? 0 : xxh3(slot.substr(record.body_offset(), record.header().value_bytes)));
    std::memcpy(&image_[at], &sum, sizeof sum);
  }

  // Adds a frame of any changes to a collection, or puts it in place of all the others.
  void edit_changes() {
    const char* const collections[] = {"hash", "list", "set", "ranking"};
    const Atlas::Slot& head = original_.atlas->head(collections[below(4)]);
    const Record record(&original_.bytes[raw(head.begin)]);
    const std::uint64_t position =
        below(2) * (load_word(record.bytes() + kLengthOffset) & low_bits(55));
    const std::string changes = input_.ConsumeRandomLengthString(100);
    const std::uint64_t end = position + Body::frame_bytes(changes.size());
    if (record.body_offset() + end > head.size) return;

    SlotMap map(geometry_);
    map.set_class(head.chunk, map.class_for(head.size));
    const std::uint64_t index = (raw(head.word) - raw(geometry_.chunk(head.chunk))) / sizeof(Word);
    Body(map, geometry_.slot(head.chunk, index), record.body_offset(), nullptr)
        .write_frame(out_, position, record.header().checksum, changes);
    put_word(image_, head.begin + kLengthOffset, seal_marked(end, kLengthSalt));
  }

  const std::vector<Atlas::Slot>& pick_large_collection() {
    return original_.atlas->slots.at(kLargeCollections[below(kLargeCollections.size())]);
  }

  void edit_link() {
    const std::vector<Atlas::Slot>& slots = pick_large_collection();
    const std::uint64_t index = below(slots.size());
    const Offset at = index == 0 ? chain_word(slots[0].word, below(kChains)) : slots[index].word;
    put_word(image_, at, seal_marked(vary(word_at(at)) & low_bits(55), raw(at)));
  }

  // Puts a sound part of any entries in the place of one.
  void edit_part() {
    const std::vector<Atlas::Slot>& slots = pick_large_collection();
    const Atlas::Slot& slot = slots[1 + below(slots.size() - 1)];
    std::vector<std::string> texts(1 + below(6));
    std::vector<PartEntry> entries;
    for (std::string& text : texts) {
      text = input_.ConsumeRandomLengthString(40);
      entries.push_back({text, input_.ConsumeIntegral<std::uint32_t>()});
    }
    const bool tagged = original_.bytes[raw(slot.begin) + offsetof(PartHeader, tagged)] != 0;
    if (Part::built_bytes(entries, tagged) > slot.size) return;
    Part::build(entries, tagged, &image_[raw(slot.begin)]);
    const SlotRef next = Link::decode(word_at(slot.word), slot.word).value_or(Link{}).next;
    put_word(image_, slot.word,
             Link{next, {static_cast<std::uint8_t>(entries.size()), 0, 0}}.encode(slot.word));
  }

  std::vector<WordChange> word_changes() {
    std::vector<WordChange> changes(1 + below(4));
    for (WordChange& change : changes) {
      const Offset at = below(2) == 0 ? pick(original_.slots).word : Offset{below(1 << 19)};
      change = {at, below(2) * seal(vary(0) & kPayloadMask, raw(at))};
    }
    return changes;
  }

  void commit_lane() {
    const std::vector<WordChange> changes = word_changes();
    const auto lane = static_cast<std::uint32_t>(below(geometry_.lanes()));
    std::vector<Word> scratch;
    out_.store(geometry_.lane(lane), Lanes(geometry_).write(out_, lane, changes, {}, scratch));
  }

  void begin_log() {
    image_.resize(kSmallPoolBytes + kRingBytes);
    put_state(image_, State::Status, static_cast<Word>(PoolStatus::DirtyMsync));
    put_state(image_, State::LogBytes, kRingBytes);
    put_state(image_, State::LogSalt, 1);
    put_state(image_, State::LogStart, below(4 * kRingBytes / kLogUnit));
    put_state(image_, State::LogDone, 0);
    const std::optional<LogRing> ring =
        LogRing::of(medium_, original_.atlas->super, kSmallPoolBytes);
    ring_ = ring.value_or(LogRing{});
    require(ring_.bytes == kRingBytes, "the log is not found");
    tail_ = ring_.start;
  }

  // An entry of any kind, with a right checksum, perhaps after a gap.
  void append_to_log() {
    if (ring_.bytes == 0) begin_log();
    const auto kind = static_cast<LogEntry::Kind>(below(4));
    std::string payload = input_.ConsumeRandomLengthString(100);
    if (kind == LogEntry::Kind::Words) {
      const std::vector<WordChange> changes = word_changes();
      payload.insert(0, reinterpret_cast<const char*>(changes.data()),
                     changes.size() * sizeof(WordChange));
    }
    if (below(8) == 7) tail_ += kLogUnit;
    if (LogEntry::room_for(payload.size()) > ring_.left_in_lap(tail_)) payload.clear();

    const std::uint64_t place =
        below(2) == 0 ? raw(pick(original_.slots).begin) : below(std::uint64_t{2} << below(41));
    const Word what = LogEntry::describe(kind, place, payload.size());
    const LogEntry entry{ring_.checksum(tail_, what, payload), what};
    char* at = &image_[raw(ring_.offset(tail_))];
    std::memcpy(at, &entry, sizeof entry);
    payload.copy(at + sizeof entry, payload.size());
    tail_ = ring_.next(tail_, entry);
    if (below(4) == 3) put_state(image_, State::LogDone, tail_ / kLogUnit);
  }

  const Original& original_;
  const Geometry& geometry_;
  FuzzedDataProvider& input_;
  std::string& image_;
  StringMedium medium_{image_};
  std::atomic<bool> failed_{false};
  Persister out_{medium_, Durability::Ordered, failed_};
  LogRing ring_;
  std::uint64_t tail_ = 0;
};

// The tools take a path. False if they refuse the pool.
bool passes_through_tools(const std::string& image) {
  static const int file = memfd_create("pool", MFD_CLOEXEC);
  const auto size = static_cast<ssize_t>(image.size());
  require(pwrite(file, image.data(), size, 0) == size && ftruncate(file, size) == 0, "no memory");
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  try {
    inspect_pool(path);
    check_pool(path, {});
    return true;
  } catch (const OpenError&) {
    return false;
  }
}

void use(Store& store, std::uint64_t seed) {
  Session session(store);
  session.maintain();
  Random random(seed);
  const std::string member = text_of(12, 100 + random.below(50));
  const auto edit = [&]<class T>(const char* name, void (*change)(T&, const std::string&)) {
    transact(session, [&](Txn& txn) {
      const Item item = txn.find(0, session.key(name));
      if (item.type == T::kType) change(txn.edit<T>(item), member);
    });
  };
  edit(
      "large hash", +[](Hash& hash, const std::string& field) { hash.set(field, field); });
  edit(
      "large expiring hash", +[](ExpiringHash& hash, const std::string& field) {
        if (!hash.set_deadline(field, kDeadline)) hash.set_with_deadline(field, field, kDeadline);
        hash.erase(hash.empty() ? field : hash.random().key);
      });
  edit(
      "spilled set", +[](Set& set, const std::string& added) { set.add(added); });
  edit(
      "large list", +[](List& list, const std::string& element) {
        list.insert(list.size() / 2, element);
        list.erase(0, list.size() / 3);
      });
  edit(
      "large ranking", +[](SortedSet& set, const std::string& moved) {
        set.set(moved, 3.5);
        set.erase_ranks(0, set.size() / 3);
      });
  for (int i = 0; i < 12; ++i) {
    const std::string name = fmt::format("small:{}", random.below(40));
    const std::string value(random.below(i % 4 == 0 ? kSmallPoolBytes / 2 : 200), 'v');
    const Key key = session.key(name);
    if (transact(session, [&](Txn& txn) { txn.put(0, key, value); }) != Status::Ok) continue;
    transact(session, [&](Txn& txn) {
      const Item item = txn.find(0, key);
      require(item && txn.string(item) == value, "a write was lost");
      if (i % 3 == 0) txn.erase(0, key);
    });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Original original;
  FuzzedDataProvider input(data, size);
  const auto plan = input.ConsumeIntegral<std::uint8_t>();
  std::string image = original.bytes;
  image.reserve(kSmallPoolBytes + kRingBytes);  // the editor's pointers must outlive adding a log
  Editor editor(original, input, image);
  for (unsigned i = 0; i < kMostEdits && input.remaining_bytes() > 0; ++i) editor.edit();
  if (plan == 0xFF) image.resize(1 + xxh3(image) % image.size());

  const bool tools_accept = passes_through_tools(image);
  const std::string before = image;
  Options options = fuzzing_options();
  options.size = plan % 8 == 1 ? 2 * kSmallPoolBytes : 0;
  options.sync_always = (plan & 0x10) != 0;
  options.log_bytes = kRingBytes;
  Contents left;
  try {
    Store store(options, std::make_unique<StringMedium>(image));
    require(tools_accept || store.report().start == Start::Fresh, "only the tools refuse it");
    if (plan % 2 == 0) contents_of(store, original.contents);
    use(store, plan);
    left = contents_of(store);
  } catch (const OpenError&) {
    require(image == before, "a refused pool was changed");
    require(!tools_accept, "only the server refuses it");
    return 0;
  }
  Store again(options, std::make_unique<StringMedium>(image));
  require_same(left, contents_of(again, left));
  return 0;
}
