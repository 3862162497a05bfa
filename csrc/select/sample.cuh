// Guesses the bins from a sample of the row. A wrong guess costs time and never a winner.
#pragma once

#include "select/bins.cuh"
#include "select/block.cuh"
#include "select/slice.cuh"

namespace dsa::select {

// A scattered index in stratum `stratum` of `strata` equal ones that cover [0, count).
DSA_DEVICE uint32_t sample_index(uint32_t stratum, uint32_t strata, uint32_t count, uint32_t salt) {
  // The 1 keeps stratum 0 from always giving index 0. Real rows score their first few tokens far
  // above the rest.
  const uint32_t seed = stratum + salt + 1;
  const uint32_t jitter = seed * seed * 0x9e3779b1u;
  const uint32_t fraction = stratum * (UINT32_MAX / strata + 1) + jitter / strata;
  return static_cast<uint32_t>(uint64_t{fraction} * count >> 32);
}

inline constexpr int kSamplesPerThread = kSamples / kThreads;

// A subsample is one sample from each lane of a warp. Strata are numbered so that its runs, of
// `lanes_per_run` lanes each, span the whole row.
DSA_DEVICE int own_stratum(int sample, int per_thread, int lanes_per_run) {
  return (lane_index() / lanes_per_run * kWarps + warp_index()) * per_thread + sample;
}

// The warp's `rank`-th highest key, from 1, by quickselect. No two lanes have the same key.
DSA_DEVICE uint32_t key_of_rank(uint32_t key, int rank) {
  LaneMask open = ~LaneMask{0};
  uint32_t pivot;
  int pivot_rank;
  do {
    pivot = read_lane(key, lowest_one(open));
    const LaneMask higher = ballot(key > pivot), lower = ballot(key < pivot);
    pivot_rank = count_ones(higher) + 1;
    open &= pivot_rank > rank ? higher : lower;
  } while (pivot_rank != rank);
  return pivot;
}

// Finds quantiles of each of a warp's subsamples. Where a warp's maximum is one instruction, it
// steps down through their keys.
struct WarpQuantiles {
  static constexpr uint32_t kLaneBits = kWarpSize - 1;  // They make a plateau's keys distinct.

  uint32_t keys[kSamplesPerThread];
  // This lane's key minus the key reached. It wraps round, so the next key down has the largest.
  uint32_t gaps[kSamplesPerThread];
  uint32_t flip;  // All ones to count up from the bottom instead.
  int rank = 0;
  KeyRange estimates;

  DSA_DEVICE WarpQuantiles(const float (&samples)[kSamplesPerThread], bool from_bottom)
      : flip(from_bottom ? UINT32_MAX : 0) {
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; ++i) {
      gaps[i] = keys[i] = ((order_key(samples[i]) ^ flip) & ~kLaneBits) | lane_index();
    }
  }

  // Adds the keys that lie `fraction` of the way down. Fractions must come in rising order.
  DSA_DEVICE void estimate(float fraction) {
    const int goal = min(max(static_cast<int>(fraction * kWarpSize + 0.83f), 1), kWarpSize);
#pragma unroll 1
    for (; kReducesInOneStep && rank < goal; ++rank) {
#pragma unroll
      for (uint32_t& gap : gaps) gap -= warp_max(gap);
    }
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; ++i) {
      const uint32_t key =
          (kReducesInOneStep ? keys[i] - gaps[i] : key_of_rank(keys[i], in_scalar_register(goal))) ^
          flip;
      if (is_moderate(key)) estimates.include(key);
    }
  }
};

// Each subsample estimates a quantile, and the answers scatter around the truth. The bins span them
// all, with a margin. Every block of a group gets the same bins.
DSA_DEVICE LinearBins bins_around(Workspace workspace, KeyRange estimates, float kth_fraction) {
  estimates = block_range(workspace, estimates);
  if (estimates.lowest > estimates.highest) estimates = {order_key(-1.0f), order_key(1.0f)};
  const float top = score_of(estimates.highest | WarpQuantiles::kLaneBits);
  const float bottom = score_of(estimates.lowest & ~WarpQuantiles::kLaneBits);
  const float span = top - bottom;
  const bool kth_may_beat_sample = kth_fraction * kSamples < 4.0f;
  return {top + span * (kth_may_beat_sample ? 1.0f : 0.25f), bottom - span * 0.25f};
}

// In runs of four lanes, which cost a quarter of the memory requests.
template <class Score>
DSA_DEVICE float sample_score(const Slice<Score>& row, int sample) {
  constexpr int kRun = 4;
  const uint32_t index =
      sample_index(own_stratum(sample, kSamplesPerThread, kRun), kSamples / kRun, row.length(), 0);
  return row[min<int>(row.begin + index / kRun * kRun + lane_index() % kRun, row.end - 1)];
}

}  // namespace dsa::select
