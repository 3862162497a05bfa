// Guesses the threshold of a streamed row: the sampled score a safe distance below the k-th.
#pragma once

#include <cmath>

#include "select/histogram.cuh"
#include "select/sample.cuh"

namespace dsa::select {

// A candidate is any score that is not at or below the threshold, so NaN lets every score through.
DSA_DEVICE float no_threshold() { return score_of(0u - 1u); }

struct Guess {
  float threshold;  // Very likely below the k-th score, and not by much.
  LinearBins bins;  // For the scores above it.
  bool is_crowded;  // The threshold would let far too many scores through.
};

// Aligned vectors from all over a slice, which must hold some.
template <class Score>
struct SampledRuns {
  static constexpr int kRun = Slice<Score>::kPerVector;

  Bytes16 runs[kRunsPerThread];

  // In a coarse sample, two lanes take all their runs from the same 64 bytes.
  DSA_DEVICE SampledRuns(const Slice<Score>& slice, uint32_t salt, bool is_coarse) {
    const Slice<Score> whole = slice.vectors();
    const uint32_t count = whole.length() / kRun;
    uint32_t indices[kRunsPerThread];
    if (is_coarse) {
      const uint32_t index =
          sample_index(own_stratum(0, kRunsPerThread, 2) / 2, kRuns / 4, count, salt);
      indices[0] = min(index ^ lane_index() % 2, count - 1);
      indices[1] = min(indices[0] ^ 2, count - 1);
    } else {
#pragma unroll
      for (int i = 0; i < kRunsPerThread; ++i)
        indices[i] = sample_index(own_stratum(i, kRunsPerThread, 1), kRuns, count, salt);
    }
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i)
      runs[i] = whole.vector_at(whole.begin + indices[i] * kRun);
  }

  // Rare passes take one run at a time, because unrolling them spills registers.
  template <int kRunsAtOnce, class Visitor>
  DSA_DEVICE void for_each_score(Visitor visit) const {
    Bytes16 run = runs[0];
    // Read inside the loop, it would make AMD's compiler keep this object on the stack.
    const Bytes16 next = runs[1];
#pragma unroll kRunsAtOnce
    for (int done = 0; done < kRunsPerThread; ++done, run = next) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) visit(Slice<Score>::element(run, i));
    }
  }

  template <int kRunsAtOnce, class Bins>
  DSA_DEVICE Boundary bin_of_rank(Workspace workspace, const Bins& bins, int rank) const {
    for_each_score<kRunsAtOnce>([&](float score) { count_in(workspace, bins(score)); });
    SingleBlock single;
    return find_boundary(workspace, single, kRuns * kRun, rank);
  }

  template <class Bins>
  DSA_DEVICE KeyRange keys_in_bin(Workspace workspace, const Bins& bins, uint32_t bin) const {
    KeyRange keys;
    for_each_score<1>([&](float score) {
      if (bins(score) == bin) keys.include(order_key(score));
    });
    return block_range(workspace, warp_range(keys));
  }
};

// A threshold below this bin would let far more through than `rank` asks for.
DSA_DEVICE bool is_crowded(const Boundary& boundary, int rank) {
  return boundary.within > rank / kTuning.ranks_per_threshold_bin;
}

// Bins the keys of a crowded bin again until the one with `rank` is not crowded, or is a plateau.
template <class Score>
DSA_DEVICE float threshold_within(Workspace workspace, const SampledRuns<Score>& sample,
                                  LinearBins first_bins, int crowded_bin, int rank) {
  KeyRange keys = sample.keys_in_bin(workspace, first_bins, crowded_bin);
  while (keys.lowest != keys.highest) {
    const KeyBins bins(keys);
    const Boundary boundary = sample.template bin_of_rank<1>(workspace, bins, rank);
    keys = sample.keys_in_bin(workspace, bins, boundary.bin);
    if (!is_crowded(boundary, rank)) break;
  }
  return score_of(min(keys.lowest, order_key(INFINITY)) - 1);
}

// With kRefines, the guess is never crowded.
template <bool kRefines, class Score>
DSA_DEVICE Guess guess_threshold(Workspace workspace, const SampledRuns<Score>& sample, int length,
                                 int k) {
  constexpr int kRun = Slice<Score>::kPerVector;
  constexpr int kDraws = kRuns * kTuning.draws_per_run;
  const auto& runs = sample.runs;
  const float kth_fraction = k * rough_reciprocal(length);
  const float draws_above = kth_fraction * kDraws;
  const float threshold_fraction =
      (draws_above + kTuning.threshold_deviations * rough_sqrt(draws_above) +
       kTuning.threshold_extra_draws) /
      kDraws;

  // Lanes take different elements, in case the scores repeat with the period of a vector.
  float samples[kSamplesPerThread];
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) {
    // It picks by value, since a choice between references is compiled as an index into memory.
    const auto pick = [](int bit, uint32_t off, uint32_t on) {
      return lane_index() & bit ? on : off;
    };
    const uint32_t* words = runs[i].words;
    const uint32_t word = pick(2, pick(1, words[0], words[1]), pick(1, words[2], words[3]));
    samples[i] = Slice<Score>::element({word}, 0);
  }
  WarpQuantiles ranks(samples, /*from_bottom=*/false);
  ranks.estimate(kth_fraction);
  ranks.estimate(threshold_fraction + 0.5f / kWarpSize);
  const LinearBins bins = bins_around(workspace, ranks.estimates, kth_fraction);
  const int rank = static_cast<int>(threshold_fraction * (kRuns * kRun));
  const Boundary boundary = sample.template bin_of_rank<kRunsPerThread>(workspace, bins, rank);
  Guess guess{bins.below(boundary.bin), bins.stretched_to(boundary.bin),
              is_crowded(boundary, rank)};
  if (kRefines && guess.is_crowded) {
    guess.threshold = threshold_within(workspace, sample, bins, boundary.bin, rank);
    guess.is_crowded = false;
  }
  return guess;
}

// For the host, which sizes the buffer: the candidates that guess_threshold() aims at in a row of
// this length, and three deviations more.
inline int ordinary_candidates(int length, int k) {
  const float scores_per_draw = static_cast<float>(length) / (kRuns * kTuning.draws_per_run);
  const float above_kth = k / scores_per_draw;
  const float above_threshold = above_kth + kTuning.threshold_deviations * std::sqrt(above_kth) +
                                kTuning.threshold_extra_draws;
  return static_cast<int>((above_threshold + 3 * std::sqrt(above_threshold)) * scores_per_draw);
}

}  // namespace dsa::select
