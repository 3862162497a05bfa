// Exact selection of a row's k best scores, by one block or a group of them. This is the header
// that a kernel includes. docs/topk-algorithm.md walks through the stages.
//
// The selection knows no op's parameters and no grid. Its caller provides:
//   - One-dimensional blocks of exactly kThreads threads, all of which make the call.
//   - A Workspace of shared memory (workspace.cuh), whose histogram it has cleared.
//   - The row, as a Slice of scores in global memory, for k from 1 to kMaxK. Every
//     block of the group samples the whole row, and reads scores twice. So all of the row must be
//     visible to each, and must not change until the winners have been read.
//   - A BlockGroup (block_group.cuh), small enough that slices_exceed(0, row length, its size).
//     Its members pass the same row, k and options. A ClusterGroup serves one selection: its
//     GroupExchange must be opened again, with the barriers that follow, before another.
//     A row of at most k has a group of one block. In a larger one, a member may get no winner.
// The bins rely on denormals, so the compiler must not flush them.
#pragma once

#include "select/direct.cuh"
#include "select/recovery.cuh"

namespace dsa::select {

// What a block has selected. Its `count` winners come after `before` of its group's earlier blocks,
// in position order. They stay in the workspace until the block's next selection.
template <class Score>
struct Selection : Winners {
  CandidateList<Score> candidates;

  DSA_DEVICE int position(int winner) const { return candidates.position(index(winner)); }
  DSA_DEVICE float score(int winner) const { return candidates[index(winner)]; }
  DSA_DEVICE int index(int winner) const { return candidates.workspace.winners()[winner]; }
};

// Every score of a row of at most k wins, and none is read.
template <class Score>
DSA_DEVICE Selection<Score> select_all(Workspace workspace, const Slice<Score>& row) {
#pragma unroll 1
  for (int i = thread_index(); i < row.length(); i += kThreads) workspace.winners()[i] = i;
  __syncthreads();
  return {{0, row.length()}, {workspace, 0, row.scores + row.begin, row.begin, 0, row.length()}};
}

struct StreamOptions {
  int buffer_capacity;    // Workspace::buffer_capacity(bytes), where bytes >= kLeastBytes.
  bool is_sample_coarse;  // Draws the sample from a quarter as many cache lines, to save traffic.
};

// The first pass over a slice that is too long to be direct. Its scores above a guessed threshold
// become the candidates. Returns whether it reached the end.
template <class Score>
DSA_DEVICE bool filter_by_guess(Stream<Score>& stream, int k) {
  const SampledRuns sample(stream.row, 0, stream.is_sample_coarse);
  const Lines first_lines(stream.slice);
  warp_sync();  // Without it, the compiler delays the loads until their first use.
  stream.guess =
      guess_threshold</*kRefines=*/false>(stream.buffer.workspace, sample, stream.row.length(), k);
  if (stream.guess.is_crowded) [[unlikely]]
    return false;
  stream.next = filter(stream.slice, first_lines, stream.guess.threshold, stream.buffer);
  return stream.next == stream.slice.end;
}

// A server runs this once in a layer, from cold instruction caches, so its size is its speed. The
// two kinds of slice share every stage that they can. What few rows need is out of line, and
// finishes the selection itself: a call that came back to it would cost this path registers.
template <class Score, BlockGroup Group>
DSA_DEVICE Selection<Score> select_row(Workspace workspace, const Slice<Score>& row, Group& group,
                                       int k, const StreamOptions& options) {
  if (row.length() <= k) return select_all(workspace, row);
  Slice<Score> slice = row;
  int longest_slice = row.length();
  if (group.size_bits > 0) {
    longest_slice = row.stride_among(group.size_bits);
    slice = row.slice(group.member, longest_slice);
  }
  // It is the same in every block of the group.
  const bool is_direct = row.begin + longest_slice - row.align_down(row.begin) <= kMaxCandidates;

  auto candidates = CandidateList<Score>::of(workspace, slice);
  Stream<Score> stream;  // Left unset for a direct slice, so that it takes no registers there.
  bool is_counted = true;
  if (is_direct) [[likely]] {
    count_direct<kMaxCandidates>(row, candidates, k);
  } else {
    stream = {row, slice,       options.is_sample_coarse,
              {},  slice.begin, {0, options.buffer_capacity, workspace, {row.scores}}};
    is_counted = filter_by_guess(stream, k);
    if (is_counted) count_buffered(stream.buffer, stream.guess.bins);
    candidates = CandidateList<Score>::of(stream.buffer);
  }
  Boundary boundary{kBins, 0, 0, 0, 0};
  if (is_counted) [[likely]] {
    boundary = find_boundary(workspace, group, candidates.end - candidates.begin, k);
    if (boundary.bin < kBins && boundary.within <= kMaxBoundaryCandidates) [[likely]] {
      return {select_winners(candidates, group, k, boundary), candidates};
    }
  }

  if (boundary.bin == kBins) {
    const Recovered recovered = recover_and_count(stream, group, k);
    candidates.end = recovered.buffer_end;
    if constexpr (Group::kCanShare) group.phases = recovered.phases;
  }
  return {narrow_and_select(candidates, group, k), candidates};
}

// For a row that ends within kMaxCandidates of the aligned address at or before its start. It needs
// half the registers of select_row(), and only Workspace::kDirectBytes.
template <class Score>
DSA_DEVICE Selection<Score> select_short_row(Workspace workspace, const Slice<Score>& row, int k) {
  if (row.length() <= k) return select_all(workspace, row);
  SingleBlock single;
  const auto candidates = CandidateList<Score>::of(workspace, row);
  count_direct<kMaxCandidates / 2>(row, candidates, k);
  const Boundary boundary = find_boundary(workspace, single, row.length(), k);
  if (boundary.within > kMaxBoundaryCandidates) [[unlikely]] {
    return {narrow_and_select(candidates, single, k), candidates};
  }
  return {select_winners(candidates, single, k, boundary), candidates};
}

}  // namespace dsa::select
