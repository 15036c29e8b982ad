#include "storage/space/table_scan.h"

#include <fmt/core.h>

#include "storage/pool/header.h"

namespace dewar::storage {
namespace {

// A run lies between two tables, on chunks that are readable and that claim nothing themselves.
bool run_fits(const char* base, const Geometry& geometry, const std::vector<bool>& quarantined,
              ChunkId first, ChunkId count) {
  if (count > geometry.chunks() - first ||
      geometry.table_of(first + count - 1) != geometry.table_of(first))
    return false;
  for (ChunkId id = first + 1; id < first + count; ++id) {
    const Offset at = geometry.format_word(id);
    if (quarantined[id] || ChunkFormat::decode(load_word(base + raw(at)), at)) return false;
  }
  return true;
}

// kNoClass if this release has no such class.
ClassId class_of(const ChunkFormat& format, const SlotMap& map) {
  if (format.size > map.largest_slot()) return kNoClass;
  const bool wide = format.kind == ChunkFormat::Kind::WideSlots;
  const ClassId id = wide ? map.wide_class_for(format.size) : map.class_for(format.size);
  return map.size_class(id).slot_bytes == format.size ? id : kNoClass;
}

// The longest run of ids that has none of `named`. It usually follows the highest one, but a
// damaged word that passes its check can name an id with none left above it.
KeyspaceIds longest_gap(std::vector<KeyspaceId> named) {
  constexpr KeyspaceIds kAll;
  std::erase_if(named, [&](KeyspaceId id) { return id >= kAll.end; });
  named.push_back(kAll.end);
  std::sort(named.begin(), named.end());
  KeyspaceIds longest{kAll.next, kAll.next};
  KeyspaceId next = kAll.next;
  for (const KeyspaceId id : named) {
    if (id > next && id - next > longest.end - longest.next) longest = {next, id};
    next = id + 1;
  }
  return longest;
}

}  // namespace

std::vector<std::string> damaged_state_words(std::span<const char> pool) {
  std::vector<std::string> damage;
  if (pool.size() < raw(kLanesOffset)) return damage;
  for (unsigned i = 0; i < static_cast<unsigned>(State::Quarantine) + kQuarantineRanges; ++i) {
    if (state_offset(State{i}, 0) == kOwnerOffset) continue;
    for (unsigned copy = 0; copy < kStatePages.size(); ++copy) {
      const Offset at = state_offset(State{i}, copy);
      const Word word = load_word(pool.data() + raw(at));
      if (word != 0 && !unseal_marked(word, i))
        damage.push_back(fmt::format("the state word at offset {} is bad", raw(at)));
    }
  }
  return damage;
}

TableScan::TableScan(const char* base, const std::vector<bool>& quarantined, SlotMap& map)
    : db_of(map.geometry().chunks(), kNoDb) {
  // Implied ids come last, so that a database whose word is lost cannot take back the id that a
  // swap gave to another.
  for (const bool implied : {false, true}) {
    for (Db db = 0; db <= kSystemDb; ++db) {
      const std::optional<Word> recorded = read_state(base, database_state(db));
      if (implied != (!recorded && is_later_database(db))) continue;
      const KeyspaceId id = implied ? implied_keyspace(db) : recorded.value_or(0);
      if (id == 0 || id >= ChunkFormat::kPartsKeyspace ||
          std::count(keyspaces.begin(), keyspaces.end(), id) != 0) {
        damage.push_back(fmt::format("the word that names database {}'s chunks is bad", db));
        continue;
      }
      keyspaces[db] = id;
    }
  }

  std::vector<KeyspaceId> named(keyspaces.begin(), keyspaces.end());
  const Geometry& geometry = map.geometry();
  for (ChunkId id = 0; id < geometry.chunks(); ++id) {
    if (id == geometry.table_of(id) || quarantined[id]) continue;
    const Offset at = geometry.format_word(id);
    const Word word = load_word(base + raw(at));
    const std::optional<ChunkFormat> format = ChunkFormat::decode(word, at);
    const bool run = format && format->kind == ChunkFormat::Kind::Run;
    const bool sound = format && (run ? run_fits(base, geometry, quarantined, id, format->size)
                                      : class_of(*format, map) != kNoClass);
    if (word != 0 && !sound)
      damage.push_back(fmt::format("the table entry of chunk {} is bad", id));

    const auto* owner = sound && format->keyspace != 0
                            ? std::find(keyspaces.begin(), keyspaces.end(), format->keyspace)
                            : keyspaces.end();
    const bool parts = sound && format->keyspace == ChunkFormat::kPartsKeyspace;
    if (owner != keyspaces.end() || (parts && format->kind == ChunkFormat::Kind::Slots)) {
      db_of[id] = parts ? kParts : static_cast<std::uint8_t>(owner - keyspaces.begin());
      run ? map.set_run(id, format->size) : map.set_class(id, class_of(*format, map));
    } else if (word != 0) {
      stale.push_back(at);
      if (sound && format->keyspace != named.back()) named.push_back(format->keyspace);
    }
    if (map.class_of(id) != kRunClass && load_word(base + raw(geometry.run_word(id))) != 0)
      stale.push_back(geometry.run_word(id));
  }
  unused_ids = longest_gap(std::move(named));
}

}  // namespace dewar::storage
