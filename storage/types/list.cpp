#include "storage/types/list.h"

#include <cstring>

#include "storage/types/record_change.h"

namespace dewar::storage {

List::Leaf::~Leaf() { release(0, size()); }

std::string_view List::Leaf::at(std::size_t index) const {
  Pair pair = elements_[index];
  if (!pair.value.empty()) std::memcpy(&pair.key, pair.value.data(), sizeof(std::string_view));
  return pair.key;
}

void List::Leaf::insert(std::size_t index, std::string_view element) {
  if (element.size() <= kMaxInline) return elements_.insert(index, {element, {}});
  std::unique_ptr<char, void (*)(void*)> copy(static_cast<char*>(dram::allocate(element.size())),
                                              dram::release);
  std::memcpy(copy.get(), element.data(), element.size());
  const std::string_view view(copy.get(), element.size());
  elements_.insert(index, {{}, {reinterpret_cast<const char*>(&view), sizeof(std::string_view)}});
  [[maybe_unused]] const char* owned_by_leaf = copy.release();
}

std::size_t List::Leaf::erase(std::size_t first, std::size_t count) {
  const std::size_t bytes = release(first, count);
  elements_.erase(first, count);
  return bytes;
}

std::size_t List::Leaf::release(std::size_t first, std::size_t count) {
  std::size_t bytes = 0;
  for (std::size_t index = first; index < first + count; ++index) {
    const std::string_view element = at(index);
    bytes += element.size();
    if (element.size() > kMaxInline) dram::release(const_cast<char*>(element.data()));
  }
  return bytes;
}

List::List() = default;
List::~List() = default;

std::string_view List::at(std::size_t index) const {
  const auto cursor = tree_.seek(index);
  return cursor.leaf->at(cursor.offset);
}

void List::for_each(TextVisitor visit) const {
  walk(0, size(), Order::Forward, [&](std::string_view element) {
    visit(element);
    return true;
  });
}

void List::walk(std::size_t first, std::size_t count, Order order,
                Visitor<bool(std::string_view)> visit) const {
  tree_.walk(first, count, order,
             [&](const Leaf& leaf, std::size_t offset) { return visit(leaf.at(offset)); });
}

void List::insert(std::size_t index, std::string_view element) {
  if (index == size()) {
    record_change(log(), kAppend, element);
  } else {
    record_change(log(), kInsert, index, element);
  }
  const auto cursor = tree_.seek(index);
  cursor.leaf->insert(cursor.offset, element);
  tree_.repair(cursor);
  bytes_ += element.size();
}

void List::set(std::size_t index, std::string_view element) {
  const auto cursor = tree_.seek(index);
  if (cursor.leaf->at(cursor.offset) == element) return;
  record_change(log(), kSet, index, element);
  cursor.leaf->insert(cursor.offset, element);
  bytes_ += element.size() - cursor.leaf->erase(cursor.offset + 1, 1);
}

void List::erase(std::size_t first, std::size_t count) {
  if (count == 0) return;
  record_change(log(), kErase, first, count);
  tree_.erase(first, count, [&](Leaf& leaf, std::size_t offset, std::size_t run) {
    bytes_ -= leaf.erase(offset, run);
  });
}

void List::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view element) { record_change(&out, kAppend, element); });
}

std::size_t List::snapshot_bytes() const { return bytes_ + 2 * size(); }

bool List::replay(ChangeReader& in) {
  while (!in.done()) {
    if (!apply(in)) return false;
  }
  return true;
}

bool List::apply(ChangeReader& in) {
  const std::uint8_t opcode = in.opcode();
  const std::uint64_t index = opcode == kAppend ? size() : in.number();
  if (index > size()) return false;
  if (opcode == kErase) {
    const std::uint64_t count = in.number();
    if (!in.ok() || count > size() - index) return false;
    erase(index, count);
    return true;
  }
  const std::string_view element = in.text();
  if (!in.ok()) return false;
  if (opcode == kAppend || opcode == kInsert) {
    insert(index, element);
  } else if (opcode == kSet && index < size()) {
    set(index, element);
  } else {
    return false;
  }
  return true;
}

}  // namespace dewar::storage
