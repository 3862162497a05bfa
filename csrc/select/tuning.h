// What the selection's speed depends on, with one value for each architecture. No value that
// compiles can change a result.
#pragma once

#include "platform/context.h"

namespace dsa::select {

struct Tuning {
  // A pass over candidates takes this many at once in each thread, and the rest a vector at a time.
  // A larger batch from global memory spills registers. The candidate buffer is short, so most of a
  // larger batch from there would be left over.
  int scores_per_batch;
  int buffered_per_batch;
  int candidates_per_batch;  // In narrowing, which reads from either.

  // These first rounds of narrowing measure the boundary bin's range, at the cost of a pass. The
  // first finds a plateau, and the second finds one that had neighbours, as a masked row's -inf
  // has. What is left is rarely a plateau, so later rounds take the bin's whole span.
  int measured_rounds;
  // From this many winners a lane, testing every bit is faster than searching for the set ones.
  int dense_winners_per_lane;

  // Whether the candidate buffer holds scores beside their positions. Without them it has room for
  // nearly twice as many, and each pass over it reads them from global memory, all at once.
  bool buffers_scores;
  // Whether each lane counts the best bin, which is often the fullest, in a word of its own. That
  // pays where atomics on one word take turns.
  bool spreads_best_bin;

  // A streamed row is sampled in 16-byte runs. Neighbouring scores of real rows are correlated, so
  // a run counts as this many independent draws, not as its 4 or 8 scores.
  int draws_per_run;
  // The threshold lies this many deviations below the k-th score, plus a few draws for the skew of
  // small counts. With 4 and 3, about 3 rows in 100,000 come up short and are read again.
  float threshold_deviations;
  float threshold_extra_draws;
  // The threshold lies below a whole bin of the sample. That bin may add one candidate for every
  // this many that are wanted. More could fill the buffer, which costs more than finer bins do.
  int ranks_per_threshold_bin;
  // Compacting a full buffer takes about as long as streaming this many scores. A threshold that
  // needs it sooner, or more often, is given up for a new sample.
  int scores_per_compaction;

  constexpr bool is_sound() const {
    const bool batches_hold_a_vector =
        scores_per_batch >= 8 && buffered_per_batch >= 4 && candidates_per_batch >= 4;
    const bool threshold_has_a_rank =
        draws_per_run >= 1 && threshold_deviations >= 0 && threshold_extra_draws >= 1;
    return batches_hold_a_vector && threshold_has_a_rank && measured_rounds >= 1 &&
           ranks_per_threshold_bin >= 1 && scores_per_compaction >= 1;
  }
};

// Measured on an H100.
inline constexpr Tuning kNvidiaTuning = {
    .scores_per_batch = 16,
    .buffered_per_batch = 8,
    .candidates_per_batch = 16,
    .measured_rounds = 2,
    .dense_winners_per_lane = 5,
    .buffers_scores = true,
    .spreads_best_bin = false,
    .draws_per_run = 2,
    .threshold_deviations = 4.0f,
    .threshold_extra_draws = 3.0f,
    .ranks_per_threshold_bin = 2,
    .scores_per_compaction = 32 * 1024,
};

// Not measured on an AMD GPU. It narrows in smaller batches than the H100, because rare code is
// inline there and shares its registers. Its buffer holds no scores, because gfx942 has 48 KiB for
// it, and a wait for them would also wait for the next lines: a wave's loads arrive in order.
inline constexpr Tuning kCdnaTuning = {
    .scores_per_batch = 16,
    .buffered_per_batch = 8,
    .candidates_per_batch = 8,
    .measured_rounds = 2,
    .dense_winners_per_lane = 5,
    .buffers_scores = false,
    .spreads_best_bin = true,
    .draws_per_run = 2,
    .threshold_deviations = 4.0f,
    .threshold_extra_draws = 3.0f,
    .ranks_per_threshold_bin = 2,
    .scores_per_compaction = 32 * 1024,
};

static_assert(kNvidiaTuning.is_sound() && kCdnaTuning.is_sound());

inline constexpr Tuning kTuning =
    kArchitecture == Architecture::kCdna ? kCdnaTuning : kNvidiaTuning;

}  // namespace dsa::select
