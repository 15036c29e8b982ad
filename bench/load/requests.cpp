#include "bench/load/requests.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <random>
#include <sstream>

namespace dewar::bench {
namespace {

constexpr std::size_t kDigits = 12;
constexpr std::size_t kMostCopiedBytes = std::size_t{256} << 10;
constexpr double kZipfExponent = 0.99;
// Multiplying by a prime that is larger than any count of keys shuffles them.
constexpr __uint128_t kShuffle = 0x1FFFFFFFFFFFFFFF;
constexpr __uint128_t kOtherShuffle = 0xFFFFFFFFFFFFFFC5;

constexpr auto kFourDigits = [] {
  std::array<std::array<char, 4>, 10'000> all{};
  for (std::size_t number = 0; number < all.size(); ++number) {
    for (std::size_t place = 4, rest = number; place-- > 0; rest /= 10)
      all[number][place] = static_cast<char>('0' + rest % 10);
  }
  return all;
}();

void write_number(char* to, std::uint64_t number) {
  for (std::size_t end = kDigits; end > 0; end -= 4, number /= kFourDigits.size())
    std::memcpy(to + end - 4, kFourDigits[number % kFourDigits.size()].data(), 4);
}

}  // namespace

Requests::Requests(const Mix& mix)
    : keys_(mix.keys), order_(mix.order), state_(std::random_device()()) {
  for (const std::string& command : mix.commands) {
    std::istringstream text(command);
    std::size_t weight = 0;
    text >> weight;
    std::vector<std::string> words;
    for (std::string word; text >> std::quoted(word);) words.push_back(word);
    if (weight == 0 || words.empty())
      throw std::invalid_argument("not a weight and a command: " + command);
    by_weight_.insert(by_weight_.end(), weight, templates_.size());
    add_template(mix, words);
  }
}

void Requests::add_template(const Mix& mix, const std::vector<std::string>& words) {
  Template& made = templates_.emplace_back();
  if (!mix.memcached) made.bytes = fmt::format("*{}\r\n", words.size());
  for (std::string word : words) {
    const bool is_value = word == "__data__";
    const std::size_t key = word.find("__key__");
    if (key != std::string::npos) word.replace(key, std::strlen("__key__"), kDigits, '0');
    if (is_value) {
      word.resize(mix.value_bytes);
      for (char& byte : word) byte = static_cast<char>(random());
    }
    if (!mix.memcached) {
      made.bytes += fmt::format("${}\r\n", word.size());
    } else if (!made.bytes.empty()) {
      made.bytes += is_value ? fmt::format(" 0 0 {}\r\n", word.size()) : " ";
    }
    if (key != std::string::npos) made.keys.push_back(made.bytes.size() + key);
    if (is_value && word.size() >= kDigits) made.values.push_back(made.bytes.size());
    made.bytes += word + (mix.memcached ? "" : "\r\n");
  }
  if (mix.memcached) made.bytes += "\r\n";
}

// SplitMix64.
std::uint64_t Requests::random() {
  std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Popular keys are neighbours neither by name nor in the order of loading.
std::uint64_t Requests::next_key() {
  if (order_ == Mix::Keys::EachOnce) return static_cast<std::uint64_t>(turn_++ * kShuffle % keys_);
  if (order_ == Mix::Keys::Uniform)
    return static_cast<std::uint64_t>(__uint128_t{random()} * keys_ >> 64);
  // The inverse of the continuous distribution, which is close to the discrete one.
  constexpr double kPower = 1 - kZipfExponent;
  const double share = static_cast<double>(random() >> 11) * 0x1p-53;
  const double least = std::pow(0.5, kPower);
  const double most = std::pow(static_cast<double>(keys_) + 0.5, kPower);
  const auto rank =
      static_cast<std::uint64_t>(std::lround(std::pow(least + share * (most - least), 1 / kPower)));
  return static_cast<std::uint64_t>(rank * kOtherShuffle % keys_);
}

std::string_view Requests::append_next(std::string& out) {
  Template& chosen =
      templates_[by_weight_[by_weight_.size() == 1 ? 0 : random() % by_weight_.size()]];
  const bool copied = chosen.bytes.size() <= kMostCopiedBytes;
  if (copied) out += chosen.bytes;
  char* const bytes = copied ? &out[out.size() - chosen.bytes.size()] : chosen.bytes.data();
  for (const std::size_t at : chosen.keys) write_number(bytes + at, next_key());
  for (const std::size_t at : chosen.values) write_number(bytes + at, random() >> 25);
  if (copied) return {};
  // Another connection may be in the middle of sending it, so each gets its own start.
  constexpr std::size_t kOwnBytes = 1024;
  out.append(chosen.bytes, 0, kOwnBytes);
  return std::string_view(chosen.bytes).substr(kOwnBytes);
}

}  // namespace dewar::bench
