// The hash table of large collections: extendible hashing over small open-addressed segments.
//
// A hash's top bits choose the segment and its low bits the slot. So each segment holds one range
// of hashes, which gives scans their cursor, and growing or shrinking moves one or two segments
// and never the whole table. Slots keep the hash, so that neither reads an entry.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "storage/base/dram.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

// One allocation: these lengths, then the key's bytes, then the value's.
class TableEntry {
 public:
  static TableEntry* make(Pair pair);

  [[nodiscard]] std::string_view key() const { return {bytes(), key_size_}; }
  [[nodiscard]] std::string_view value() const { return {bytes() + key_size_, value_size_}; }
  // With a value of the same size.
  void overwrite(std::string_view value);

 private:
  [[nodiscard]] const char* bytes() const { return reinterpret_cast<const char*>(this + 1); }

  std::uint32_t key_size_ = 0;
  std::uint32_t value_size_ = 0;
};

// Every `hash` is member_hash() of the key. An entry stays where it is until erased or replaced.
class Table : public dram::Allocated {
 public:
  Table();
  ~Table();
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] TableEntry* find(std::string_view key, std::uint32_t hash) const;
  // Each entry is equally likely. The table must not be empty.
  [[nodiscard]] const TableEntry& random() const;
  void for_each(PairVisitor visit) const;
  // Visits about `count` entries from `cursor` and returns the next cursor, or 0 at the end.
  // A cursor is a position in hash order, so it holds for any table in this process. One from
  // another process, whose order was different, starts the scan again.
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const;

  // The key must be absent.
  TableEntry* insert(Pair pair, std::uint32_t hash);
  void replace(TableEntry* entry, std::uint32_t hash, std::string_view value);
  void erase(TableEntry* entry, std::uint32_t hash);

 private:
  struct [[gnu::packed, gnu::aligned(4)]] Slot {
    TableEntry* entry = nullptr;
    std::uint32_t hash = 0;
  };

  // Holds the hashes whose top `depth` bits are those of `first`. Linear probing, no tombstones.
  struct Segment {
    dram::Vector<Slot> slots;  // a power of two of them
    std::uint32_t size = 0;
    std::uint32_t first = 0;
    unsigned depth = 0;

    [[nodiscard]] std::uint64_t span() const { return std::uint64_t{1} << (32 - depth); }
    [[nodiscard]] std::size_t position(const TableEntry* entry, std::uint32_t hash) const;
    void add(Slot slot);
    void remove(std::size_t hole);
    void resize(std::size_t capacity);
  };

  [[nodiscard]] std::uint32_t segment_of(std::uint64_t hash) const {
    return directory_[hash >> (32 - depth_)];
  }
  void publish(std::uint32_t index);
  void split(std::uint32_t index);
  bool merge(std::uint32_t index);

  dram::Vector<Segment> segments_;
  dram::Vector<std::uint32_t> directory_;  // from a hash's top `depth_` bits to its segment
  unsigned depth_ = 0;
  std::size_t size_ = 0;
};

}  // namespace dewar::storage
