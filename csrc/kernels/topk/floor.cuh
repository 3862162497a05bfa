// Guesses the floor of a streamed row: the sampled score a safe distance below the k-th.
#pragma once

#include "kernels/topk/sample.cuh"

namespace dsa::topk {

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

  static_assert(kSamplesPerThread == 2);
  Bytes16 runs[kSamplesPerThread];

  // In a thrifty sample, two lanes take all their runs from the same 64 bytes.
  DSA_DEVICE SampledRuns(const Slice<Score>& slice, uint32_t salt, bool is_thrifty) {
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

  // Rare passes take one run at a time. Unrolled, they would keep what they share, and spill.
  template <int kRunsAtOnce, class Visitor>
  DSA_DEVICE void for_each_score(Visitor visit) const {
    Bytes16 run = runs[0];
    // Read inside the loop, it would make AMD's compiler keep this object on the stack.
    const Bytes16 next = runs[1];
#pragma unroll kRunsAtOnce
    for (int done = 0; done < kSamplesPerThread; ++done, run = next) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) visit(Slice<Score>::element(run, i));
    }
  }

  template <int kRunsAtOnce, class Bins>
  DSA_DEVICE Crossing bin_of_rank(const Bins& bins, int rank) const {
    for_each_score<kRunsAtOnce>([&](float score) { count_in(bins(score)); });
    Solo solo;
    return find_crossing(solo, kSamples * kRun, rank);
  }

  template <class Bins>
  DSA_DEVICE KeyRange keys_in_bin(const Bins& bins, uint32_t bin) const {
    KeyRange keys;
    for_each_score<1>([&](float score) {
      if (bins(score) == bin) keys.include(order_key(score));
    });
    return block_range(warp_range(keys));
  }
};

// A floor below this bin would let far more through than `rank` asks for.
DSA_DEVICE bool is_crowded(const Crossing& crossing, int rank) {
  return crossing.within > rank / kRanksPerFloorBin;
}

// Bins the keys of a crowded bin again until the one with `rank` is not crowded, or is a plateau.
template <class Score>
DSA_DEVICE float floor_within(KeyRange keys, const SampledRuns<Score>& sample, int rank) {
  while (keys.lowest != keys.highest) {
    const KeyBins bins(keys);
    const Crossing crossing = sample.template bin_of_rank<1>(bins, rank);
    keys = sample.keys_in_bin(bins, crossing.bin);
    if (!is_crowded(crossing, rank)) break;
  }
  return score_of(min(keys.lowest, order_key(INFINITY)) - 1);
}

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
  const int rank = static_cast<int>(floor_fraction * (kSamples * kRun));
  const Crossing crossing = sample.template bin_of_rank<kSamplesPerThread>(bins, rank);
  Guess guess{bins.below(crossing.bin), bins.stretched_to(crossing.bin)};
  if (is_crowded(crossing, rank)) [[unlikely]] {
    guess.floor = floor_within(sample.keys_in_bin(bins, crossing.bin), sample, rank);
  }
  return guess;
}

}  // namespace dsa::topk
