#include "server/clients/key_filter.h"

#include <sys/mman.h>

#include <bit>
#include <new>

namespace dewar::server {

KeyFilter::KeyFilter(unsigned bits) : mask_((std::size_t{1} << bits) - 1) {
  void* const zeros =
      ::mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (zeros == MAP_FAILED) throw std::bad_alloc();
  counters_ = static_cast<std::uint32_t*>(zeros);
}

KeyFilter::~KeyFilter() { ::munmap(counters_, bytes()); }

void PrefixFilter::add(std::string_view prefix) noexcept {
  prefix = prefix.substr(0, kComparedBytes);
  prefixes_.add(FilterKey(prefix));
  if (count_by_length_[prefix.size()]++ == 0) lengths_ |= std::uint64_t{1} << prefix.size();
}

void PrefixFilter::remove(std::string_view prefix) noexcept {
  prefix = prefix.substr(0, kComparedBytes);
  prefixes_.remove(FilterKey(prefix));
  if (--count_by_length_[prefix.size()] == 0) lengths_ &= ~(std::uint64_t{1} << prefix.size());
}

bool PrefixFilter::may_match(std::string_view key) const noexcept {
  for (std::uint64_t lengths = lengths_; lengths != 0; lengths &= lengths - 1) {
    const auto length = static_cast<std::size_t>(std::countr_zero(lengths));
    if (length > key.size()) break;
    if (prefixes_.may_contain(FilterKey(key.substr(0, length)))) return true;
  }
  return false;
}

}  // namespace dewar::server
