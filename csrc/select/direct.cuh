// A direct slice has up to kMaxCandidates scores, and every one of them is a candidate.
#pragma once

#include "select/sample.cuh"
#include "select/winners.cuh"

namespace dsa::select {

// Candidate 0 is at an aligned address, which may lie a few scores before the slice.
template <class Score>
struct DirectCandidates : Slice<Score> {
  int origin;

  DSA_DEVICE explicit DirectCandidates(const Slice<Score>& slice)
      : origin(slice.align_down(slice.begin)) {
    this->scores = computed_once(slice.scores + origin);
    this->begin = slice.begin - origin;
    this->end = slice.end - origin;
  }

  DSA_DEVICE Slice<Score> vectors() const {
    constexpr int kPerVector = Slice<Score>::kPerVector;
    const int first = this->begin > 0 ? min(kPerVector, this->end) : 0;
    return {this->scores, first, max(this->end & -kPerVector, first)};
  }

  DSA_DEVICE int position(int index) const { return origin + index; }
};

// Up to kPreloaded scores are loaded at once, and any others in batches after them.
template <int kPreloaded, class Score, BlockGroup Group>
DSA_DEVICE Winners select_direct(Workspace workspace, const Slice<Score>& row,
                                 const DirectCandidates<Score>& candidates, Group& group, int k) {
  constexpr int kPerVector = Slice<Score>::kPerVector;
  constexpr int kStride = kThreads * kPerVector;
  constexpr int kLoads = kPreloaded / kStride;

  // The sample goes first, so the bins are worked out while the scores arrive.
  float samples[kSamplesPerThread];
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) samples[i] = sample_score(row, i);
  const Slice<Score> whole = candidates.vectors();
  const int first = whole.begin + thread_index() * kPerVector;
  const int left = whole.end - first;
  const Score* own = computed_once(candidates.scores + first);
  Bytes16 vectors[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i)
    vectors[i] = load_vector_if(i * kStride < left, own + i * kStride);
  warp_sync();  // Without it, the compiler delays the loads until their first use.

  const float kth_fraction = k * rough_reciprocal(row.length());
  WarpQuantiles ranks(samples, /*from_bottom=*/kth_fraction > 0.5f);
  ranks.estimate(min(kth_fraction, 1.0f - kth_fraction));
  const LinearBins bins = bins_around(workspace, ranks.estimates, kth_fraction);

#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i * kStride >= left) break;
    count_vector<Slice<Score>>(workspace, bins, first + i * kStride, vectors[i]);
  }
  if (kPreloaded < kMaxCandidates && whole.length() > kPreloaded) {
    count_vectors(workspace, Slice<Score>{whole.scores, whole.begin + kPreloaded, whole.end}, bins);
  }
  count_unaligned(workspace, candidates, bins);
  return select_winners(workspace, candidates, group, k,
                        find_boundary(workspace, group, candidates.length(), k));
}

}  // namespace dsa::select
