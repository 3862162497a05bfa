// A slice of up to kMaxItems scores: every one is an item.
#pragma once

#include "kernels/topk/sample.cuh"
#include "kernels/topk/select.cuh"

namespace dsa::topk {

// Item 0 is at an aligned address, which may lie a few scores before the slice.
template <class Score>
struct ResidentItems : Slice<Score> {
  int origin;

  DSA_DEVICE explicit ResidentItems(const Slice<Score>& slice)
      : origin(slice.align_down(slice.begin)) {
    this->scores = pinned(slice.scores + origin);
    this->begin = slice.begin - origin;
    this->end = slice.end - origin;
  }

  DSA_DEVICE Slice<Score> vectors() const {
    constexpr int kPerVector = Slice<Score>::kPerVector;
    const int first = this->begin > 0 ? min(kPerVector, this->end) : 0;
    return {this->scores, first, max(this->end & -kPerVector, first)};
  }

  DSA_DEVICE int position(int item) const { return origin + item; }
};

// Up to kPreloaded scores are loaded at once, and any others in batches after them.
template <int kPreloaded, class Score, class Blocks>
DSA_DEVICE Winners select_resident(const Slice<Score>& row, const ResidentItems<Score>& items,
                                   Blocks& team, int k) {
  constexpr int kPerVector = Slice<Score>::kPerVector;
  constexpr int kStride = kThreads * kPerVector;
  constexpr int kLoads = kPreloaded / kStride;

  // The sample goes first, so the bins are worked out while the scores arrive.
  float samples[kSamplesPerThread];
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) samples[i] = sample_score(row, i);
  const Slice<Score> whole = items.vectors();
  const int first = whole.begin + thread_index() * kPerVector;
  const int left = whole.end - first;
  const Score* own = pinned(items.scores + first);
  Bytes16 vectors[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i)
    vectors[i] = load_vector_if(i * kStride < left, own + i * kStride);
  warp_sync();  // Or the compiler puts the loads off until their first use.

  const float kth_fraction = k * rough_reciprocal(row.length());
  GroupRanks ranks(samples, /*from_bottom=*/kth_fraction > 0.5f);
  ranks.estimate(min(kth_fraction, 1.0f - kth_fraction));
  const LinearBins bins = bins_around(ranks.estimates, kth_fraction);

#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i * kStride >= left) break;
    tally_vector<Slice<Score>>(bins, first + i * kStride, vectors[i]);
  }
  if (kPreloaded < kMaxItems && whole.length() > kPreloaded) {
    tally_vectors(Slice<Score>{whole.scores, whole.begin + kPreloaded, whole.end}, bins);
  }
  tally_loose(items, bins);
  return select(items, team, k, find_crossing(team, items.length(), k));
}

}  // namespace dsa::topk
