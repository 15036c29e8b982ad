// A thread's handle on a Store.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "storage/base/listener.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

class Converter;
class Loan;
class Store;
class TxnCore;

// Used by one thread at a time, for one Txn at a time.
class Session {
 public:
  explicit Session(Store& store, Listener* listener = nullptr);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] Key key(std::string_view name) const { return {name, hash(name)}; }

  // Transactions between these two share the cost of entering the store and, with `pool-sync
  // always`, one commit: what they did or read may be revealed only once end_batch() says Ok.
  // An open batch can hold up other threads, so never wait for anything inside one.
  void begin_batch();
  [[nodiscard]] Status end_batch() noexcept;

  // Starts loading the index lines and records of keys that are about to be used. Call it inside
  // a batch and outside a transaction; 16 or more keys at a time work best.
  static constexpr std::size_t kMostPrefetched = 6 * kMostLookups;
  void prefetch(std::span<const Lookup> lookups);
  // The next step, for those of the keys that are collections. It takes up to kMostLookups.
  void prefetch_members(std::span<const MemberLookup> lookups);

  // While this is on, nothing waits for a disk. What needs a page that is not in memory fails
  // instead: a shortcut declines, and a transaction ends as NotInMemory. Try it again once a
  // DiskReader has read wanted_pages(). Turning it on says whether any page may be missing.
  bool avoid_disk_waits(bool on) noexcept;
  // Whether a page has been missed since it was turned on.
  [[nodiscard]] bool missed_pages() const;
  // The caller empties this. It may also list pages that will soon be needed.
  [[nodiscard]] std::vector<PageRange>& wanted_pages();
  // Like prefetch(), from the disk. Returns how many keys come before the first that it missed.
  std::size_t want_records(std::span<const Lookup> lookups);

  // Shortcuts for the commonest case: one plain string that fits in one slot, and nothing to
  // expire, verify or evict. Each has the effect of a Txn; or it returns false, has changed
  // nothing, and a Txn is needed. One that throws std::bad_alloc has changed nothing either. Call
  // them inside a batch.
  //
  // `found` runs under the key's lock, and not for a miss. It may throw.
  [[nodiscard]] bool try_get(Db db, const Key& key, TextVisitor found);
  // The same for a plain string that lies in several slots. `found` gets its size, and how much of
  // that will be in pieces. Its bytes then go in order to `piece` and, at most once, to `lent`.
  [[nodiscard]] bool try_get_pieces(Db db, const Key& key,
                                    Visitor<void(std::size_t size, std::size_t in_pieces)> found,
                                    TextVisitor piece, Visitor<void(Loan&)> lent);
  // `before_unlock` runs once the write is durable, and is told whether the key is new. It must not
  // throw or call into storage.
  [[nodiscard]] bool try_put(Db db, const Key& key, std::string_view value, Millis expiry,
                             Visitor<void(bool created)> before_unlock);
  [[nodiscard]] Millis now() const;

  // Makes this the session through which a replica applies its primary's data.
  void set_applies_primary();

  // One short slice of background work: expiry, scrubbing, compaction, keeping to the limits.
  // Returns how long to rest before the next. Give it a thread and a Session of its own.
  std::chrono::milliseconds maintain() noexcept;

 private:
  friend class Backlog;
  friend class Converter;
  friend class Snapshot;
  friend class Txn;
  friend class Upload;
  [[nodiscard]] KeyHash hash(std::string_view name) const;

  [[nodiscard]] TxnCore& txn_core() const;

  struct Parts;
  std::unique_ptr<Parts> parts_;
  Converter& converter_;
};

}  // namespace dewar::storage
