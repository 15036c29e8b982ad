// A pool with every kind of record in it, and ways to look at one. The fuzzer uses this too.
#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "storage/parts/chain_reader.h"
#include "storage/pool/header.h"
#include "storage/session.h"
#include "storage/space/table_scan.h"
#include "storage/store.h"
#include "storage/txn.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::storage::sample {

// Each key's type, deadline and value, as text. No name is in two databases.
using Contents = std::map<std::string, std::string>;
using Names = std::set<std::string>;

inline constexpr Millis kDeadline = 9'000'000'000'000;
inline constexpr std::uint64_t kSmallPoolBytes = 256 << 10;

struct SetClock final : Clock {
  [[nodiscard]] Millis now() const override { return time; }
  [[nodiscard]] Millis boot_time() const override { return booted; }
  Millis booted = 1'600'000'000'000;
  Millis time = 1'700'000'000'000;
};

// Its chunks are so small that a few kilobytes make a large value.
inline Options small_pool_options() {
  Options options;
  options.size = kSmallPoolBytes;
  options.shape = {.chunk_bytes = 2048, .lane_bytes = 256, .lanes = 4, .shard_bits = 2, .seed = 7};
  return options;
}

inline std::string text_of(std::size_t size, std::uint64_t seed) {
  std::string text(size, ' ');
  Random random(seed);
  for (char& letter : text) letter = static_cast<char>('a' + random.below(26));
  return text;
}

template <class Work>
Status transact(Session& session, Work work) {
  Txn txn(session, Intent::Grow);
  txn.declare_all();
  work(txn);
  return txn.commit();
}

template <class T, class Add>
void add_to(Txn& txn, const Key& key, Add add) {
  const Item item = txn.find(0, key);
  add(item ? txn.edit<T>(item) : txn.create<T>(0, key));
}

// "small:N" and "expiring:N" lie in one slot each, "large" has a run of chunks among its extents,
// "appended" and the collections were changed several times, and "elsewhere" is in database 1.
[[nodiscard]] inline bool populate(Store& store) {
  Session session(store);
  bool stored = Status::Ok == transact(session, [&](Txn& txn) {
                  for (unsigned i = 0; i < 40; ++i) {
                    const std::string name = fmt::format("{}:{}", i < 30 ? "small" : "expiring", i);
                    txn.put(0, session.key(name), text_of(10 + i % 3 * 50, i),
                            i < 30 ? kNoExpiry : kDeadline + i);
                  }
                  txn.put(0, session.key("large"), text_of(9000, 1));
                  txn.put(1, session.key("elsewhere"), "in database 1");
                });
  for (std::size_t i = 0; i < 4; ++i) {
    const std::string text = text_of(i == 0 ? 100 : 8, i);
    const auto score = static_cast<double>(i);
    stored &= Status::Ok == transact(session, [&](Txn& txn) {
                txn.write_at(0, session.key("appended"), i * 5000, text_of(i == 0 ? 5000 : 9, i));
                add_to<Hash>(txn, session.key("hash"), [&](Hash& to) { to.set(text, "value"); });
                add_to<List>(txn, session.key("list"), [&](List& to) { to.push_back(text); });
                add_to<Set>(txn, session.key("set"), [&](Set& to) { to.add(text); });
                add_to<SortedSet>(txn, session.key("ranking"),
                                  [&](SortedSet& to) { to.set(text, score); });
              });
  }
  return stored;
}

inline const std::array<std::string, 4> kLargeCollections{"large hash", "large list",
                                                          "large ranking", "spilled set"};

// In a small pool each of these has several parts. The ranking has two chains, and so has the set.
[[nodiscard]] inline bool add_large_collections(Store& store) {
  Session session(store);
  bool stored = true;
  for (unsigned i = 0; i < 40; ++i) {
    const std::string text = text_of(12, 100 + i);
    stored &=
        Status::Ok == transact(session, [&](Txn& txn) {
          add_to<Hash>(txn, session.key("large hash"), [&](Hash& to) { to.set(text, "value"); });
          add_to<List>(txn, session.key("large list"), [&](List& to) {
            to.push_back(text);
            if (i % 8 == 7) to.erase(i / 2, 1);
          });
          add_to<SortedSet>(txn, session.key("large ranking"),
                            [&](SortedSet& to) { to.set(text, i % 7); });
          if (i < 3)
            add_to<Set>(txn, session.key("spilled set"),
                        [&](Set& to) { to.add(text_of(1 + i * 900, i)); });
        });
  }
  return stored;
}

// The fields of each have no deadline, a distant one, or one that passed just before `now`.
[[nodiscard]] inline bool add_expiring_hashes(Store& store, Millis now) {
  Session session(store);
  return Status::Ok == transact(session, [&](Txn& txn) {
           for (const unsigned count : {4U, 80U}) {
             auto& hash = txn.create<ExpiringHash>(
                 0, session.key(count == 4 ? "small expiring hash" : "large expiring hash"));
             for (unsigned i = 0; i < count; ++i) {
               const std::array deadlines{kNoExpiry, kDeadline + i, now - 1, now - 2};
               hash.set_with_deadline(text_of(12, 100 + i), "value", deadlines[i % 4]);
             }
           }
         });
}

inline std::string render(Txn& txn, Db db, const Item& item) {
  std::string text = fmt::format("{} {} {} ", db, static_cast<int>(item.type), item.expiry);
  const auto add = [&](std::string_view part) { text.append(part).push_back(','); };
  if (item.type == Type::String) {
    add(txn.string(item));
  } else if (item.type == Type::List) {
    txn.view<List>(item).for_each(add);
  } else if (item.type == Type::Set) {
    // A logged set's order depends on a hash seed that each process draws anew.
    std::multiset<std::string> members;
    txn.view<Set>(item).for_each([&](std::string_view member) { members.emplace(member); });
    for (const std::string& member : members) add(member);
  } else if (item.type == Type::Hash) {
    txn.view<Hash>(item).for_each([&](std::string_view field, std::string_view value) {
      add(field);
      add(value);
    });
  } else {
    // A large one is read through both of its chains.
    const auto& set = txn.view<SortedSet>(item);
    set.for_each([&](std::string_view member, double score) {
      add(fmt::format("{} {}", member, set.score(member) == score ? score : -1));
    });
  }
  return text;
}

// Asks for the `likely` keys by name, as GET would, and then for whatever else a scan finds.
inline Contents contents_of(Store& store, const Contents& likely = {}) {
  Session session(store);
  Contents contents;
  const auto read = [&](Db db, const std::string& name) {
    std::string text;
    const Status status = transact(session, [&](Txn& txn) {
      if (const Item item = txn.find(db, session.key(name))) text = render(txn, db, item);
    });
    if (status == Status::Ok && !text.empty()) contents[name] = text;
  };
  for (const auto& entry : likely) read(std::stoul(entry.second), entry.first);
  for (Db db = 0; db < kDatabases; ++db) {
    Names names;
    transact(session, [&](Txn& txn) {
      std::uint64_t cursor = 0;
      do {
        cursor = txn.scan(db, cursor, 100,
                          [&](std::string_view name, Type /*type*/) { names.emplace(name); });
      } while (cursor != 0);
    });
    for (const std::string& name : names) {
      if (!contents.contains(name)) read(db, name);
    }
  }
  return contents;
}

// A medium that is the caller's string.
class StringMedium : public Medium {
 public:
  explicit StringMedium(std::string& bytes, bool is_device = false) : bytes_(bytes) {
    traits_.name = is_device ? "devdax" : "file";
    traits_.path = "in a string";
    traits_.is_device = traits_.is_pmem = is_device;
    traits_.boot_id = traits_.file_id = 1;
  }
  [[nodiscard]] std::span<char> bytes() const override { return bytes_; }
  void stored(const Persister& /*writer*/, Offset /*at*/, std::size_t /*size*/) override {}
  bool barrier(const Persister& /*writer*/, Barrier /*why*/, Offset /*begin*/,
               Offset /*end*/) override {
    return true;
  }
  bool sync_all() override { return true; }
  void extend(std::uint64_t size) override {
    if (size > bytes_.size()) bytes_.resize(size);
  }

 private:
  std::string& bytes_;
};

// Where the keys of an undamaged pool lie.
struct Atlas {
  struct Slot {
    Offset word;
    Offset begin;
    std::uint64_t size;
    ChunkId chunk;
    bool is_run;
    unsigned words = 1;
  };

  explicit Atlas(std::string bytes) {
    const StringMedium medium(bytes);
    const Header header(medium);
    super = header.super;
    geometry = Geometry(super, header.size);
    SlotMap map(geometry);
    const TableScan tables(bytes.data(), std::vector<bool>(geometry.chunks()), map);
    for (const bool heads : {true, false}) {
      for (ChunkId id = 0; id < geometry.chunks(); ++id) {
        if (tables.db_of[id] > kSystemDb) continue;
        for_each_word(bytes.data(), map, id, [&](SlotRef slot, Offset at, CommitWord word) {
          if (word.is_head() != heads) return;
          const Record head(&bytes[raw(map.offset(heads ? slot : word.owner()))]);
          std::vector<Slot>& parts = slots[std::string(head.key())];
          const std::size_t index = heads ? 0 : word.sequence() + 1;
          parts.resize(std::max(parts.size(), index + 1));
          parts[index] = {at, map.offset(slot), map.capacity(slot), id,
                          map.class_of(id) == kRunClass};
          if (!head.parted()) return;
          parts[0].words = 1 + kChains;
          static_cast<void>(
              follow_chains(bytes.data(), map, tables.db_of, slot,
                            [&](ChainId /*chain*/, SlotRef part, PartState /*state*/) {
                              parts.push_back({map.word_offset(part), map.offset(part),
                                               map.capacity(part), geometry.chunk_of(part), false});
                              return true;
                            }));
        });
      }
    }
  }

  [[nodiscard]] const Slot& head(const std::string& key) const { return slots.at(key).front(); }

  // The keys that have a slot, a commit word or a chunk's table entry in this range.
  [[nodiscard]] Names keys_at(Offset begin, std::uint64_t size = 1) const {
    const auto overlaps = [&](Offset at, std::uint64_t length) {
      return raw(at) < raw(begin) + size && raw(begin) < raw(at) + length;
    };
    Names names;
    for (const auto& entry : slots) {
      for (const Slot& slot : entry.second) {
        if (overlaps(slot.begin, slot.size) || overlaps(slot.word, slot.words * sizeof(Word)) ||
            overlaps(geometry.format_word(slot.chunk), sizeof(Word))) {
          names.insert(entry.first);
        }
      }
    }
    return names;
  }

  Superblock super{};
  Geometry geometry;
  std::map<std::string, std::vector<Slot>> slots;  // a head, and then its extents or parts in order
};

inline void put_word(std::string& bytes, Offset at, Word word) {
  std::memcpy(&bytes[raw(at)], &word, sizeof word);
}

inline void put_state(std::string& bytes, State state, Word value) {
  for (const unsigned copy : {0U, 1U}) {
    put_word(bytes, state_offset(state, copy), state_word(state, value));
  }
}

}  // namespace dewar::storage::sample
