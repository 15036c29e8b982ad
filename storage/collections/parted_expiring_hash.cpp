#include "storage/collections/parted_expiring_hash.h"

#include "storage/types/member_hash.h"

namespace dewar::storage {
namespace {

// What a deadline adds to an entry: the byte that marks it, and itself.
constexpr std::size_t kDeadlineBytes = 1 + sizeof(double);
// The LEB128 of a key of this size has no room for that byte.
constexpr std::size_t kUnmarkableKeyBytes = 4096;
// Each write erases more hidden fields than it can add, so writers cannot outrun the background.
constexpr std::uint64_t kReclaimedPerWrite = 2;
constexpr unsigned kRandomTries = 256;

// The size of the LEB128 that an entry begins with.
std::size_t prefix_size(std::string_view bytes) {
  const std::size_t most = std::min(bytes.size(), PartEntry::kPrefixBytes);
  std::size_t size = 0;
  while (size < most && static_cast<std::uint8_t>(bytes[size++]) >= 0x80) {
  }
  return size;
}

Millis deadline_of(PartEntry entry) {
  const std::size_t prefix = prefix_size(entry.bytes);
  const bool marked =
      prefix > 1 && entry.bytes[prefix - 1] == 0 && entry.bytes.size() >= prefix + sizeof(double);
  return marked ? score_as_deadline(entry) : kNoExpiry;
}

// The entry as Collection reads it.
PartEntry without_deadline(PartEntry entry) {
  if (deadline_of(entry) != kNoExpiry) entry.bytes.remove_suffix(sizeof(double));
  return entry;
}

}  // namespace

PartedExpiringHash::PartedExpiringHash(Collection& entries, FieldDeadlines head, const Db& db,
                                       const std::string& key)
    : entries_(entries),
      db_(db),
      key_(key),
      index_(entries),
      head_(head),
      hidden_(head.expired_before != kNoExpiry ? index_.count_before(head.expired_before) : 0) {}

std::size_t PartedExpiringHash::size() const {
  const std::uint64_t all = entries_.size(entries_.member_chain());
  return all - std::min(all, hidden_);
}

Cursor PartedExpiringHash::find_visible(std::string_view field) const {
  const Cursor found = entries_.find(field, entries_.tag_of(field));
  return found && !is_hidden(deadline_of(entries_.at(found))) ? found : Cursor{};
}

Pair PartedExpiringHash::pair_of(PartEntry entry) const {
  return {entries_.key_of(entry), entries_.value_of(without_deadline(entry))};
}

void PartedExpiringHash::walk(Collection::EntryVisitor visit) const {
  const ChainId id = entries_.member_chain();
  entries_.walk(id, 0, entries_.size(id), Order::Forward, visit);
}

std::optional<std::string_view> PartedExpiringHash::get(std::string_view field) const {
  const Cursor found = find_visible(field);
  if (!found) return std::nullopt;
  return entries_.value_of(without_deadline(entries_.at(found)));
}

std::optional<Millis> PartedExpiringHash::deadline(std::string_view field) const {
  const Cursor found = find_visible(field);
  return found ? std::optional(deadline_of(entries_.at(found))) : std::nullopt;
}

bool PartedExpiringHash::has_deadlines() const {
  return indexed() ? index_.size() > hidden_ : head_.earliest != kNoExpiry;
}

Pair PartedExpiringHash::random() const {
  const ChainId id = entries_.member_chain();
  const std::uint64_t all = std::max<std::uint64_t>(entries_.size(id), 1);
  if (visible_ranks_.empty()) {
    for (unsigned tries = 0; tries < kRandomTries; ++tries) {
      const PartEntry entry = entries_.at(entries_.seek(id, random_below(all)));
      if (!is_hidden(deadline_of(entry))) return pair_of(entry);
    }
    std::uint64_t rank = 0;
    walk([&](PartEntry entry) {
      if (!is_hidden(deadline_of(entry))) visible_ranks_.push_back(rank);
      ++rank;
      return true;
    });
    if (visible_ranks_.empty()) return {};
  }
  return pair_of(
      entries_.at(entries_.seek(id, visible_ranks_[random_below(visible_ranks_.size())])));
}

void PartedExpiringHash::for_each(PairVisitor visit) const {
  for_each_with_deadline([&](std::string_view field, std::string_view value, Millis /*deadline*/) {
    visit(field, value);
  });
}

void PartedExpiringHash::for_each_with_deadline(FieldVisitor visit) const {
  walk([&](PartEntry entry) {
    if (const Millis deadline = deadline_of(entry); !is_hidden(deadline)) {
      const Pair pair = pair_of(entry);
      visit(pair.key, pair.value, deadline);
    }
    return true;
  });
}

std::uint64_t PartedExpiringHash::scan(std::uint64_t cursor, std::size_t count,
                                       PairVisitor visit) const {
  return entries_.scan(cursor, count, [&](PartEntry entry) {
    if (is_hidden(deadline_of(entry))) return;
    const Pair pair = pair_of(entry);
    visit(pair.key, pair.value);
  });
}

// How much of a part an entry's texts must leave free.
std::size_t PartedExpiringHash::bytes_for(Millis deadline) const {
  if (deadline == kNoExpiry) return 0;
  const std::size_t part_bytes = entries_.chains().host().engine().parts().part_bytes();
  return kDeadlineBytes + part_bytes - std::min(part_bytes, kUnmarkableKeyBytes);
}

// If any field is hidden, this may move every entry.
void PartedExpiringHash::prepare_to_write(Millis deadline) {
  visible_ranks_.clear();
  PartHost& host = entries_.chains().host();
  if (deadline != kNoExpiry && host.ok() &&
      !host.engine().pool().use_features(kFeatureFieldDeadlines))
    host.fail(Status::SyncFailed);
  // A new deadline is among the hidden ones only if the clock has stepped back.
  if (hidden_ != 0) reclaim(is_hidden(deadline) ? hidden_ : kReclaimedPerWrite);
}

// The entry must have no mark. The result lasts until the next call.
PartEntry PartedExpiringHash::with_deadline(PartEntry entry, Millis deadline) {
  if (deadline == kNoExpiry) return entry;
  const std::size_t prefix = prefix_size(entry.bytes);
  encoded_.assign(entry.bytes.substr(0, prefix));
  encoded_.back() = static_cast<char>(encoded_.back() | 0x80);
  encoded_.append(1, '\0').append(entry.bytes.substr(prefix));
  return {encoded_.append(bytes_of(static_cast<double>(deadline))), entry.tag};
}

// Brings the index and the head up to date with a field that has been written.
void PartedExpiringHash::after_write(std::uint32_t tag, Millis before, Millis after) {
  if (after != kNoExpiry && (head_.earliest == kNoExpiry || after < head_.earliest))
    head_.earliest = after;
  if (indexed()) {
    if (before != after && before != kNoExpiry) index_.erase({before, tag});
    if (before != after && after != kNoExpiry) index_.insert({after, tag});
    if (is_hidden(before) && --hidden_ == 0) note_earliest_indexed();
  } else if (entries_.chains().directory() != nullptr && entries_.hash_if_over(0)) {
    std::vector<DeadlineIndex::Row> rows;
    walk([&](PartEntry entry) {
      if (const Millis deadline = deadline_of(entry); deadline != kNoExpiry)
        rows.push_back({deadline, entry.tag});
      return true;
    });
    index_.assign(std::move(rows));
  }
  if (before != kNoExpiry && after == kNoExpiry) note_if_no_deadline_is_left();
}

bool PartedExpiringHash::set_with_deadline(std::string_view field, std::string_view value,
                                           Millis deadline) {
  prepare_to_write(deadline);
  if (head_.earliest == kNoExpiry && deadline == kNoExpiry)
    return PartedHash(entries_).set(field, value);
  entries_.make_way_for({field, value}, bytes_for(deadline));
  const std::uint32_t tag = entries_.tag_of(field);
  const Cursor found = entries_.find(field, tag);
  const PartEntry old = entries_.at(found);
  const Millis before = deadline_of(old);
  const bool is_new = !found || is_hidden(before);
  if (const PartEntry::Fields fields = without_deadline(old).fields();
      found && before == deadline && (fields.spilled & kValueSpilled) == 0 && fields.value == value)
    return false;
  if (found && is_new) replicate_expiry(found);
  entries_.release(without_deadline(old));
  const PartEntry entry =
      with_deadline(entries_.encode({field, value}, tag, bytes_for(deadline)), deadline);
  if (found) {
    entries_.chains().replace(found, entry);
  } else if (indexed()) {
    entries_.insert_hashed(found, entry);
  } else {
    entries_.insert(ChainId::Ordered, size(), entry);
  }
  after_write(tag, before, deadline);
  return is_new;
}

// Spilled texts stay where they are.
bool PartedExpiringHash::set_deadline(std::string_view field, Millis deadline) {
  Cursor found = find_visible(field);
  if (!found) return false;
  const bool moves_entries = hidden_ != 0;
  prepare_to_write(deadline);
  if (moves_entries) found = find_visible(field);
  const PartEntry old = entries_.at(found);
  const Millis before = deadline_of(old);
  if (!found || before == deadline) return true;
  const PartEntry::Fields fields = without_deadline(old).fields();
  if (!entries_.fits_inline(fields.key.size() + fields.value.size() + bytes_for(deadline))) {
    set_with_deadline(field, std::string(entries_.value_of(without_deadline(old))), deadline);
    return true;
  }
  std::string bare;
  entries_.chains().replace(found,
                            with_deadline(PartEntry::encode(fields, old.tag, bare), deadline));
  after_write(old.tag, before, deadline);
  return true;
}

bool PartedExpiringHash::clear_deadline(std::string_view field) {
  return deadline(field).value_or(kNoExpiry) != kNoExpiry && set_deadline(field, kNoExpiry);
}

void PartedExpiringHash::erase_entry(Cursor found) {
  visible_ranks_.clear();
  entries_.release(without_deadline(entries_.at(found)));
  entries_.chains().erase(found);
}

bool PartedExpiringHash::erase(std::string_view field) {
  const Cursor found = find_visible(field);
  if (!found) return false;
  const PartEntry entry = entries_.at(found);
  const Millis deadline = deadline_of(entry);
  if (deadline != kNoExpiry && indexed()) index_.erase({deadline, entry.tag});
  erase_entry(found);
  if (deadline != kNoExpiry) note_if_no_deadline_is_left();
  return true;
}

// Otherwise the head's bound is left to lag, and expire() raises it when it comes due.
void PartedExpiringHash::note_if_no_deadline_is_left() {
  bool any = indexed() && index_.size() != 0;
  if (!indexed()) walk([&](PartEntry entry) { return !(any = deadline_of(entry) != kNoExpiry); });
  if (!any) head_ = {};
}

// A hash with hidden fields stays due, whatever the clock says.
void PartedExpiringHash::note_earliest_indexed() {
  head_ =
      hidden_ != 0 ? FieldDeadlines{1, head_.expired_before} : FieldDeadlines{index_.earliest()};
}

std::uint64_t PartedExpiringHash::expire(Millis now) {
  if (!indexed()) return expire_unindexed(now);
  const std::uint64_t expired = std::max(index_.count_before(now), hidden_) - hidden_;
  if (expired != 0) head_.expired_before = now;
  hidden_ += expired;
  note_earliest_indexed();
  return expired;
}

std::uint64_t PartedExpiringHash::expire_unindexed(Millis now) {
  std::vector<std::uint64_t> due;
  std::uint64_t rank = 0;
  head_ = {};
  walk([&](PartEntry entry) {
    const Millis deadline = deadline_of(entry);
    if (deadline != kNoExpiry && deadline < now) {
      due.push_back(rank);
    } else if (deadline != kNoExpiry &&
               (head_.earliest == kNoExpiry || deadline < head_.earliest)) {
      head_.earliest = deadline;
    }
    ++rank;
    return true;
  });
  for (auto last = due.rbegin(); last != due.rend(); ++last) {
    const Cursor found = entries_.seek(ChainId::Ordered, *last);
    if (!found) continue;
    replicate_expiry(found);
    erase_entry(found);
  }
  return due.size();
}

void PartedExpiringHash::hide_before(Millis now) {
  if (head_.earliest >= now) return;
  head_.expired_before = std::max(head_.expired_before, now);
  hidden_ = indexed() ? index_.count_before(head_.expired_before) : 0;
  if (indexed()) return;
  walk([this](PartEntry entry) {
    hidden_ += is_hidden(deadline_of(entry)) ? 1 : 0;
    return true;
  });
}

void PartedExpiringHash::replicate_expiry(Cursor found) {
  PartHost& host = entries_.chains().host();
  if (!host.engine().backlog().records()) return;
  host.session().commit().text().add(
      db_, std::array<std::string_view, 3>{"HDEL", key_, entries_.key_of(entries_.at(found))});
}

void PartedExpiringHash::reclaim(std::uint64_t most) {
  const std::uint64_t count = std::min(most, hidden_);
  if (count == 0) return;
  for (const DeadlineIndex::Row row : index_.take_first(count)) {
    const Cursor found = entries_.find_if(
        row.tag, [&](PartEntry entry) { return deadline_of(entry) == row.deadline; });
    if (found) replicate_expiry(found);
    found ? erase_entry(found) : entries_.chains().fail_as_damaged();
  }
  hidden_ -= count;
  note_earliest_indexed();
}

}  // namespace dewar::storage
