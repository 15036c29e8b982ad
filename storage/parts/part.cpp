#include "storage/parts/part.h"

#include <numeric>

#include "storage/base/hashing.h"

namespace dewar::storage {
namespace {

constexpr auto kIdentity = [] {
  std::array<std::uint8_t, kMostEntries> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

}  // namespace

std::uint32_t Part::built_bytes(std::span<const PartEntry> entries, bool tagged) {
  std::uint32_t bytes = overhead(entries.size(), tagged);
  for (const PartEntry& entry : entries) bytes += entry.bytes.size();
  return bytes;
}

void Part::lay_out(std::span<const PartEntry> entries, bool tagged, char* out) {
  const PartHeader header{0, static_cast<std::uint8_t>(entries.size()),
                          static_cast<std::uint8_t>(mask_bytes_for(entries.size())), tagged, 0};
  std::memcpy(out, &header, sizeof header);
  Part part;
  part.read_header(out, kMostPartBytes, {header.base_entries, 0, 0});
  std::memset(out + sizeof header, 0, part.ends_ - sizeof header);
  auto end = static_cast<std::uint16_t>(part.data_);
  for (std::size_t i = 0; i < entries.size();) {
    // Entries that come from another part mostly lie side by side, and are copied together.
    const char* const from = entries[i].bytes.data();
    const std::uint16_t begin = end;
    for (; i < entries.size() && entries[i].bytes.data() == from + (end - begin); ++i) {
      end += entries[i].bytes.size();
      std::memcpy(out + part.ends_ + 2 * i, &end, sizeof end);
      if (tagged) std::memcpy(out + part.tags_ + 4 * i, &entries[i].tag, sizeof entries[i].tag);
    }
    std::copy_n(from, end - begin, out + begin);
  }
}

void Part::seal(char* out) {
  Part part;
  part.read_header(out, kMostPartBytes, {});
  part.header_.checksum = part.base_checksum();
  std::memcpy(out, &part.header_, sizeof part.header_);
  const std::uint16_t check = part.mask_check();
  std::memcpy(out + part.mask_offset(0) + part.header_.mask_bytes, &check, sizeof check);
}

void Part::read_header(const char* bytes, std::uint32_t room, PartState state) {
  bytes_ = bytes;
  room_ = std::min(room, kMostPartBytes);
  header_ = load<PartHeader>(0);
  state_ = state;
  ends_ = mask_offset(2);
  tags_ = ends_ + 2 * header_.base_entries;
  data_ = tags_ + (tagged() ? 4 * header_.base_entries : 0);
  mask_ = {};
  ordered_ = sorted_ = false;
}

void Part::open(const char* bytes, std::uint32_t room, PartState state, const char* front) {
  read_header(bytes, room, state);
  if (written() == state.count) return;
  // A copy of varying size would be slower. Each load ends within the mask, and may begin before
  // it.
  for (unsigned word = 0; word * 8 < header_.mask_bytes; ++word) {
    const unsigned end = std::min<unsigned>(word * 8 + 8, header_.mask_bytes);
    std::uint64_t bits = 0;
    std::memcpy(&bits, front + mask_offset(state.mask) + end - 8, sizeof bits);
    mask_[word] = bits >> 8 * (word * 8 + 8 - end);
  }
}

std::uint32_t Part::base_checksum() const {
  const std::uint32_t end = header_.base_entries == 0 ? data_ : end_of(header_.base_entries - 1);
  const auto shape = load<std::uint32_t>(offsetof(PartHeader, base_entries));
  return static_cast<std::uint32_t>(mix(xxh3({bytes_ + ends_, end - ends_}) + shape));
}

std::uint16_t Part::mask_check() const {
  std::uint64_t check = header_.checksum;
  for (const std::uint64_t bits : mask_) check = mix(check + bits);
  return static_cast<std::uint16_t>(check);
}

std::uint32_t Part::cell_checksum(const TailCell& cell, unsigned ordinal,
                                  std::string_view entry) const {
  const std::uint64_t fields = std::uint64_t{cell.tag} << 32 | std::uint64_t{cell.end} << 16 |
                               std::uint64_t{cell.position} << 8 | ordinal;
  return static_cast<std::uint32_t>(mix(mix(xxh3(entry) + fields) + header_.checksum));
}

bool Part::is_sound(const char* bytes, std::uint32_t room, PartState state) {
  if (room < sizeof(PartHeader)) return false;
  Part part;
  part.read_header(bytes, room, state);
  const PartHeader& header = part.header_;
  const std::uint32_t cells = state.tail * sizeof(TailCell);
  if (header.base_entries > kMostBaseEntries || state.tail > kMostTailEntries ||
      header.mask_bytes > kMostEntries / 8 || part.written() > header.mask_bytes * 8U ||
      part.data_ + cells > part.room_) {
    return false;
  }
  std::uint32_t end = part.data_;
  for (unsigned ordinal = 0; ordinal < part.written(); ++ordinal) {
    if (part.end_of(ordinal) < end || part.end_of(ordinal) > part.room_ - cells) return false;
    end = part.end_of(ordinal);
    if (ordinal < header.base_entries) continue;
    const auto cell = part.load<TailCell>(part.cell_offset(ordinal));
    if (cell.position > ordinal ||
        cell.checksum != part.cell_checksum(cell, ordinal, part.entry(ordinal).bytes)) {
      return false;
    }
  }
  std::memcpy(part.mask_.data(), bytes + part.mask_offset(state.mask), header.mask_bytes);
  unsigned live = 0;
  for (unsigned ordinal = 0; ordinal < kMostEntries; ++ordinal) {
    if (ordinal >= part.written() && part.erased(ordinal)) return false;
    live += ordinal < part.written() && !part.erased(ordinal) ? 1 : 0;
  }
  return live == state.count && header.checksum == part.base_checksum() &&
         part.load<std::uint16_t>(part.mask_offset(state.mask) + header.mask_bytes) ==
             part.mask_check();
}

std::uint32_t Part::live_bytes() const {
  std::uint32_t bytes = data_end() - data_;
  for (unsigned word = 0; word < mask_.size(); ++word) {
    // Erased entries that are neighbours are measured together, as at the front of a queue.
    for (std::uint64_t bits = mask_[word]; bits != 0; bits &= bits + (bits & -bits)) {
      const unsigned first = word * 64 + std::countr_zero(bits);
      const unsigned last = first + std::countr_one(bits >> first % 64) - 1;
      bytes -= end_of(last) - (first == 0 ? data_ : end_of(first - 1));
    }
  }
  return bytes + overhead(size(), tagged());
}

// An erased entry is stored too, and then overwritten, since a branch here would be mispredicted.
void Part::append_to(std::vector<PartEntry>& entries) {
  const std::size_t first = entries.size();
  entries.resize(first + size() + 1);
  order_tail();
  PartEntry* next = entries.data() + first;
  for (const unsigned ordinal : std::span(order_).first(written())) {
    *next = entry(ordinal);
    next += erased(ordinal) ? 0 : 1;
  }
  entries.pop_back();
}

void Part::order_tail() {
  if (std::exchange(ordered_, true)) return;
  order_ = kIdentity;
  for (unsigned ordinal = header_.base_entries; ordinal < written(); ++ordinal) {
    const auto position = load<std::uint8_t>(cell_offset(ordinal) + offsetof(TailCell, position));
    if (position == ordinal) continue;
    // Entries that were added at one place, as LPUSH adds them, share one move.
    unsigned run = 1;
    while (ordinal + run < written() &&
           load<std::uint8_t>(cell_offset(ordinal + run) + offsetof(TailCell, position)) ==
               position)
      ++run;
    std::memmove(&order_[position + run], &order_[position], ordinal - position);
    ordinal += run - 1;
    for (unsigned i = 0; i < run; ++i)
      order_[position + i] = static_cast<std::uint8_t>(ordinal - i);
  }
}

// Lists and queues mostly use their ends, which need no table of the places in between.
unsigned Part::find_ordinal(unsigned index) {
  if (index != 0 && index + 1 != size()) {
    sort();
    return order_[live_[index]];
  }
  // The base's candidate is followed through the tail's insertions, until one displaces it.
  const bool first = index == 0;
  unsigned best = end_of_base(first);
  unsigned place = best;
  for (unsigned ordinal = header_.base_entries; ordinal < written(); ++ordinal) {
    const auto position = load<std::uint8_t>(cell_offset(ordinal) + offsetof(TailCell, position));
    if (!erased(ordinal) && (best == kNone || (position <= place) == first)) {
      best = ordinal;
      place = position;
    } else if (best != kNone && position <= place) {
      ++place;
    }
  }
  return best;
}

unsigned Part::end_of_base(bool first) const {
  unsigned found = kNone;
  for (unsigned from = 0; from < header_.base_entries && (found == kNone || !first); from += 64) {
    const unsigned count = header_.base_entries - from;
    const std::uint64_t live =
        ~mask_[from / 64] & (count < 64 ? low_bits(count) : ~std::uint64_t{0});
    if (live != 0) found = from + (first ? std::countr_zero(live) : 63 - std::countl_zero(live));
  }
  return found;
}

void Part::sort() {
  order_tail();
  live_ = kIdentity;
  for (unsigned place = 0, index = 0; written() != size() && index < size(); ++place) {
    live_[index] = static_cast<std::uint8_t>(place);
    index += erased(order_[place]) ? 0 : 1;
  }
  sorted_ = true;
}

unsigned Part::index_of(unsigned ordinal) {
  if (!sorted_) sort();
  const auto place = std::find(order_.begin(), order_.end(), ordinal) - order_.begin();
  return static_cast<unsigned>(std::lower_bound(live_.begin(), live_.begin() + size(), place) -
                               live_.begin());
}

unsigned Part::find(std::uint32_t tag, unsigned from) const {
  // The base's tags are compared eight at a time, in vector registers.
  using Four = std::uint32_t __attribute__((vector_size(16)));
  constexpr unsigned kStride = 8;
  for (; from + kStride <= header_.base_entries; from += kStride) {
    const std::uint32_t at = tags_ + 4 * from;
    const auto matches = std::bit_cast<std::array<std::uint64_t, 2>>(
        (load<Four>(at) == tag) | (load<Four>(at + sizeof(Four)) == tag));
    if ((matches[0] | matches[1]) == 0) continue;
    for (unsigned ordinal = from; ordinal < from + kStride; ++ordinal) {
      if (load<std::uint32_t>(tags_ + 4 * ordinal) == tag && !erased(ordinal)) return ordinal;
    }
  }
  for (; from < written(); ++from) {
    if (tag_of(from) == tag && !erased(from)) return from;
  }
  return kNone;
}

std::uint32_t Part::least_tag() const {
  std::uint32_t least = UINT32_MAX;
  for (unsigned ordinal = 0; ordinal < written(); ++ordinal) {
    if (!erased(ordinal)) least = std::min(least, tag_of(ordinal));
  }
  return least;
}

std::uint32_t Part::common_tag_bits() const {
  std::uint32_t bits = UINT32_MAX;
  for (unsigned ordinal = 0; ordinal < written(); ++ordinal) {
    if (!erased(ordinal)) bits &= tag_of(ordinal);
  }
  return bits;
}

bool Part::can_insert(std::size_t entry_bytes) const {
  return state_.tail < kMostTailEntries && written() < header_.mask_bytes * 8U &&
         data_end() + entry_bytes + (state_.tail + 1) * sizeof(TailCell) <= room_;
}

void Part::insert(unsigned index, PartEntry added, Writer write) {
  if (index != size() && index != 0 && !sorted_) sort();
  const unsigned ordinal = written();
  const std::uint32_t begin = data_end();
  TailCell cell{0, added.tag, static_cast<std::uint16_t>(begin + added.bytes.size()),
                static_cast<std::uint8_t>(index == size() ? ordinal
                                          : index == 0    ? 0
                                                          : live_[index]),
                0};
  cell.checksum = cell_checksum(cell, ordinal, added.bytes);
  write(begin, added.bytes);
  write(cell_offset(ordinal), bytes_of(cell));
  ++state_.tail;
  ++state_.count;
  ordered_ = sorted_ = false;
}

void Part::erase(unsigned ordinal) {
  mask_[ordinal / 64] |= std::uint64_t{1} << ordinal % 64;
  --state_.count;
  sorted_ = false;
}

void Part::erase_indexes(unsigned first, unsigned count) {
  if (count == 1) return erase(ordinal_at(first));
  if (!sorted_) sort();
  for (unsigned index = first; index < first + count; ++index) erase(order_[live_[index]]);
}

void Part::write_mask(std::uint8_t copy, Writer write) {
  std::array<char, sizeof(Mask) + kMaskCheckBytes> bytes;
  std::memcpy(bytes.data(), mask_.data(), sizeof mask_);
  const std::uint16_t check = mask_check();
  std::memcpy(&bytes[header_.mask_bytes], &check, sizeof check);
  write(mask_offset(copy), {bytes.data(), header_.mask_bytes + kMaskCheckBytes});
  state_.mask = copy;
}

}  // namespace dewar::storage
