// A streamed slice is too long to be direct, so only its scores above a guessed threshold become
// candidates.
//
// If at least k scores lie above the threshold, every winner does, and the histogram counts them.
// The guess can be wrong in two ways:
//   Too low:  the buffer fills. It is compacted to its best k, and the lowest of those is a safe
//             threshold. If little has been read, it is cheaper to skip a plateau or start again.
//   Too high: fewer than k pass, and the slice is read again.
// The second attempt draws its sample by the clock, so that no input can be made to defeat it. The
// third has no threshold, and cannot fail.
#pragma once

#include "select/filter.cuh"
#include "select/threshold.cuh"
#include "select/winners.cuh"

namespace dsa::select {

// Keeps the best k and returns their lowest score. A later score that only equals it loses the tie.
template <class Score>
DSA_DEVICE float compact(CandidateBuffer<Score>& buffer, const LinearBins& bins, int k) {
  constexpr int kPerThread = kMaxK / kThreads;
  const Workspace workspace = buffer.workspace;
  SingleBlock single;
  count_candidates(workspace, buffer, bins);
  select_winners(workspace, buffer, single, k, find_boundary(workspace, single, buffer.end, k));

  int32_t positions[kPerThread];
  float scores[kPerThread];
  KeyRange kept;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int index = workspace.winners()[min(thread_index() + i * kThreads, k - 1)];
    positions[i] = buffer.positions()[index];
    scores[i] = buffer.scores()[index];
    kept.include(order_key(scores[i]));
  }
  kept =
      block_range(workspace, warp_range(kept));  // Its barrier separates the reads from the writes.
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (thread_index() + i * kThreads >= k) break;
    buffer.positions()[thread_index() + i * kThreads] = positions[i];
    buffer.scores()[thread_index() + i * kThreads] = scores[i];
  }
  buffer.end = k;
  return score_of(kept.lowest);
}

// The lowest score that passes a threshold.
DSA_DEVICE float just_above(float threshold) {
  return threshold != threshold ? -INFINITY : score_of(number_key(threshold) + 1);
}

// Whether a full buffer seems to hold a plateau at the lowest score that passes the threshold. Each
// thread looks at one candidate, and one hit is enough.
template <class Score>
DSA_DEVICE bool is_under_plateau(float threshold, const CandidateBuffer<Score>& buffer) {
  const float score = buffer[thread_index() * (buffer.capacity / kThreads)];
  return block_any(score == just_above(threshold));
}

// Takes over from a first attempt that filled the buffer and stopped at `next`, or that reached the
// end and came up short. Leaves the slice's winners among those in the buffer, and returns how many
// the buffer holds.
template <class Score>
DSA_DEVICE_RARE int recover(Slice<Score> slice, int next, Guess guess, int k,
                            CandidateBuffer<Score> buffer) {
  buffer.capacity = in_vector_register(buffer.capacity);
  int attempt = 0, compactions = 0;
  do {
    const bool is_short = next == slice.end;
    // Reading it again would cost no more than the compactions so far and the next one.
    const bool has_read_little =
        compactions >= (next - slice.begin) / kTuning.scores_per_compaction;
    if (!is_short && has_read_little && compactions == 0 &&
        is_under_plateau(guess.threshold, buffer)) {
      // No selection is needed: the first k candidates beat every later score on the plateau.
      guess.threshold = just_above(guess.threshold);
      buffer.end = k;
      ++compactions;
      next = buffer.position(k - 1) + 1;
    } else if (is_short || (attempt == 0 && has_read_little)) {
      guess =
          guess_threshold(buffer.workspace, SampledRuns(slice, clock_ticks(), /*is_coarse=*/false),
                          slice.length(), k);
      if (++attempt > 1) guess.threshold = no_threshold();
      next = slice.begin;
      buffer.end = 0;
    } else {
      guess.threshold = compact(buffer, guess.bins, k);
      ++compactions;
      if (guess.threshold != guess.threshold) next = slice.end;  // Nothing later can beat k NaNs.
    }
    const Slice<Score> rest{slice.scores, next, slice.end};
    next = filter(rest, Tile(rest), guess.threshold, buffer);
  } while (next != slice.end || buffer.end < k);
  return buffer.end;
}

// The whole group has the same first threshold, which k scores of the row must pass. A later
// threshold is one block's own, and k scores of its slice must pass it. The bins stay the first
// ones, because every block must have the same.
template <class Score, BlockGroup Group>
DSA_DEVICE Winners select_streamed(const Slice<Score>& row, const Slice<Score>& slice, Group& group,
                                   int k, bool is_sample_coarse, CandidateBuffer<Score>& buffer) {
  const Workspace workspace = buffer.workspace;
  const SampledRuns sample(row, 0, is_sample_coarse);
  const Tile first_tile(slice);
  warp_sync();  // Without it, the compiler delays the loads until their first use.
  const Guess guess = guess_threshold(workspace, sample, row.length(), k);
  const int next = filter(slice, first_tile, guess.threshold, buffer);
  if (next != slice.end) [[unlikely]]
    buffer.end = recover(slice, next, guess, k, buffer);
  count_candidates(workspace, buffer, guess.bins);
  Boundary boundary = find_boundary(workspace, group, buffer.end, k);
  if (boundary.bin == kBins) [[unlikely]] {
    group_range(group, {});  // Keeps the group's two channels alternating.
    buffer.end = recover(slice, slice.end, guess, k, buffer);
    count_candidates(workspace, buffer, guess.bins);
    boundary = find_boundary(workspace, group, buffer.end, k);
  }
  return select_winners(workspace, buffer, group, k, boundary);
}

}  // namespace dsa::select
