// A slice too long to be resident: only the scores above a guessed floor become items.
//
// Every winner survives if at least k scores lie above the floor, and the selection counts them.
// The two ways for the guess to be wrong:
//   Too low: the list fills. It is cut back to its best k, whose lowest is a floor that is certain.
//            If little has been read, it is cheaper to step over a plateau, or to start again.
//   Too high: fewer than k survive, and the slice is read again.
// The second attempt draws its sample by the clock, so that no input can be made to defeat it; the
// third has no floor, and cannot fail.
#pragma once

#include "kernels/topk/filter.cuh"
#include "kernels/topk/floor.cuh"
#include "kernels/topk/select.cuh"

namespace dsa::topk {

// Keeps the best k and returns their lowest score. A later score that only equals it loses the tie.
template <class Score>
DSA_DEVICE float cut_back(Survivors<Score>& survivors, const LinearBins& bins, int k) {
  constexpr int kPerThread = kMaxK / kThreads;
  Solo solo;
  tally(survivors, bins);
  select(survivors, solo, k, find_crossing(solo, survivors.end, k));

  int32_t positions[kPerThread];
  float scores[kPerThread];
  KeyRange kept;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int item = listed_winners()[min(thread_index() + i * kThreads, k - 1)];
    positions[i] = survivors.positions()[item];
    scores[i] = survivors.scores()[item];
    kept.include(order_key(scores[i]));
  }
  kept = block_range(warp_range(kept));  // Its barrier parts the reads above from the writes below.
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (thread_index() + i * kThreads >= k) break;
    survivors.positions()[thread_index() + i * kThreads] = positions[i];
    survivors.scores()[thread_index() + i * kThreads] = scores[i];
  }
  survivors.end = k;
  return score_of(kept.lowest);
}

// The lowest score that passes a floor.
DSA_DEVICE float just_above(float floor) {
  return floor != floor ? -INFINITY : score_of(number_key(floor) + 1);
}

// Whether a full list has many of that score, as far as one look from each thread can tell.
template <class Score>
DSA_DEVICE bool is_under_plateau(float floor, const Survivors<Score>& survivors) {
  const float score = survivors[thread_index() * (survivors.capacity / kThreads)];
  return block_any(score == just_above(floor));
}

// Takes over from a first attempt that filled the list and stopped at `next`, or that reached the
// end and came up short. Leaves a list that holds the slice's winners, and returns its length.
template <class Score>
DSA_DEVICE_RARE int recover(Slice<Score> slice, int next, Guess guess, int k,
                            Survivors<Score> survivors) {
  survivors.capacity = in_vector_register(survivors.capacity);
  int attempt = 0, cutbacks = 0;
  do {
    const bool is_short = next == slice.end;
    // Reading it again would cost no more than the cutbacks so far and the one that is due.
    const bool has_read_little = cutbacks >= (next - slice.begin) / kScoresPerCutback;
    if (!is_short && has_read_little && cutbacks == 0 && is_under_plateau(guess.floor, survivors)) {
      // A cutback with no selection: the first k survivors beat every later score on the plateau.
      guess.floor = just_above(guess.floor);
      survivors.end = k;
      ++cutbacks;
      next = survivors.position(k - 1) + 1;
    } else if (is_short || (attempt == 0 && has_read_little)) {
      guess =
          guess_floor(SampledRuns(slice, clock_ticks(), /*is_thrifty=*/false), slice.length(), k);
      if (++attempt > 1) guess.floor = no_floor();
      next = slice.begin;
      survivors.end = 0;
    } else {
      guess.floor = cut_back(survivors, guess.bins, k);
      ++cutbacks;
      if (guess.floor != guess.floor) next = slice.end;  // Nothing later can beat k NaNs.
    }
    const Slice<Score> rest{slice.scores, next, slice.end};
    next = filter(rest, Tile(rest), guess.floor, survivors);
  } while (next != slice.end || survivors.end < k);
  return survivors.end;
}

// The team shares the first floor, and needs k survivors between its blocks. A later floor is one
// block's own, and needs k in that block. The first bins serve throughout, being shared too.
template <class Score, class Blocks>
DSA_DEVICE Winners select_streamed(const Slice<Score>& row, const Slice<Score>& slice, Blocks& team,
                                   int k, Survivors<Score>& survivors) {
  const SampledRuns sample(row, 0, !Blocks::kShares && gridDim.x >= kThriftySampleRows);
  const Tile first_tile(slice);
  warp_sync();  // Or the compiler puts the loads off until their first use.
  const Guess guess = guess_floor(sample, row.length(), k);
  const int next = filter(slice, first_tile, guess.floor, survivors);
  if (next != slice.end) [[unlikely]]
    survivors.end = recover(slice, next, guess, k, survivors);
  tally(survivors, guess.bins);
  Crossing crossing = find_crossing(team, survivors.end, k);
  if (crossing.bin == kBins) [[unlikely]] {
    team_range(team, {});  // Keeps the team's two mailboxes alternating.
    survivors.end = recover(slice, slice.end, guess, k, survivors);
    tally(survivors, guess.bins);
    crossing = find_crossing(team, survivors.end, k);
  }
  return select(survivors, team, k, crossing);
}

}  // namespace dsa::topk
