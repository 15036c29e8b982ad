#include "server/commands/strings/hyperloglog.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace dewar::server::hll {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kSketchMagic = "HYLL";
constexpr std::size_t kFormOffset = 4;
constexpr std::size_t kCacheOffset = 8;
constexpr char kDenseForm = 0;
constexpr char kSparseForm = 1;

constexpr unsigned kRankBits = 64 - kIndexBits;
constexpr unsigned kRegisterMask = (1U << kRegisterBits) - 1;

constexpr unsigned kLongZeroRun = 0x40;
constexpr unsigned kValueRun = 0x80;
constexpr std::size_t kMaxShortZeroRun = 64;
constexpr std::size_t kMaxValueRun = 4;
constexpr unsigned kMaxSparseValue = 32;

// Austin Appleby's MurmurHash64A, with the seed that the format fixes.
std::uint64_t murmur64a(std::string_view text) {
  constexpr std::uint64_t kSeed = 0xadc83b19;
  constexpr std::uint64_t kMultiplier = 0xc6a4a7935bd1e995;
  const auto fold = [](std::uint64_t x) { return x ^ x >> 47; };

  std::uint64_t hash = kSeed ^ text.size() * kMultiplier;
  while (!text.empty()) {
    const std::size_t size = std::min<std::size_t>(text.size(), 8);
    std::uint64_t word = 0;
    std::memcpy(&word, text.data(), size);
    if (size == 8) word = fold(word * kMultiplier) * kMultiplier;
    hash = (hash ^ word) * kMultiplier;
    text.remove_prefix(size);
  }
  return fold(fold(hash) * kMultiplier);
}

// The two series of Otmar Ertl's improved estimator ("New cardinality estimation algorithms for
// HyperLogLog sketches", 2017), which correct for empty and for saturated registers.
double ertl_sigma(double x) {
  if (x == 1) return std::numeric_limits<double>::infinity();
  double sum = x;
  double weight = 1;
  while (true) {
    x *= x;
    const double next = sum + x * weight;
    if (next == sum) return sum;
    sum = next;
    weight *= 2;
  }
}

double ertl_tau(double x) {
  if (x == 0 || x == 1) return 0;
  double sum = 1 - x;
  double weight = 1;
  while (true) {
    x = std::sqrt(x);
    weight /= 2;
    const double next = sum - (1 - x) * (1 - x) * weight;
    if (next == sum) return sum / 3;
    sum = next;
  }
}

}  // namespace

Observation observe(std::string_view element) {
  const std::uint64_t hash = murmur64a(element);
  const int zeros = std::countr_zero(hash >> kIndexBits | std::uint64_t{1} << kRankBits);
  return {hash % kRegisters, static_cast<std::uint8_t>(zeros + 1)};
}

std::optional<Header> Header::parse(std::span<const char, kHeaderBytes> bytes, std::size_t size) {
  if (size < kHeaderBytes || std::string_view(bytes.data(), kSketchMagic.size()) != kSketchMagic) {
    return std::nullopt;
  }
  Header header;
  header.dense = bytes[kFormOffset] == kDenseForm;
  if (header.dense ? size != kDenseBytes : bytes[kFormOffset] != kSparseForm) return std::nullopt;
  std::memcpy(&header.cache, &bytes[kCacheOffset], sizeof header.cache);
  return header;
}

DenseCell::DenseCell(std::size_t index)
    : offset(kHeaderBytes + index * kRegisterBits / 8),
      shift(index * kRegisterBits % 8),
      size(shift + kRegisterBits > 8 ? 2 : 1) {}

bool DenseCell::raise(std::uint8_t rank) {
  const unsigned word = std::bit_cast<std::uint16_t>(bytes);
  if ((word >> shift & kRegisterMask) >= rank) return false;
  const unsigned raised = (word & ~(kRegisterMask << shift)) | unsigned{rank} << shift;
  bytes = {static_cast<char>(raised), static_cast<char>(raised >> 8)};
  return true;
}

bool Sketch::raise(Observation observation) {
  std::uint8_t& held = registers_[observation.index];
  if (held >= observation.rank) return false;
  held = observation.rank;
  return true;
}

bool Sketch::merge(std::string_view stored) {
  const char* at = stored.data() + kHeaderBytes;
  const char* const end = stored.data() + stored.size();
  std::size_t index = 0;

  if (stored[kFormOffset] == kDenseForm) {
    dense_ = true;
    for (; at != end; at += 3) {
      std::uint32_t four = 0;
      std::memcpy(&four, at, 3);
      for (int i = 0; i < 4; ++i, ++index, four >>= kRegisterBits) {
        registers_[index] = std::max<std::uint8_t>(registers_[index], four & kRegisterMask);
      }
    }
    return true;
  }

  while (at != end) {
    const unsigned code = static_cast<unsigned char>(*at++);
    if (code >= kValueRun) {
      const std::size_t run = (code & 3) + 1;
      if (index + run > kRegisters) return false;
      const auto rank = static_cast<std::uint8_t>(((code - kValueRun) >> 2) + 1);
      for (std::size_t i = 0; i < run; ++i) raise({index++, rank});
    } else if (code >= kLongZeroRun) {
      if (at == end) return false;
      index += ((code - kLongZeroRun) << 8 | static_cast<unsigned char>(*at++)) + 1;
    } else {
      index += code + 1;
    }
  }
  return index == kRegisters;
}

std::uint64_t Sketch::estimate() const {
  std::array<unsigned, kRegisterMask + 1> histogram{};
  for (const std::uint8_t rank : registers_) ++histogram[rank];

  constexpr double kCount = kRegisters;
  double harmonic = kCount * ertl_tau((kCount - histogram[kRankBits + 1]) / kCount);
  for (unsigned rank = kRankBits; rank >= 1; --rank) harmonic = (harmonic + histogram[rank]) / 2;
  harmonic += kCount * ertl_sigma(histogram[0] / kCount);

  // Registers that a client wrote with SET can give an estimate too large for an integer reply.
  constexpr std::uint64_t kMost = std::numeric_limits<std::int64_t>::max();
  if (harmonic == 0) return kMost;
  const double count = std::numbers::log2e / 2 * kCount * kCount / harmonic;
  return count < 0x1p63 ? static_cast<std::uint64_t>(std::llround(count)) : kMost;
}

bool Sketch::append_runs(std::string& out) const {
  for (std::size_t index = 0; index < kRegisters;) {
    const unsigned rank = registers_[index];
    if (rank > kMaxSparseValue) return false;
    const std::size_t limit = rank == 0 ? kRegisters : std::min(index + kMaxValueRun, kRegisters);
    std::size_t run = 1;
    while (index + run < limit && registers_[index + run] == rank) ++run;
    index += run;

    if (rank != 0) {
      out.push_back(static_cast<char>(kValueRun | (rank - 1) << 2 | (run - 1)));
    } else {
      if (run > kMaxShortZeroRun) out.push_back(static_cast<char>(kLongZeroRun | (run - 1) >> 8));
      out.push_back(static_cast<char>(run - 1));
    }
    if (out.size() > kMaxSparseBytes) return false;
  }
  return true;
}

std::string Sketch::encode() const {
  std::string out(kSketchMagic);
  out.resize(kHeaderBytes);
  out[kStaleFlagOffset] = stale_flag_byte({});
  out[kFormOffset] = kSparseForm;
  if (!dense_ && append_runs(out)) return out;

  out.resize(kDenseBytes);
  out[kFormOffset] = kDenseForm;
  char* at = &out[kHeaderBytes];
  for (std::size_t index = 0; index < kRegisters; index += 4, at += 3) {
    std::uint32_t four = 0;
    for (std::size_t i = 0; i < 4; ++i) {
      four |= std::uint32_t{registers_[index + i]} << i * kRegisterBits;
    }
    std::memcpy(at, &four, 3);
  }
  return out;
}

}  // namespace dewar::server::hll
