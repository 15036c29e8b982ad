// Which keys go when the pool is full: S3-FIFO's policy, at a fraction of its memory.
//
// A new key waits on probation, in a queue a tenth as long as the keyspace. If nobody reads it
// there it is evicted and leaves a ghost; a key with a ghost skips probation next time. The rest
// are judged by a CLOCK hand that walks the commit words in pool order, so that the room it frees
// is contiguous and new keys land just behind it.
//
// When hardly any key on probation is read, the queue supplies every victim and the hand never
// moves, so old keys would keep nine tenths of the pool for ever. In that case the hand is forced
// to make one turn for each pool's worth of bytes evicted.
#include "storage/eviction/reclaimer.h"

namespace dewar::storage {
namespace {

constexpr double kForcedBelowShare = 0.02;
constexpr double kShareMemory = 512;
// A forced hand ages a key that was read more than once only once in this many turns, so that a
// scan of several times the pool's size does not evict it.
constexpr std::uint64_t kTurnsPerForcedAging = 4;
// Each time the hand has passed this many keys in a row without evicting one, it accepts a victim
// with one more recent use. Otherwise a write might wait for a whole turn.
constexpr std::uint64_t kPatience = 1024;
constexpr std::size_t kHandLookahead = 32;
// After this many chunks with no key that may go, it is cheaper to ask whether there is any.
constexpr unsigned kBarrenChunks = 8;

bool is_volatile(Policy policy) {
  return policy == Policy::Volatile || policy == Policy::VolatileRandom ||
         policy == Policy::VolatileTtl;
}

}  // namespace

std::uint64_t Reclaimer::batch_size() const {
  return std::clamp<std::uint64_t>(engine_.databases().keys() / 2048, 1, 32);
}

void Reclaimer::note_outcome(bool was_wanted) {
  wanted_share_ += ((was_wanted ? 1.0 : 0.0) - wanted_share_) / kShareMemory;
}

bool Reclaimer::admit_under_pressure(const Keyspace& keyspace, KeyHash hash) {
  if (engine_.policy() != Policy::AllKeys) return false;
  if (engine_.ghosts().take(hash)) {
    note_outcome(true);
    return false;
  }
  if (engine_.probation().size() * 6 > engine_.databases().keys()) return false;
  joining_.emplace_back(hash, keyspace.heap.number);
  if (joining_.size() >= batch_size()) {
    engine_.probation().join(joining_);
    joining_.clear();
  }
  return true;
}

// Other sessions take over the keys that this one had taken from the queue or not yet added to it.
Reclaimer::~Reclaimer() {
  best_effort([this] {
    engine_.probation().join(leaving_);
    engine_.probation().join(joining_);
  });
}

// Evicts one round of keys. The round is larger if earlier ones did not free enough, or if each
// commit costs a sync.
bool Reclaimer::evict(unsigned round, std::uint64_t bytes) {
  const Policy policy = engine_.policy();
  if (policy == Policy::NoEviction) return false;
  if (found_no_victim_ && is_volatile(policy) && engine_.databases().expiring_keys() == 0)
    return false;
  const std::uint64_t chunk_bytes = engine_.geometry().chunk_bytes();
  Quota quota{std::min<std::uint64_t>(batch_size() << std::min(round, 8U), 256), chunk_bytes / 8};
  if (engine_.commits_in_groups())
    quota = {std::max(quota.keys, std::min<std::uint64_t>(engine_.databases().keys() / 128, 4096)),
             std::max(chunk_bytes, bytes / 4)};
  const std::uint64_t before = session_.counters().evicted;
  const bool any =
      (policy == Policy::VolatileTtl && evict_soonest(quota)) || evict_by_clock(quota, policy);
  evictions_before_sweep_ -=
      std::min(evictions_before_sweep_, session_.counters().evicted - before);
  found_no_victim_ = !any;
  return any;
}

// A chunk's deadline is only a lower bound until it is swept, so this may take a few tries.
bool Reclaimer::evict_soonest(Quota quota) {
  for (unsigned tries = 0; tries < 64 && !missed(); ++tries) {
    const Millis soonest = engine_.deadlines().soonest();
    if (soonest >= Deadlines::kNone / 2) return false;
    const Millis horizon =
        soonest + std::max<Millis>(soonest - session_.now(), 0) / 64 * (1 + tries / 8);
    const ChunkId chunk = awaited_sweep_ != 0 ? std::exchange(awaited_sweep_, 0)
                                              : engine_.deadlines().next_due(horizon);
    if (chunk != 0 && sweep(chunk, horizon, quota.keys).removed > 0) return true;
  }
  return false;
}

bool Reclaimer::evict_by_clock(Quota quota, Policy policy) {
  const bool probation = policy == Policy::AllKeys;
  if (probation) engine_.ghosts().fit(engine_.databases().keys());
  std::uint64_t chunks_left =
      std::uint64_t{engine_.geometry().chunks()} * (Entry::kMaxFrequency + 3);
  std::uint64_t passed_over = 0;
  std::uint64_t keys = 0;
  std::uint64_t bytes = 0;
  std::uint64_t waiting = engine_.probation().size() + leaving_.size();
  const auto commit = finish_on_exit();
  while (keys < quota.keys && bytes < quota.bytes && !missed()) {
    const bool forced = hand_debt_ > 0 && passed_over < kPatience;
    std::uint64_t freed = 0;
    if (waiting > 0 && (!probation || waiting * (forced ? 8 : 10) >= engine_.databases().keys())) {
      --waiting;
      freed = judge_probationer(probation && !forced);
    } else if (!under_hand_.empty() || advance_hand(is_volatile(policy), chunks_left)) {
      const bool desperate = chunks_left < engine_.geometry().chunks();
      freed = judge_under_hand(policy, forced, desperate ? ~std::uint64_t{0} : passed_over++);
    } else {
      break;
    }
    if (freed == 0) continue;
    passed_over = 0;
    ++keys;
    bytes += freed;
    if (probation && wanted_share_ < kForcedBelowShare)
      hand_debt_ += static_cast<std::int64_t>(freed);
  }
  return keys > 0;
}

std::uint64_t Reclaimer::judge_probationer(bool may_evict) {
  if (leaving_.empty()) {
    engine_.probation().leave(batch_size(), leaving_);
    for (const KeyRef ref : leaving_) prefetch(ref);
    if (leaving_.empty()) return 0;
  }
  const KeyRef ref = leaving_.back();
  // Memory is reserved before the KeyRef leaves the queue. If an exception lost it, its key would
  // stay on probation for good.
  reserve_more(joining_);
  commit_.reserve(1);
  reserve_more(removed_);
  LockedKey locked(*this, ref, SlotRef::None);
  const bool stuck = locked && locked.entry->frequency() == 0 && !may_remove(locked);
  if (missed()) return 0;
  leaving_.pop_back();
  if (locked.busy) joining_.push_back(ref);
  if (!locked) return 0;
  may_evict &= !stuck;
  const bool wanted = locked.entry->frequency() > 0;
  note_outcome(wanted);
  if (wanted || !may_evict) {
    locked.entry->clear(Entry::kProbation);
    // A burst of use says little about the future, but enough not to lose the key to a scan.
    if (locked.entry->frequency() > 1) locked.entry->set(Entry::kProven);
    locked.entry->set_frequency(0);
    return 0;
  }
  engine_.ghosts().add(ref.hash());
  return remove(locked, Removal::Evicted);
}

std::uint64_t Reclaimer::judge_under_hand(Policy policy, bool forced, std::uint64_t passed_over) {
  const Candidate candidate = under_hand_.back();
  under_hand_.pop_back();
  LockedKey locked(*this, candidate.ref, candidate.head);
  if (!locked || locked.db == kSystemDb) return 0;
  Entry& entry = *locked.entry;
  if (is_volatile(policy) && !keys_.word_expires(entry)) return 0;
  hand_debt_ = std::max<std::int64_t>(
      hand_debt_ - static_cast<std::int64_t>(engine_.footprint(*locked.shard, candidate.head)), 0);

  const std::uint64_t tolerated = passed_over / kPatience;
  if (policy == Policy::AllKeys || policy == Policy::Volatile) {
    if (entry.has(Entry::kProbation) && tolerated <= Entry::kMaxFrequency) return 0;
    if (forced && (entry.frequency() > 1 || entry.has(Entry::kProven))) {
      if (hand_turn_ % kTurnsPerForcedAging != 0) return 0;
      entry.set_frequency(entry.has(Entry::kProven) ? std::max(entry.frequency(), 2U)
                                                    : entry.frequency() - 1);
      entry.clear(Entry::kProven);
      return 0;
    }
    if (entry.frequency() > tolerated) {
      entry.set_frequency(entry.frequency() - 1);
      return 0;
    }
  } else if (policy != Policy::VolatileTtl && tolerated == 0 && session_.random().below(4) != 0) {
    return 0;
  }
  if (may_remove(locked)) return remove(locked, Removal::Evicted);
  if (missed()) under_hand_.push_back(candidate);
  return 0;
}

// It asks for the next chunk's words too.
bool Reclaimer::words_ready(ChunkId chunk) {
  if (!session_.pages().active()) return true;
  const auto word_bytes = [this](ChunkId id) -> std::uint64_t {
    const ClassId size_class =
        id < engine_.geometry().chunks() ? engine_.map().class_of(id) : kNoClass;
    return size_class < kRunClass ? engine_.map().size_class(size_class).first_slot : 0;
  };
  session_.pages().want(engine_.geometry().chunk(chunk + 1), word_bytes(chunk + 1));
  return session_.pages().ready(engine_.geometry().chunk(chunk), word_bytes(chunk));
}

void Reclaimer::prefetch(KeyRef ref) const {
  if (const std::optional<Db> db = engine_.databases().db_of(ref)) {
    const Place place = engine_.databases().place(*db, ref.hash());
    place.lines().prefetch();
  }
}

// Evicting a chunk's last key with a deadline leaves that deadline on record, and the hand would
// walk the chunk in vain at every turn.
void Reclaimer::forget_if_barren(ChunkId chunk) {
  const auto has_deadlines = [&] {
    bool any = false;
    walk(chunk, 0, [&](const Heap& /*heap*/, SlotRef /*slot*/, CommitWord word) {
      return !(any = word.is_head() && word.expires());
    });
    return any;
  };
  if (const Millis earliest = engine_.deadlines().forget(chunk);
      earliest != Deadlines::kNone && has_deadlines())
    engine_.deadlines().note(chunk, earliest);
}

// Sessions take chunks in turn from one counter, and each walks its own.
bool Reclaimer::advance_hand(bool volatile_only, std::uint64_t& chunks_left) {
  const ChunkId chunks = engine_.geometry().chunks();
  for (unsigned barren = 0; under_hand_.empty();) {
    if (hand_index_ == 0 && !std::exchange(hand_waits_, false)) {
      if (chunks_left == 0) return false;
      --chunks_left;
      const std::uint64_t count = engine_.advance_clock_hand();
      hand_chunk_ = static_cast<ChunkId>(count % chunks);
      hand_turn_ = count / chunks + 1;
      if (volatile_only && !engine_.deadlines().may_be_due(hand_chunk_, Deadlines::kNone)) {
        const std::uint64_t passed = std::min<std::uint64_t>(
            engine_.deadlines().first_with_any(hand_chunk_ + 1, chunks) - hand_chunk_ - 1,
            chunks_left);
        if (engine_.skip_clock_hand(count + 1, passed)) chunks_left -= passed;
        continue;
      }
    }
    if (hand_index_ == 0 && !words_ready(hand_chunk_)) {
      hand_waits_ = missed();
      if (hand_waits_) return false;
      continue;
    }
    const bool from_its_start = hand_index_ == 0;
    hand_index_ =
        walk(hand_chunk_, hand_index_, [&](const Heap& heap, SlotRef slot, CommitWord word) {
          if (!word.is_head() || (volatile_only && !word.expires())) return true;
          under_hand_.push_back({KeyRef(word.hash(), heap.number), slot});
          prefetch(under_hand_.back().ref);
          return under_hand_.size() < kHandLookahead;
        });
    if (!volatile_only || !from_its_start || !under_hand_.empty()) continue;
    forget_if_barren(hand_chunk_);
    if (++barren == kBarrenChunks && engine_.databases().expiring_keys() == 0) return false;
  }
  std::reverse(under_hand_.begin(), under_hand_.end());
  return true;
}

}  // namespace dewar::storage
