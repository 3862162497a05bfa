// What a streamed slice does when its guessed threshold turns out wrong. Few rows need any of it.
//
// If at least k scores lie above the threshold, every winner does, and the histogram counts them.
// The guess can be wrong in three ways:
//   Crowded:  many sampled scores lie just above it. The sample is binned more finely.
//   Too low:  the buffer fills. It is compacted to its best k, and the lowest of those is a safe
//             threshold. If little has been read, it is cheaper to skip a plateau or start again.
//   Too high: fewer than k pass, and the slice is read again.
// The second attempt draws its sample by the clock, so that no input can be made to defeat it. The
// third has no threshold, and cannot fail.
#pragma once

#include "select/filter.cuh"
#include "select/narrow.cuh"
#include "select/rare_paths.cuh"
#include "select/threshold.cuh"

namespace dsa::select {

// How far a streamed slice has come.
template <class Score>
struct Stream {
  Slice<Score> row;
  Slice<Score> slice;
  bool is_sample_coarse;
  Guess guess;
  int next;  // The first position that has not been judged.
  CandidateBuffer<Score> buffer;
};

// Keeps the best k and returns their lowest score. A later score that only equals it loses the tie.
template <class Score>
DSA_DEVICE float compact(CandidateBuffer<Score>& buffer, const LinearBins& bins, int k) {
  constexpr int kPerThread = kMaxK / kThreads;
  const Workspace workspace = buffer.workspace;
  SingleBlock single;
  count_buffered(buffer, bins);
  // It is all inline, because a call from one rare function to another spills registers.
  const auto candidates = CandidateList<Score>::of(buffer);
  const Boundary boundary = find_boundary(workspace, single, buffer.end, k);
  select_winners(candidates, single, k, narrow(candidates, single, k, boundary));

  int32_t positions[kPerThread];
  float scores[kPerThread];
  KeyRange kept;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int index = workspace.winners()[min(thread_index() + i * kThreads, k - 1)];
    positions[i] = buffer.positions()[index];
    scores[i] = buffer[index];
    kept.include(order_key(scores[i]));
  }
  kept =
      block_range(workspace, warp_range(kept));  // Its barrier separates the reads from the writes.
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (thread_index() + i * kThreads >= k) break;
    buffer.positions()[thread_index() + i * kThreads] = positions[i];
    if (kTuning.buffers_scores) buffer.scores()[thread_index() + i * kThreads] = scores[i];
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
  const bool is_hit = score == just_above(threshold);
  return kReducesInOneStep ? block_any(is_hit)
                           : block_prefix(buffer.workspace, is_hit, 1).total > 0;
}

// Reads on to the end of the slice, from a guess that was crowded, filled the buffer, or reached
// the end and came up short.
//
// The whole group has the same first threshold, which k scores of the row must pass. A later
// threshold is one block's own, and k scores of its slice must pass it.
template <class Score>
DSA_DEVICE void recover(Stream<Score>& stream, int k) {
  auto& [row, slice, is_sample_coarse, guess, next, buffer] = stream;
  int attempt = 0, compactions = 0;
  bool is_first_threshold;
  do {
    is_first_threshold = guess.is_crowded;
    const bool is_short = next == slice.end;
    // Reading it again would cost no more than the compactions so far and the next one.
    const bool has_read_little =
        compactions >= (next - slice.begin) / kTuning.scores_per_compaction;
    if (!is_first_threshold && !is_short && has_read_little && compactions == 0 &&
        is_under_plateau(guess.threshold, buffer)) {
      // No selection is needed: the first k candidates beat every later score on the plateau.
      note_rare_path(RarePath::kSkipPlateau);
      guess.threshold = just_above(guess.threshold);
      buffer.end = k;
      ++compactions;
      next = buffer.position(k - 1) + 1;
    } else if (is_first_threshold || is_short || (attempt == 0 && has_read_little)) {
      const Slice<Score> sampled = is_first_threshold ? row : slice;
      const SampledRuns sample(sampled, is_first_threshold ? 0 : clock_ticks(),
                               is_first_threshold && is_sample_coarse);
      guess = guess_threshold</*kRefines=*/true>(buffer.workspace, sample, sampled.length(), k);
      attempt += !is_first_threshold;
      if (attempt > 1) guess.threshold = no_threshold();
      note_rare_path(attempt == 0   ? RarePath::kRefineThreshold
                     : attempt == 1 ? RarePath::kSampleAgain
                                    : RarePath::kDropThreshold);
      next = slice.begin;
      buffer.end = 0;
    } else {
      note_rare_path(RarePath::kCompact);
      guess.threshold = compact(buffer, guess.bins, k);
      ++compactions;
      if (guess.threshold != guess.threshold) next = slice.end;  // Nothing later can beat k NaNs.
    }
    const Slice<Score> rest{slice.scores, next, slice.end};
    next = filter(rest, Lines(rest), guess.threshold, buffer);
  } while (next != slice.end || (buffer.end < k && !is_first_threshold));
}

struct Recovered {
  int buffer_end;
  uint32_t phases;  // Of the group.
};

// Leaves a boundary bin in the workspace, with at least k candidates in the group. If the stream is
// at its end, the group has just counted fewer.
template <class Score, BlockGroup Group>
DSA_DEVICE_RARE Recovered recover_and_count(Stream<Score> stream, Group group, int k) {
  CandidateBuffer<Score>& buffer = stream.buffer;
  buffer.capacity = in_vector_register(buffer.capacity);
  const LinearBins shared_bins = stream.guess.bins;  // Every block must count in the same ones.
  for (bool has_counted = stream.next == stream.slice.end;; has_counted = true) {
    if (has_counted) group_range(group, {});  // Keeps the group's two channels alternating.
    recover(stream, k);
    count_buffered(buffer, shared_bins);
    if (find_boundary(buffer.workspace, group, buffer.end, k).bin < kBins) break;
  }
  if constexpr (Group::kCanShare) return {buffer.end, group.phases};
  return {buffer.end, 0};
}

}  // namespace dsa::select
