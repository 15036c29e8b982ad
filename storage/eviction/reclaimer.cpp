#include "storage/eviction/reclaimer.h"

namespace dewar::storage {
namespace {

constexpr unsigned kMostWaits = 2000;
constexpr std::size_t kPartsPerRound = 32;
constexpr Millis kShortfallMillis = 1000;
// If a sweep finds fewer than one key in kPoorYield expired, some evictions come before the next
// sweep, so that it is not repeated for every write that needs room.
constexpr std::uint64_t kPoorYield = 32;
constexpr std::uint64_t kEvictionsAfterPoorSweep = 64;

}  // namespace

Reclaimer::LockedKey::LockedKey(Reclaimer& reclaimer, KeyRef ref, SlotRef head)
    : reclaimer_(reclaimer) {
  SessionState& session = reclaimer.session_;
  const std::optional<Db> found = session.engine().databases().db_of(ref);
  if (!found) return;
  reserve_more(reclaimer.locks_);
  db = *found;
  const Place place = session.engine().databases().place(db, ref.hash());
  shard = &place.shard;
  busy = session.pins().contains(ref.hash());
  if (!busy && !shard->lock.held_by(session.holder())) {
    locked_ = shard->lock.try_lock(session.holder());
    busy = !locked_;
    reclaimer.contended_ |= busy;
  }
  if (busy) return;
  if (head != SlotRef::None) {
    entry = reclaimer.keys_.entry_for(*shard, place.tag, head);
    return;
  }
  for (Entry* same = shard->index.seek(place.tag); entry == nullptr && same->matches(place.tag);
       ++same) {
    if (!session.word_ready(session.engine().hot().slot_of(*same))) {
      busy = true;
      return;
    }
    // A tag has fewer bits than a KeyRef's hash, so it may match another key, which may be pinned.
    const Word word = session.commit().load_pending(
        session.engine().map().word_offset(session.engine().hot().slot_of(*same)));
    if (same->has(Entry::kProbation) && CommitWord(word).hash() == ref.hash()) entry = same;
  }
}

Reclaimer::LockedKey::~LockedKey() {
  if (locked_) shard->lock.unlock();
}

void Reclaimer::LockedKey::keep() noexcept {
  if (std::exchange(locked_, false)) reclaimer_.locks_.push_back(shard);
}

Reclaimer::Reclaimer(SessionState& session, IndexOps& keys)
    : session_(session),
      engine_(session.engine()),
      keys_(keys),
      commit_(engine_, session.persister(), session.slot_cache(), session.id()),
      editor_(engine_, session.persister(), session.slot_cache(), commit_,
              PartEditor::Role::Upkeep) {}

void Reclaimer::remove(Db db, Shard& shard, Entry& entry, Removal why) {
  // Damage ends the history, so replicas need not be told of it.
  const bool told = engine_.backlog().records() && db != kSystemDb && why != Removal::Damaged;
  if (told && !prepare_to_tell(entry)) why = Removal::Damaged;
  commit_.reserve(2);
  reserve_more(removed_);
  if (told && why != Removal::Damaged) tell_replicas(db, entry);
  const SlotRef head = engine_.hot().slot_of(entry);
  if (keys_.word_expires(entry)) shard.expiring -= 1;
  keys_.drop_from_dram(shard, entry);
  shard.index.erase(&entry);
  keys_.count_keys(-1);
  engine_.databases().keyspace(db).count_committed(session_.id(), -1);
  commit_.retire(head, &shard);
  removed_.push_back({db, head, why});
}

// Whether the pages that removing the key touches are in memory.
bool Reclaimer::may_remove(const LockedKey& locked) {
  if (!session_.pages().active()) return true;
  const SlotRef head = engine_.hot().slot_of(*locked.entry);
  bool ready = keys_.reports_keys() || engine_.backlog().records() ? session_.slot_ready(head, true)
                                                                   : session_.word_ready(head);
  if (const Extents* extents = locked.shard->extents_of(head)) {
    for (const Extent& extent : *extents) ready &= session_.word_ready(extent.slot);
  }
  return ready;
}

// The removals and their text share one lane, which must need no overflow. False if the key's name
// is damaged. Its value is not read, since that may be large or on a disk.
bool Reclaimer::prepare_to_tell(Entry entry) {
  const Commit::Mark pending = commit_.mark();
  if (engine_.lanes().overflow_chunks(pending.changes + 2, pending.zeros + 1) != 0)
    commit_removals();
  if (!entry.has(Entry::kUnverified)) return true;
  const SlotRef head{entry.target()};
  const std::optional<std::string_view> key = unverified_key(engine_.base(), engine_.map(), head);
  const CommitWord word(engine_.pool().word(engine_.map().word_offset(head)));
  if (key && CommitWord::kept(engine_.hasher()(*key)) == word.hash()) return true;
  keys_.report_bad_record(head);
  return false;
}

void Reclaimer::tell_replicas(Db db, Entry entry) {
  BacklogText& text = commit_.text();
  ScopeExit on_failure([&] { text.roll_back(); });
  commit_.reserve_lane_words(commit_.mark().changes + 2);
  keys_.describe_removal(text, session_.committed_db(db), entry);
  on_failure.cancel();
  if (!text.has_finished()) commit_.include_text();
  text.finish();
}

std::uint64_t Reclaimer::remove(LockedKey& locked, Removal why) {
  const std::uint64_t bytes =
      engine_.footprint(*locked.shard, engine_.hot().slot_of(*locked.entry));
  remove(locked.db, *locked.shard, *locked.entry, why);
  locked.keep();
  return bytes;
}

void Reclaimer::commit_removals() noexcept {
  if (commit_.empty()) return;
  const Commit::Mark end = commit_.mark();
  commit_.persist(end);
  for (const Removed& removed : removed_) {
    const bool named =
        keys_.reports_keys() && (removed.why != Removal::Damaged ||
                                 session_.pages().resident(engine_.map().offset(removed.head),
                                                           engine_.map().capacity(removed.head)));
    keys_.report(removed.db,
                 named ? unverified_key(engine_.base(), engine_.map(), removed.head) : std::nullopt,
                 removed.why, IndexOps::Finality::Durable);
  }
  removed_.clear();
  commit_.recycle(end);
}

// The locks are held to the last persist, or a DEL could find nothing and be acknowledged for a key
// that a crash then brings back.
void Reclaimer::finish() noexcept {
  commit_removals();
  for (Shard* shard : locks_) {
    if (!session_.may_roll_back()) shard->index.shrink_if_sparse(engine_.databases().arena());
    shard->lock.unlock();
  }
  locks_.clear();
}

void Reclaimer::finish_if_large() {
  if (commit_.mark().retired + commit_.mark().parts >= (engine_.commits_in_groups() ? 4096 : 64))
    finish();
}

bool Reclaimer::make_room(Attempt& attempt) {
  if (session_.commit_finished()) return true;
  if (!attempt.batches_ended) {
    attempt.batches_ended = engine_.parts().batches_ended();
    contended_ = false;
  }
  if (engine_.parts().free_garbage(session_.slot_cache(), session_.persister())) return true;
  // Another session is freeing parts, so no key need go and no write be refused.
  if (engine_.parts().garbage_bytes() != 0 && ++attempt.waits <= kMostWaits) {
    attempt.backoff.wait();
    return true;
  }
  if (engine_.allocator().can_compact() && evacuate(attempt)) return true;
  if (!missed() && compact_parts(kPartsPerRound)) return true;
  if (missed()) return false;
  if (expire_or_evict(attempt.rounds, attempt.bytes)) {
    // One round is usually enough. If not, a whole chunk is needed, and slots on the sessions' free
    // lists must not keep one from becoming empty.
    if (++attempt.rounds > 1) engine_.allocator().drain(session_.persister());
    return true;
  }
  if (missed()) return false;
  if (!std::exchange(attempt.drained, true) && engine_.allocator().drain(session_.persister()))
    return true;
  // A pass proves that there is no room only if no key was busy and no parts were compacted
  // meanwhile. Otherwise the chunks that were stuck may have come loose, so it is all tried again.
  const bool settled = !contended_ && engine_.parts().batches_begun() == *attempt.batches_ended;
  if (settled || ++attempt.waits > kMostWaits) return false;
  attempt.backoff.wait();
  attempt.stuck.clear();
  attempt.drained = false;
  attempt.batches_ended.reset();
  return true;
}

bool Reclaimer::expire_or_evict(unsigned round, std::uint64_t bytes) {
  return expire_before_evicting(false) || evict(round, bytes) ||
         (!missed() && expire_before_evicting(true));
}

bool Reclaimer::shed_keys() {
  session_.commit_finished();
  Backoff backoff;
  for (unsigned waits = 0; waits < kMostWaits;) {
    keys_.publish_keys();
    contended_ = false;
    if (!engine_.databases().full()) return true;
    if (expire_or_evict(0, 0)) {
      keys_.publish_keys();
      return true;
    }
    if (!contended_ || missed()) break;
    backoff.wait();
    ++waits;
  }
  return false;
}

bool Reclaimer::could_free(std::uint64_t bytes) {
  const Policy policy = engine_.policy();
  if (policy == Policy::AllKeys || policy == Policy::AllKeysRandom) return true;
  // A volatile policy may remove any key that has a deadline, and noeviction only expired keys.
  const Millis horizon = policy == Policy::NoEviction ? session_.now() - 1 : Deadlines::kNone;
  if (policy == Policy::NoEviction && !engine_.deadlines().any_may_be_due(horizon)) return false;
  // Looking may read every word in the pool, so a store that has not changed gets the same answer.
  const Shortfall state{0, engine_.databases().expiring_keys(), engine_.bytes_in_use(),
                        session_.now()};
  if (state.expiring_keys == 0 || (policy != Policy::NoEviction && bytes > shortfall_.found &&
                                   state.expiring_keys == shortfall_.expiring_keys &&
                                   state.bytes_in_use == shortfall_.bytes_in_use &&
                                   std::abs(state.time - shortfall_.time) < kShortfallMillis))
    return false;
  std::uint64_t found = 0;
  for (ChunkId chunk = 0; chunk < engine_.geometry().chunks() && found < bytes; ++chunk) {
    if (!engine_.deadlines().may_be_due(chunk, horizon)) continue;
    if (!chunk_ready(chunk) && missed()) return false;
    if (!chunk_ready(chunk)) continue;
    walk(chunk, 0, [&](const Heap& heap, SlotRef slot, CommitWord word) {
      if (!word.is_head() || !word.expires() ||
          expiry_of(peek_word(engine_.base() + raw(engine_.map().offset(slot)))) > horizon)
        return true;
      if (const LockedKey locked(*this, KeyRef(word.hash(), heap.number), slot); locked)
        found += engine_.footprint(*locked.shard, slot);
      return found < bytes;
    });
  }
  if (found < bytes && policy != Policy::NoEviction) (shortfall_ = state).found = found;
  return found >= bytes;
}

// Removes up to `most` keys whose deadline is at or before `horizon`, and records the earliest
// deadline that remains in the chunk.
Reclaimer::Sweep Reclaimer::sweep(ChunkId chunk, Millis horizon, std::uint64_t most) {
  Sweep result;
  if (!chunk_ready(chunk)) {
    if (missed()) awaited_sweep_ = chunk;
    return result;
  }
  Millis next = Deadlines::kNone;
  engine_.deadlines().forget(chunk);
  ScopeExit unfinished([&] { engine_.deadlines().note(chunk, Deadlines::kUnknown); });
  const auto commit = finish_on_exit();
  walk(chunk, 0, [&](const Heap& heap, SlotRef slot, CommitWord word) {
    if (!word.is_head() || !word.expires()) return true;
    ++result.examined;
    const auto deadline = [&] {
      const Word expiry = peek_word(engine_.base() + raw(engine_.map().offset(slot)));
      return expiry != 0 && is_sealed(expiry, 0) ? expiry_of(expiry) : Deadlines::kNone - 1;
    };
    if (deadline() <= horizon && result.removed < most) {
      if (LockedKey locked(*this, KeyRef(word.hash(), heap.number), slot);
          locked && deadline() <= horizon && may_remove(locked)) {
        remove(locked, deadline() < session_.now() ? Removal::Expired : Removal::Evicted);
        ++result.removed;
        finish_if_large();
        return true;
      }
    }
    next = std::min(next, deadline());
    return true;
  });
  unfinished.cancel();
  if (next != Deadlines::kNone) engine_.deadlines().note(chunk, next);
  return result;
}

std::optional<Reclaimer::Sweep> Reclaimer::expire_some(bool only_in_memory) {
  if (!session_.may_expire()) return std::nullopt;
  const Millis horizon = session_.now() - 1;
  const ChunkId chunk = awaited_sweep_ != 0 && !only_in_memory
                            ? std::exchange(awaited_sweep_, 0)
                            : engine_.deadlines().next_due(horizon);
  if (chunk == 0) return std::nullopt;
  if (only_in_memory &&
      !session_.pages().resident(engine_.geometry().chunk(chunk), engine_.geometry().chunk_bytes()))
    return Sweep{};
  return sweep(chunk, horizon, ~std::uint64_t{0});
}

bool Reclaimer::expire_before_evicting(bool insist) {
  if (evictions_before_sweep_ > 0 && !insist) return false;
  // After a restart every chunk with a deadline is due until it has been looked at.
  const ChunkId tries = insist ? engine_.geometry().chunks() : session_.pages().active() ? 2 : 64;
  for (ChunkId i = 0; i < tries && !missed(); ++i) {
    const std::optional<Sweep> swept = expire_some(!insist);
    if (!swept) return false;
    if (swept->removed == 0) continue;
    if (swept->removed * kPoorYield < swept->examined)
      evictions_before_sweep_ = kEvictionsAfterPoorSweep;
    return true;
  }
  evictions_before_sweep_ = kEvictionsAfterPoorSweep;
  return false;
}

bool Reclaimer::scrub(ChunkId chunk, std::uint32_t& index, std::uint64_t& budget) {
  if (engine_.map().class_of(chunk) < kRunClass && !chunk_ready(chunk)) return !missed();
  const auto commit = finish_on_exit();
  if (const std::uint32_t from = index; scrub_parts(chunk, index, budget)) {
    if (missed()) index = from;
    return index == 0 && !missed();
  }
  std::optional<std::uint32_t> awaited;
  index = walk(chunk, index, [&](const Heap& heap, SlotRef slot, CommitWord word) {
    if (!word.is_head()) return true;
    LockedKey locked(*this, KeyRef(word.hash(), heap.number), slot);
    std::uint64_t cost = 256;
    if (locked && !keys_.is_ready(*locked.shard, *locked.entry)) {
      if (missed()) awaited = engine_.geometry().index_of(slot);
      return !missed();
    }
    if (locked && locked.entry->has(Entry::kUnverified)) {
      if (locked.shard->directory_of(slot) == nullptr)
        cost += engine_.footprint(*locked.shard, slot);
      if (!keys_.verify(*locked.shard, *locked.entry)) {
        remove(locked, Removal::Damaged);
        locked.entry = nullptr;
      }
    }
    // A small one is converted only once it is used.
    if (locked && locked.shard->extents_of(slot) != nullptr &&
        Record(keys_.record_of(*locked.entry)).logged())
      engine_.convert_later(KeyRef(word.hash(), heap.number));
    budget -= std::min(budget, cost);
    return budget > 0;
  });
  if (awaited) index = *awaited;
  return index == 0 && !awaited;
}

}  // namespace dewar::storage
