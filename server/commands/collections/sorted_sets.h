// What the three files of sorted-set commands share.
#pragma once

#include "server/commands/collections/collections.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {

// Redis's small sorted sets drop the sign of a zero score, so Dewar drops it from every stored
// score.
inline double stored_score(double score) { return score == 0 ? 0 : score; }

// How members go into a reply.
enum class ScoreLayout : std::uint8_t { MembersOnly, Flat, Pairs };

// What WITHSCORES gives: pairs in RESP3, and a flat array in RESP2.
inline ScoreLayout score_layout(const Context& c, bool with_scores) {
  if (!with_scores) return ScoreLayout::MembersOnly;
  return c.reply.resp3() ? ScoreLayout::Pairs : ScoreLayout::Flat;
}

inline void begin_scored(Context& c, ScoreLayout layout, std::size_t members) {
  c.reply.array(layout == ScoreLayout::Flat ? members * 2 : members);
}

inline void write_scored(Context& c, ScoreLayout layout, std::string_view member, double score) {
  if (layout == ScoreLayout::Pairs) c.reply.array(2);
  c.reply.bulk(member);
  if (layout != ScoreLayout::MembersOnly) c.reply.real(score);
}

}  // namespace dewar::server
