// Rebuilds DRAM from the commit words. It reads a record only to tell apart two keys with one hash.
//
// It may be killed anywhere. A redo can be repeated, and every repair zeroes a word that the next
// attempt would judge the same way, so the repairs need no order among themselves.
#include <fmt/core.h>
#include <sys/mman.h>

#include <numeric>

#include "storage/engine/engine.h"
#include "storage/parts/chain_reader.h"

namespace dewar::storage {
namespace {

constexpr ChunkId kChunksPerTurn = 16;
constexpr std::size_t kFewEntries = 512;

// A temporary array of entries. It is mapped directly, because malloc might not return the memory
// to the system afterwards.
class Scratch {
 public:
  explicit Scratch(std::size_t entries)
      : bytes_(std::max<std::size_t>(entries * sizeof(Entry), 1)) {
    address_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address_ == MAP_FAILED) throw std::bad_alloc();
    madvise(address_, bytes_, MADV_HUGEPAGE);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { munmap(address_, bytes_); }
  [[nodiscard]] Entry* entries() const { return static_cast<Entry*>(address_); }

 private:
  std::size_t bytes_;
  void* address_;
};

void sort_by_tag(std::span<Entry> entries, std::vector<Entry>& spare) {
  if (entries.size() < kFewEntries) {
    std::sort(entries.begin(), entries.end(), [](Entry a, Entry b) { return a.tag() < b.tag(); });
    return;
  }
  constexpr unsigned kDigitBits = (kTagBits + 1) / 2;
  spare.resize(entries.size());
  std::span<Entry> from = entries;
  std::span<Entry> to = spare;
  for (const unsigned shift : {0U, kDigitBits}) {
    std::array<std::uint32_t, 1U << kDigitBits> next{};
    for (const Entry entry : from) ++next[entry.tag() >> shift & low_bits(kDigitBits)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
    for (const Entry entry : from) to[next[entry.tag() >> shift & low_bits(kDigitBits)]++] = entry;
    std::swap(from, to);
  }
}

class Recovery {
 public:
  Recovery(Engine& engine, unsigned threads)
      : engine_(engine),
        map_(engine.map()),
        geometry_(engine.geometry()),
        out_(engine.pool().persister()),
        shares_(std::min<std::size_t>(threads, geometry_.chunks() / kChunksPerTurn + 1)),
        free_bits_(geometry_.chunks()) {}

  std::uint64_t run() {
    if (engine_.pool().inherits_unflushed()) inherit_lanes_and_tables();
    redo_lanes();
    TableScan tables(engine_.base(), engine_.pool().quarantined(), map_);
    for (const std::string& finding : tables.damage) engine_.report_damage(finding);
    db_of_ = std::move(tables.db_of);
    open_keyspaces(tables);

    in_parallel([this](Share& share) { count_words(share); });
    const std::vector<std::uint64_t> starts = lay_out_entries();
    {
      const Scratch scratch(starts.back());
      in_parallel([&](Share& share) { scatter_entries(share, scratch.entries()); });
      in_parallel([&](Share& share) { build_indexes(share, starts, scratch.entries()); });
    }

    for (const Offset at : tables.stale) out_.store(at, 0);
    for (const Share& share : shares_)
      std::for_each(share.losers.begin(), share.losers.end(), [this](SlotRef slot) { drop(slot); });
    for (Share& share : shares_)
      std::erase_if(share.wide_heads, [this](SlotRef head) { return !attach_directory(head); });
    attach_extents();
    restore_chunks();
    for (const Share& share : shares_) {
      for (const SlotRef head : share.wide_heads) link_parts(*shard_of(head).directory_of(head));
    }
    out_.barrier(Barrier::Repair);
    return count_keys();
  }

 private:
  // One thread's share.
  struct Share {
    std::vector<std::uint64_t> heads;  // by database and shard: a count, then where the next goes
    std::vector<std::uint32_t> expiring;
    std::vector<FoundExtent> extents;
    std::vector<SlotRef> wide_heads;
    std::vector<SlotRef> losers;
  };

  template <class Work>
  void in_parallel(Work work) {
    std::vector<std::jthread> helpers;
    for (std::size_t i = 1; i < shares_.size(); ++i)
      helpers.emplace_back([&, i] { work(shares_[i]); });
    work(shares_[0]);
  }

  template <class Visit>
  void for_each_chunk(const Share& share, Visit visit) const {
    const std::size_t stride = shares_.size() * kChunksPerTurn;
    for (std::size_t turn = (&share - shares_.data()) * kChunksPerTurn; turn < geometry_.chunks();
         turn += stride) {
      for (auto id = static_cast<ChunkId>(turn);
           id < std::min<std::size_t>(turn + kChunksPerTurn, geometry_.chunks()); ++id) {
        if (db_of_[id] != TableScan::kNoDb) visit(id, Db{db_of_[id]});
      }
    }
  }

  // What a killed process stored is visible, but may not be durable. Nothing may be built on it,
  // not even a redo, until it is.
  void inherit_lanes_and_tables() {
    for (std::uint32_t lane = 0; lane < geometry_.lanes(); ++lane)
      out_.include(geometry_.lane(lane), sizeof(Word));
    for (ChunkId table = 0; table < geometry_.chunks(); table += geometry_.chunks_per_table()) {
      const ChunkId entries = std::min(geometry_.chunks_per_table(), geometry_.chunks() - table);
      if (!engine_.pool().quarantined()[table])
        out_.include(geometry_.chunk(table), entries * sizeof(ChunkEntry));
    }
    out_.barrier(Barrier::Inherit);
  }

  void redo_lanes() {
    for (std::uint32_t lane = 0; lane < geometry_.lanes(); ++lane) {
      if (engine_.pool().word(geometry_.lane(lane)) == 0) continue;
      if (const auto changes =
              read_lane(engine_.base(), geometry_, engine_.pool().quarantined(), lane)) {
        for (const WordChange& change : *changes) out_.store(change.at, change.word);
      } else {
        engine_.report_damage(fmt::format("lane {} is bad, and is not redone", lane));
      }
      out_.barrier(Barrier::LaneApply);
      out_.store(geometry_.lane(lane), 0);  // durable with the repairs
    }
  }

  void open_keyspaces(const TableScan& tables) {
    engine_.databases().set_unused_ids(tables.unused_ids);
    std::array<bool, TableScan::kNoDb + 1> has_chunks{};
    for (const std::uint8_t db : db_of_) has_chunks[db] = true;
    for (Db db = 0; db <= kSystemDb; ++db) {
      const bool expected = db < engine_.served_databases() || db == kSystemDb || has_chunks[db];
      engine_.databases().replace(
          db, engine_.databases().make_keyspace(tables.keyspaces[db], Databases::Expect{expected}));
      const Keyspace& keyspace = engine_.databases().keyspace(db);
      if (tables.keyspaces[db] == 0) write_state(out_, database_state(db), keyspace.heap.keyspace);
      first_shard_[db + 1] = first_shard_[db] + (has_chunks[db] ? keyspace.shards().size() : 0);
    }
  }

  [[nodiscard]] bool is_free(SlotRef slot) const {
    const std::uint32_t index = geometry_.index_of(slot);
    return (free_bits_[geometry_.chunk_of(slot)][index / 64] >> index % 64 & 1) != 0;
  }
  void flip(SlotRef slot) {
    const std::uint32_t index = geometry_.index_of(slot);
    free_bits_[geometry_.chunk_of(slot)][index / 64] ^= std::uint64_t{1} << index % 64;
  }
  void drop(SlotRef slot) {
    if (word_of(slot).intact(map_.word_offset(slot)) && word_of(slot).has_field_deadlines())
      place_of(slot).keyspace.heap.hashes_with_deadlines -= 1;
    out_.store(map_.word_offset(slot), 0);
    flip(slot);
  }
  [[nodiscard]] CommitWord word_of(SlotRef slot) const {
    return CommitWord(engine_.pool().word(map_.word_offset(slot)));
  }

  void count_words(Share& share) {
    share.heads.resize(first_shard_.back());
    share.expiring.resize(share.heads.size());
    for_each_chunk(share, [this](ChunkId id, Db /*db*/) {
      if (const ClassId size_class = map_.class_of(id); size_class < kRunClass)
        engine_.pool().medium().read_ahead(geometry_.chunk(id),
                                           map_.size_class(size_class).first_slot);
    });
    Persister out = engine_.pool().persister();
    for_each_chunk(share, [&](ChunkId id, Db db) {
      const bool run = map_.class_of(id) == kRunClass;
      const std::uint32_t slots = run ? 1 : map_.size_class(map_.class_of(id)).slots;
      free_bits_[id] = all_free(slots);
      if (engine_.pool().inherits_unflushed() && !run)
        out.include(geometry_.chunk(id), map_.size_class(map_.class_of(id)).first_slot);
      if (db == TableScan::kParts) return;  // a part is live only if a chain leads to it
      const bool wide = !run && map_.size_class(map_.class_of(id)).wide();
      const Keyspace& keyspace = engine_.databases().keyspace(db);
      std::uint32_t expiring = 0;
      std::uint32_t with_field_deadlines = 0;
      for_each_word(engine_.base(), map_, id, [&](SlotRef slot, Offset at, CommitWord word) {
        flip(slot);
        if (!word.intact(at) || (run && word.is_head()) || (wide && !word.is_head())) {
          engine_.report_damage(fmt::format("the commit word at offset {} is bad", raw(at)));
          share.losers.push_back(slot);
        } else if (word.is_extent()) {
          share.extents.push_back({word.owner(), word.sequence(), slot});
        } else {
          const std::size_t shard = first_shard_[db] + keyspace.shard_number(word.hash());
          ++share.heads[shard];
          if (wide) share.wide_heads.push_back(slot);
          share.expiring[shard] += word.expires() ? 1 : 0;
          expiring += word.expires() ? 1 : 0;
          with_field_deadlines += word.has_field_deadlines() ? 1 : 0;
        }
      });
      if (expiring != 0) engine_.deadlines().note(id, Deadlines::kUnknown);
      if (with_field_deadlines == 0) return;
      engine_.field_deadlines().note(id, Deadlines::kUnknown);
      keyspace.heap.hashes_with_deadlines += with_field_deadlines;
    });
    out.barrier(Barrier::Inherit);
  }

  // Where each shard's entries start in one array, with each thread's share of them in turn.
  std::vector<std::uint64_t> lay_out_entries() {
    std::vector<std::uint64_t> starts;
    std::uint64_t next = 0;
    for (std::size_t shard = 0; shard < first_shard_.back(); ++shard) {
      starts.push_back(next);
      for (Share& share : shares_) next += std::exchange(share.heads[shard], next);
    }
    starts.push_back(next);
    return starts;
  }

  void scatter_entries(Share& share, Entry* entries) const {
    for_each_chunk(share, [&](ChunkId id, Db db) {
      if (map_.class_of(id) == kRunClass || db == TableScan::kParts) return;
      const Keyspace& keyspace = engine_.databases().keyspace(db);
      for_each_word(engine_.base(), map_, id, [&](SlotRef slot, Offset at, CommitWord word) {
        if (!word.is_head() || !word.intact(at)) return;
        entries[share.heads[first_shard_[db] + keyspace.shard_number(word.hash())]++] =
            Entry(keyspace.tag(word.hash()), slot, Entry::kUnverified);
      });
    });
  }

  void build_indexes(Share& share, const std::vector<std::uint64_t>& starts, Entry* entries) {
    std::vector<Entry> spare;
    for (std::size_t number = &share - shares_.data(); number + 1 < starts.size();
         number += shares_.size()) {
      const std::span<Entry> found(entries + starts[number], entries + starts[number + 1]);
      if (found.empty()) continue;
      const auto db = static_cast<Db>(std::ranges::upper_bound(first_shard_, number) -
                                      first_shard_.begin() - 1);
      Keyspace& keyspace = engine_.databases().keyspace(db);
      Shard& shard = keyspace.shards()[number - first_shard_[db]];
      keyspace.used = true;
      for (const Share& counted : shares_) shard.expiring += counted.expiring[number];
      sort_by_tag(found, spare);
      const std::size_t losers = drop_duplicates(found, shard, share);
      // Tables that differ in load do not all have to grow at once.
      const double load = Index::kMaxLoad - 0.02 - 0.1 * static_cast<double>(number % 16) / 16;
      shard.index.assign(found, static_cast<std::uint32_t>(found.size() - losers), load,
                         engine_.databases().arena());
    }
  }

  // A key has two commit words only if a crash interrupted a write that was not yet acknowledged.
  // Either value is therefore correct, and the one in the lower slot is kept.
  std::size_t drop_duplicates(std::span<Entry> sorted, Shard& shard, Share& share) const {
    std::size_t losers = 0;
    for (std::size_t first = 0, end = 1; first < sorted.size(); first = end++) {
      while (end < sorted.size() && sorted[end].tag() == sorted[first].tag()) ++end;
      if (end - first == 1) continue;
      const std::span<Entry> same = sorted.subspan(first, end - first);
      std::sort(same.begin(), same.end(), [](Entry a, Entry b) { return a.target() < b.target(); });
      for (auto later = same.begin() + 1; later != same.end(); ++later) {
        const SlotRef slot{later->target()};
        if (std::none_of(same.begin(), later, [&](Entry e) {
              return !e.empty() && same_key(SlotRef{e.target()}, slot);
            }))
          continue;
        share.losers.push_back(slot);
        shard.expiring -= word_of(slot).expires() ? 1 : 0;
        *later = Entry();
        ++losers;
      }
    }
    return losers;
  }

  [[nodiscard]] bool same_key(SlotRef a, SlotRef b) const {
    if (word_of(a).hash() != word_of(b).hash()) return false;
    const std::optional<std::string_view> key = unverified_key(engine_.base(), map_, a);
    return key && key == unverified_key(engine_.base(), map_, b);
  }

  void attach_extents() {
    std::vector<FoundExtent>& all = shares_[0].extents;
    for (std::size_t i = 1; i < shares_.size(); ++i)
      all.insert(all.end(), shares_[i].extents.begin(), shares_[i].extents.end());
    const auto db_of = [this](SlotRef slot) { return db_of_[geometry_.chunk_of(slot)]; };
    link_extents(
        all,
        [&](const FoundExtent& extent) {
          return map_.is_slot(extent.owner) && db_of(extent.owner) == db_of(extent.slot) &&
                 !is_free(extent.owner) && word_of(extent.owner).is_head();
        },
        [&](const FoundExtent& extent) {
          append_extent(shard_of(extent.owner).add_extents(extent.owner), extent.slot, map_);
        },
        [this](const FoundExtent& extent) { drop(extent.slot); });
  }

  [[nodiscard]] Place place_of(SlotRef head) const {
    return engine_.databases().place(db_of_[geometry_.chunk_of(head)], word_of(head).hash());
  }
  [[nodiscard]] Shard& shard_of(SlotRef head) const { return place_of(head).shard; }

  // False if the head has gone: it was the older of two, or one of its chains is broken.
  bool attach_directory(SlotRef head) {
    if (is_free(head)) return false;
    const Place at = place_of(head);
    auto directory = std::make_shared<Directory>();
    directory->owner = {word_of(head).hash(), at.keyspace.heap.number, head};
    const bool whole = follow_chains(
        engine_.base(), map_, db_of_, head, [&](ChainId chain, SlotRef part, PartState state) {
          if (!is_free(part)) return false;
          flip(part);
          directory->chain(chain).push_back({.slot = part, .state = state});
          directory->bytes += map_.capacity(part);
          return true;
        });
    if (whole) {
      at.shard.add_directory(head, std::move(directory));
      return true;
    }
    engine_.report_damage(
        fmt::format("a chain of the record at offset {} is broken, and its key is dropped",
                    raw(map_.offset(head))));
    directory->for_each_part([this](PartPosition part) { flip(part->slot); });
    Entry* entry = at.shard.index.seek(at.tag);
    while (entry->target() != raw(head)) ++entry;
    at.shard.index.erase(entry);
    at.shard.expiring -= word_of(head).expires() ? 1 : 0;
    drop(head);
    return false;
  }

  void link_parts(Directory& directory) const {
    std::int64_t parts = 0;
    directory.for_each_part([&](PartPosition part) {
      engine_.parts().link(part->slot, part.block);
      ++parts;
    });
    engine_.parts().count_parts(parts);
  }

  void restore_chunks() {
    for (ChunkId id = 0; id < geometry_.chunks(); ++id) {
      if (db_of_[id] == TableScan::kNoDb) continue;
      const bool run = map_.class_of(id) == kRunClass;
      Heap& heap = db_of_[id] == TableScan::kParts ? engine_.parts().heap()
                                                   : engine_.databases().keyspace(db_of_[id]).heap;
      if (free_bits_[id] == all_free(run ? 1 : map_.size_class(map_.class_of(id)).slots)) {
        out_.store(geometry_.format_word(id), 0);
        map_.set_class(id, kNoClass);
      } else if (run) {
        engine_.allocator().restore_run(id, heap);
      } else {
        engine_.allocator().restore_slots(id, heap, std::move(free_bits_[id]));
      }
    }
    engine_.allocator().finish_restoring();
  }

  std::uint64_t count_keys() {
    std::uint64_t keys = 0;
    for (Db db = 0; db <= kSystemDb; ++db) {
      Keyspace& keyspace = engine_.databases().keyspace(db);
      keyspace.count_committed(0, static_cast<std::int64_t>(keyspace.size()));
    }
    for (Db db = 0; db < kDatabases; ++db) keys += engine_.databases().keyspace(db).size();
    engine_.databases().count_keys(
        static_cast<std::int64_t>(keys + engine_.databases().keyspace(kSystemDb).size()));
    return keys;
  }

  Engine& engine_;
  SlotMap& map_;
  const Geometry geometry_;
  Persister out_;
  std::vector<Share> shares_;
  std::vector<std::vector<std::uint64_t>> free_bits_;  // by chunk
  std::vector<std::uint8_t> db_of_;
  // The shards of the databases that have chunks are numbered in one sequence.
  std::array<std::size_t, kSystemDb + 2> first_shard_{};
};

}  // namespace

std::uint64_t recover(Engine& engine, unsigned threads) { return Recovery(engine, threads).run(); }

}  // namespace dewar::storage
