#include "storage/logged/logged_list.h"

#include <cstring>

#include "storage/logged/opcodes.h"
#include "storage/logged/record_change.h"

namespace dewar::storage {

LoggedList::Leaf::~Leaf() { release(0, size()); }

std::string_view LoggedList::Leaf::at(std::size_t index) const {
  Pair pair = elements_[index];
  if (!pair.value.empty()) std::memcpy(&pair.key, pair.value.data(), sizeof(std::string_view));
  return pair.key;
}

void LoggedList::Leaf::insert(std::size_t index, std::string_view element) {
  if (element.size() <= kMaxInline) return elements_.insert(index, {element, {}});
  std::unique_ptr<char, void (*)(void*)> copy(static_cast<char*>(dram::allocate(element.size())),
                                              dram::release);
  std::memcpy(copy.get(), element.data(), element.size());
  const std::string_view view(copy.get(), element.size());
  elements_.insert(index, {{}, {reinterpret_cast<const char*>(&view), sizeof(std::string_view)}});
  [[maybe_unused]] const char* owned_by_leaf = copy.release();
}

std::size_t LoggedList::Leaf::erase(std::size_t first, std::size_t count) {
  const std::size_t bytes = release(first, count);
  elements_.erase(first, count);
  return bytes;
}

std::size_t LoggedList::Leaf::release(std::size_t first, std::size_t count) {
  std::size_t bytes = 0;
  for (std::size_t index = first; index < first + count; ++index) {
    const std::string_view element = at(index);
    bytes += element.size();
    if (element.size() > kMaxInline) dram::release(const_cast<char*>(element.data()));
  }
  return bytes;
}

LoggedList::LoggedList() = default;
LoggedList::~LoggedList() = default;

std::string_view LoggedList::at(std::size_t index) const {
  const auto cursor = tree_.seek(index);
  return cursor.leaf->at(cursor.offset);
}

void LoggedList::walk(std::size_t first, std::size_t count, Order order,
                      Visitor<bool(std::string_view)> visit) const {
  tree_.walk(first, count, order,
             [&](const Leaf& leaf, std::size_t offset) { return visit(leaf.at(offset)); });
}

void LoggedList::insert(std::size_t index, std::string_view element) {
  if (index == size()) {
    record_change(log(), opcodes::list::kAppend, element);
  } else {
    record_change(log(), opcodes::list::kInsert, index, element);
  }
  const auto cursor = tree_.seek(index);
  cursor.leaf->insert(cursor.offset, element);
  tree_.repair(cursor);
  bytes_ += element.size();
}

void LoggedList::set(std::size_t index, std::string_view element) {
  const auto cursor = tree_.seek(index);
  if (cursor.leaf->at(cursor.offset) == element) return;
  record_change(log(), opcodes::list::kSet, index, element);
  cursor.leaf->insert(cursor.offset, element);
  bytes_ += element.size() - cursor.leaf->erase(cursor.offset + 1, 1);
}

void LoggedList::erase(std::size_t first, std::size_t count) {
  if (count == 0) return;
  record_change(log(), opcodes::list::kErase, first, count);
  tree_.erase(first, count, [&](Leaf& leaf, std::size_t offset, std::size_t run) {
    bytes_ -= leaf.erase(offset, run);
  });
}

void LoggedList::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view element) { record_change(&out, opcodes::list::kAppend, element); });
}

std::size_t LoggedList::snapshot_bytes() const { return bytes_ + 2 * size(); }

}  // namespace dewar::storage
