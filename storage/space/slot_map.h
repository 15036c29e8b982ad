// Size classes, and the class of each chunk: all that it takes to find a slot and its word.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "storage/base/relaxed.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

using ClassId = std::uint8_t;
inline constexpr ClassId kRunClass = 254;
inline constexpr ClassId kNoClass = 255;

struct SizeClass {
  std::uint32_t slot_bytes;
  std::uint32_t slots;
  std::uint32_t first_slot;      // the word area's length
  std::uint32_t word_shift = 3;  // log2 of the bytes from one slot's commit word to the next

  [[nodiscard]] bool wide() const { return word_shift == kWideWordShift; }
};

// Where a slot and its commit word lie.
struct SlotLocation {
  Offset offset;
  Offset word;
  std::uint64_t capacity;
};

class SlotMap {
 public:
  // `most_chunks` is what it may grow to. The arrays never move, and calloc() leaves their far ends
  // untouched until then.
  explicit SlotMap(const Geometry& geometry, ChunkId most_chunks = 0)
      : class_of_(zeroed<Relaxed<ClassId>>(std::max(most_chunks, geometry.chunks()))),
        run_chunks_(zeroed<ChunkId>(std::max(most_chunks, geometry.chunks()))) {
    grow(geometry);
    make_classes();
    make_wide_classes();
  }
  void grow(const Geometry& geometry) noexcept {
    for (ChunkId id = geometry_.chunks(); id < geometry.chunks(); ++id) class_of_[id] = kNoClass;
    geometry_ = geometry;
  }

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  // The ordinary classes are numbered first, and then the wide ones.
  [[nodiscard]] std::size_t class_count() const { return narrow_classes_; }
  [[nodiscard]] std::size_t class_count_with_wide() const { return classes_.size(); }
  [[nodiscard]] const SizeClass& size_class(ClassId id) const { return classes_[id]; }
  [[nodiscard]] std::uint32_t largest_slot() const {
    return classes_[narrow_classes_ - 1].slot_bytes;
  }
  // The smallest class that holds `bytes`, which must not exceed largest_slot().
  [[nodiscard]] ClassId class_for(std::uint64_t bytes) const { return by_size_[(bytes + 7) / 8]; }
  [[nodiscard]] ClassId wide_class_for(std::uint64_t bytes) const {
    std::size_t id = narrow_classes_;
    while (classes_[id].slot_bytes < bytes) ++id;
    return static_cast<ClassId>(id);
  }
  // The largest class whose neighbours are still close. Larger values are cut into such pieces.
  [[nodiscard]] std::uint32_t piece_bytes() const { return piece_bytes_; }

  // A chunk's class changes only while none of its slots is in use.
  [[nodiscard]] ClassId class_of(ChunkId id) const { return class_of_[id]; }
  [[nodiscard]] ClassId class_of(SlotRef slot) const { return class_of_[geometry_.chunk_of(slot)]; }
  [[nodiscard]] ChunkId run_chunks(ChunkId id) const { return run_chunks_[id]; }
  void set_class(ChunkId id, ClassId size_class) { class_of_[id] = size_class; }
  void set_run(ChunkId id, ChunkId chunks) {
    run_chunks_[id] = chunks;
    class_of_[id] = kRunClass;
  }

  // Whether a reference read from the pool leads to a slot.
  [[nodiscard]] bool is_slot(SlotRef slot) const {
    return geometry_.chunk_of(slot) < geometry_.chunks() && class_of(slot) < kRunClass &&
           geometry_.index_of(slot) < classes_[class_of(slot)].slots;
  }

  [[nodiscard, gnu::always_inline]] SlotLocation locate(SlotRef slot) const {
    const ChunkId id = geometry_.chunk_of(slot);
    const Offset chunk = geometry_.chunk(id);
    const ClassId size_class = class_of_[id];
    if (size_class == kRunClass) [[unlikely]] {
      return {chunk, geometry_.run_word(id),
              std::uint64_t{run_chunks_[id]} * geometry_.chunk_bytes()};
    }
    const SizeClass& shape = classes_[size_class];
    const std::uint32_t index = geometry_.index_of(slot);
    return {chunk + (shape.first_slot + index * shape.slot_bytes),
            chunk + (index << shape.word_shift), shape.slot_bytes};
  }
  [[nodiscard]] Offset offset(SlotRef slot) const { return locate(slot).offset; }
  [[nodiscard]] Offset word_offset(SlotRef slot) const { return locate(slot).word; }
  [[nodiscard]] std::uint64_t capacity(SlotRef slot) const { return locate(slot).capacity; }

 private:
  template <class T>
  using Array = std::unique_ptr<T[], void (*)(void*)>;
  template <class T>
  static Array<T> zeroed(std::size_t count) {
    Array<T> array(static_cast<T*>(std::calloc(count + 1, sizeof(T))), std::free);
    if (!array) throw std::bad_alloc();
    return array;
  }

  // A sixteenth apart, each widened until one more word would cost the chunk a slot. The sizes are
  // part of the pool format.
  void make_classes() {
    const std::uint32_t chunk = geometry_.chunk_bytes();
    const std::uint32_t pieces_per_chunk = chunk >= (1U << 16) ? 16 : 4;
    for (std::uint32_t bytes = kMinSlotBytes; bytes <= chunk - kWordAreaAlignment;) {
      const std::uint32_t unit = bytes >= kLineAlignedSlotBytes ? kSlotLineBytes : 8;
      bytes = static_cast<std::uint32_t>(round_up(bytes, unit));
      const std::uint32_t slots = slots_in_chunk(chunk, bytes);
      const auto words =
          static_cast<std::uint32_t>(round_up(slots * sizeof(Word), kWordAreaAlignment));
      bytes = (chunk - words) / slots / unit * unit;
      by_size_.resize(bytes / 8 + 1, static_cast<ClassId>(classes_.size()));
      classes_.push_back({bytes, slots, words});
      if (slots >= pieces_per_chunk) piece_bytes_ = bytes;
      // Pages and other powers of two, with their header and a short key, get a class that fits.
      const std::uint32_t power = std::bit_floor(bytes);
      const std::uint32_t fitted =
          bytes < kLineAlignedSlotBytes
              ? kLineAlignedSlotBytes
              : (power + kSlotLineBytes > bytes ? power : 2 * power) + kSlotLineBytes;
      bytes = std::min(fitted, bytes + (slots > 32 ? std::max(unit, bytes / 16 / unit * unit) : 8));
    }
  }

  // These hold only a key, so a few sizes are enough. They too are part of the pool format.
  void make_wide_classes() {
    narrow_classes_ = classes_.size();
    const std::uint32_t chunk = geometry_.chunk_bytes();
    const auto add = [&](std::uint32_t bytes) {
      const std::uint32_t slots = chunk / (bytes + (1U << kWideWordShift));
      classes_.push_back({bytes, slots, slots << kWideWordShift, kWideWordShift});
    };
    for (std::uint32_t bytes = 128; bytes < chunk / 2; bytes *= 8) add(bytes);
    add(chunk - (1U << kWideWordShift));
  }

  Geometry geometry_;
  std::vector<SizeClass> classes_;
  std::size_t narrow_classes_ = 0;
  std::vector<ClassId> by_size_;
  std::uint32_t piece_bytes_ = 0;
  Array<Relaxed<ClassId>> class_of_;
  Array<ChunkId> run_chunks_;
};

}  // namespace dewar::storage
