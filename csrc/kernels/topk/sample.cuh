// Guesses from a sample of the row. A wrong guess costs time and never a winner.
#pragma once

#include "kernels/topk/bins.cuh"

namespace dsa::topk {

// A scattered place in stratum `stratum` of `strata` equal ones that cover [0, count).
DSA_DEVICE uint32_t sample_place(uint32_t stratum, uint32_t strata, uint32_t count, uint32_t salt) {
  // Never position 0 on purpose: real rows score their first few tokens far above the rest.
  const uint32_t seed = stratum + salt + 1;
  const uint32_t jitter = seed * seed * 0x9e3779b1u;
  const uint32_t fraction = stratum * (UINT32_MAX / strata + 1) + jitter / strata;
  return static_cast<uint32_t>(uint64_t{fraction} * count >> 32);
}

inline constexpr int kSamples = kThreads * kSamplesPerThread;

// A group is one sample from each lane of a warp. Strata are dealt so that each group's runs, of
// `lanes_per_run` lanes each, span the whole row.
DSA_DEVICE int own_stratum(int sample, int lanes_per_run) {
  return (lane_index() / lanes_per_run * kWarps + warp_index()) * kSamplesPerThread + sample;
}

// Counts down the keys of each of a warp's groups.
struct GroupRanks {
  static constexpr uint32_t kLaneBits = kWarpSize - 1;  // They make a plateau's keys distinct.

  uint32_t keys[kSamplesPerThread];
  // From the key reached to this lane's. It wraps, so that of the next key down is the largest.
  uint32_t gaps[kSamplesPerThread];
  uint32_t flip;  // All ones to count up from the bottom instead.
  int rank = 0;
  KeyRange estimates;

  DSA_DEVICE GroupRanks(const float (&samples)[kSamplesPerThread], bool from_bottom)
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
    for (; rank < goal; ++rank) {
#pragma unroll
      for (uint32_t& gap : gaps) gap -= warp_max(gap);
    }
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; ++i) {
      const uint32_t key = (keys[i] - gaps[i]) ^ flip;
      if (is_moderate(key)) estimates.include(key);
    }
  }
};

// Each group estimates a quantile from its own samples, and the answers scatter around the
// truth. Bins span them all, with a margin. Every block of a team gets the same bins.
DSA_DEVICE LinearBins bins_around(KeyRange estimates, float kth_fraction) {
  estimates = block_range(estimates);
  if (estimates.lowest > estimates.highest) estimates = {order_key(-1.0f), order_key(1.0f)};
  const float top = score_of(estimates.highest | GroupRanks::kLaneBits);
  const float bottom = score_of(estimates.lowest & ~GroupRanks::kLaneBits);
  const float span = top - bottom;
  const bool kth_may_beat_sample = kth_fraction * kSamples < 4.0f;
  return {top + span * (kth_may_beat_sample ? 1.0f : 0.25f), bottom - span * 0.25f};
}

// In runs of four lanes, which cost a quarter of the memory requests.
template <class Score>
DSA_DEVICE float sample_score(const Slice<Score>& row, int sample) {
  constexpr int kRun = 4;
  const uint32_t place = sample_place(own_stratum(sample, kRun), kSamples / kRun, row.length(), 0);
  return row[min<int>(row.begin + place / kRun * kRun + lane_index() % kRun, row.end - 1)];
}

// A survivor is any score that is not at or below the floor, so NaN lets every score through.
DSA_DEVICE float no_floor() { return score_of(0u - 1u); }

struct Guess {
  float floor;      // Very likely below the k-th score, and not by much.
  LinearBins bins;  // For the scores above it.
};

// Aligned vectors from all over a slice, which must hold some.
template <class Score>
struct SampledRuns {
  static constexpr int kRun = Slice<Score>::kPerVector;

  Bytes16 runs[kSamplesPerThread];

  // In a thrifty sample, two lanes take all their runs from the same 64 bytes.
  DSA_DEVICE SampledRuns(const Slice<Score>& slice, uint32_t salt, bool is_thrifty) {
    static_assert(kSamplesPerThread == 2);
    const Slice<Score> whole = slice.vectors();
    const uint32_t count = whole.length() / kRun;
    uint32_t places[kSamplesPerThread];
    if (is_thrifty) {
      const uint32_t place = sample_place(own_stratum(0, 2) / 2, kSamples / 4, count, salt);
      places[0] = min(place ^ lane_index() % 2, count - 1);
      places[1] = min(places[0] ^ 2, count - 1);
    } else {
#pragma unroll
      for (int i = 0; i < kSamplesPerThread; ++i)
        places[i] = sample_place(own_stratum(i, 1), kSamples, count, salt);
    }
#pragma unroll
    for (int i = 0; i < kSamplesPerThread; ++i)
      runs[i] = whole.vector_at(whole.begin + places[i] * kRun);
  }
};

template <class Score>
DSA_DEVICE Guess guess_floor(const SampledRuns<Score>& sample, int length, int k) {
  constexpr int kRun = Slice<Score>::kPerVector;
  constexpr int kDraws = kSamples * kDrawsPerRun;
  const auto& runs = sample.runs;
  const float kth_fraction = k * rough_reciprocal(length);
  const float draws_above = kth_fraction * kDraws;
  const float floor_fraction =
      (draws_above + kFloorDeviations * rough_sqrt(draws_above) + kFloorExtraDraws) / kDraws;

  // Lanes take different elements, lest the row have a period that the vectors share.
  float samples[kSamplesPerThread];
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) {
    // By value: a choice between the words themselves would be compiled as an index into memory.
    const auto pick = [](int bit, uint32_t off, uint32_t on) {
      return lane_index() & bit ? on : off;
    };
    const uint32_t* words = runs[i].words;
    const uint32_t word = pick(2, pick(1, words[0], words[1]), pick(1, words[2], words[3]));
    samples[i] = Slice<Score>::element({word}, 0);
  }
  GroupRanks ranks(samples, /*from_bottom=*/false);
  ranks.estimate(kth_fraction);
  ranks.estimate(floor_fraction + 0.5f / kWarpSize);
  const LinearBins bins = bins_around(ranks.estimates, kth_fraction);
#pragma unroll
  for (const Bytes16& run : runs) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) count_in(bins(Slice<Score>::element(run, i)));
  }
  Solo solo;
  const int floor_rank = static_cast<int>(floor_fraction * (kSamples * kRun));
  const int bin = find_crossing(solo, kSamples * kRun, floor_rank).bin;
  if (bin >= static_cast<int>(kLastBin)) return {no_floor(), bins};
  return {bins.below(bin), bins.stretched_to(bin)};
}

}  // namespace dsa::topk
