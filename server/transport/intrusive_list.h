// A doubly linked list whose links are inside its items, so that adding an item cannot fail.
#pragma once

namespace dewar::server {

// An item derives from one ListHook for each list that it can be in at the same time. `Tag` tells
// the hooks apart.
template <class Tag>
class ListHook {
 public:
  ListHook() = default;
  ~ListHook() { unlink(); }
  ListHook(const ListHook&) = delete;
  ListHook& operator=(const ListHook&) = delete;

  [[nodiscard]] bool linked() const { return next_ != this; }
  // Takes the item out of its list, if it is in one.
  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <class, class>
  friend class IntrusiveList;

  ListHook* previous_ = this;
  ListHook* next_ = this;
};

// The list does not own its items.
template <class Item, class Tag>
class IntrusiveList {
 public:
  [[nodiscard]] bool empty() const { return !head_.linked(); }

  // An item that is in a list already is moved here.
  void push_back(Item& item) noexcept {
    Hook& hook = item;
    hook.unlink();
    hook.previous_ = head_.previous_;
    hook.next_ = &head_;
    head_.previous_->next_ = &hook;
    head_.previous_ = &hook;
  }

  // Returns null if the list is empty.
  [[nodiscard]] Item* pop_front() noexcept {
    if (empty()) return nullptr;
    Hook* const first = head_.next_;
    first->unlink();
    return static_cast<Item*>(first);
  }

  // Moves all the items of `other` to the end of this list.
  void splice(IntrusiveList& other) noexcept {
    if (other.empty()) return;
    Hook* const first = other.head_.next_;
    Hook* const last = other.head_.previous_;
    other.head_.previous_ = other.head_.next_ = &other.head_;
    first->previous_ = head_.previous_;
    last->next_ = &head_;
    head_.previous_->next_ = first;
    head_.previous_ = last;
  }

  // `visit` may unlink the item that it is given, but no other.
  template <class Visit>
  void for_each(Visit visit) {
    for (Hook* hook = head_.next_; hook != &head_;) {
      Hook* const next = hook->next_;
      visit(static_cast<Item&>(*hook));
      hook = next;
    }
  }

  // `visit` returns whether to go on, and must not change the list.
  template <class Visit>
  void for_each_while(Visit visit) {
    for (Hook* hook = head_.next_; hook != &head_ && visit(static_cast<Item&>(*hook));)
      hook = hook->next_;
  }

 private:
  using Hook = ListHook<Tag>;
  Hook head_;
};

}  // namespace dewar::server
