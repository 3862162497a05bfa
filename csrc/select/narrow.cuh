// Narrowing bins a large boundary bin again, by the leading bits of its keys, until it is small or
// is a plateau: one score many times over.
#pragma once

#include <cmath>

#include "select/rare_paths.cuh"
#include "select/winners.cuh"

namespace dsa::select {

template <Candidates List>
DSA_DEVICE KeyRange keys_in_bin(Workspace workspace, const List& candidates, uint32_t bin) {
  float lowest = score_of(UINT32_MAX), highest = -INFINITY;  // NaN is the highest of all.
  const auto include = [&](float score) {
    lowest = min_unless_nan(lowest, score);
    highest = max_or_nan(highest, score);
  };
  for_each_vector(candidates, [&](int first, const Bytes16& vector) {
    const VectorBins<List> bins = VectorBins<List>::at(workspace, first);
#pragma unroll
    for (int i = 0; i < List::kPerVector; ++i) {
      const uint32_t differences = bins.words[i / 4] ^ bin * 0x01010101u;
      if ((differences & kLastBin << i % 4 * 8) == 0) include(List::element(vector, i));
    }
  });
  for_each_unaligned(candidates, [&](int index, float score) {
    if (workspace.bins()[index] == bin) include(score);
  });
  return block_range(workspace, warp_range({order_key(lowest), order_key(highest)}));
}

// Returns a boundary bin that has at most kMaxBoundaryCandidates, or else is a plateau.
template <class Score, BlockGroup Group>
DSA_DEVICE Boundary narrow(const CandidateList<Score>& candidates, Group& group, int k,
                           Boundary boundary) {
  const Workspace workspace = candidates.workspace;
  KeyRange range;
  for (int round = 0; boundary.within > kMaxBoundaryCandidates; ++round) {
    note_rare_path(RarePath::kFirstNarrowing, round);
    // A range that every thread knows is exchanged too. That gives the barrier between two rounds,
    // and keeps the group's two channels alternating.
    range = round < kTuning.measured_rounds ? keys_in_bin(workspace, candidates, boundary.bin)
                                            : block_range(workspace, range);
    range = group_range(group, range);
    if (range.lowest == range.highest) break;
    const KeyBins bins(range);
    count_candidates(workspace, candidates, bins);
    boundary = find_boundary(workspace, group, candidates.end - candidates.begin, k);
    if (bins.separate_all_keys() || boundary.bin == KeyBins::kLowestBin) break;
    range = bins.keys_of(boundary.bin);
  }
  return boundary;
}

// select_winners() for a boundary bin of any size, which the workspace holds.
template <class Score, BlockGroup Group>
DSA_DEVICE_RARE Winners narrow_and_select(CandidateList<Score> candidates, Group group, int k) {
  const Boundary boundary = narrow(candidates, group, k, candidates.workspace->boundary);
  return select_winners(candidates, group, k, boundary);
}

}  // namespace dsa::select
