// A direct slice has up to kMaxCandidates scores, and every one of them is a candidate.
#pragma once

#include "select/candidate_list.cuh"
#include "select/histogram.cuh"
#include "select/sample.cuh"

namespace dsa::select {

// The same candidates in vectors of 16 bytes, whatever their type.
template <class Score>
struct DirectVectors : Slice<Score> {
  DSA_DEVICE Slice<Score> vectors() const {
    constexpr int kPerVector = Slice<Score>::kPerVector;
    const int first = this->begin > 0 ? min(kPerVector, this->end) : 0;
    return {this->scores, first, max(this->end & -kPerVector, first)};
  }
};

// Guesses the bins and counts every score. Up to kPreloaded are loaded at once, and any others in
// batches after them.
template <int kPreloaded, class Score>
DSA_DEVICE void count_direct(const Slice<Score>& row, const CandidateList<Score>& list, int k) {
  const Workspace workspace = list.workspace;
  const DirectVectors<Score> candidates{{computed_once(list.scores), list.begin, list.end}};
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
  Bytes16 vectors[kLoads];
  load_vectors_within<kStride, /*kMayStartEarly=*/false>(vectors, whole.scores, whole.begin,
                                                         whole.end, first);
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
}

}  // namespace dsa::select
