// Exact selection of a row's k best scores, by one block or a group of them. This is the header
// that a kernel includes. docs/topk-algorithm.md walks through the stages.
//
// The selection knows no op's parameters and no grid. Its caller provides:
//   - One-dimensional blocks of exactly kThreads threads, all of which make the call.
//   - A Workspace of shared memory (workspace.cuh), whose histogram it has cleared.
//   - The row, as a Slice of more than k scores in global memory, for k from 1 to kMaxK. Every
//     block of the group samples the whole row, and reads scores twice. So all of the row must be
//     visible to each, and must not change until the sink returns.
//   - A BlockGroup (block_group.cuh), small enough that slices_exceed(0, row length, its size).
//     Its members pass the same row, k and options. A ClusterGroup serves one selection: its
//     GroupExchange must be opened again, with the barriers that follow, before another.
//   - A Sink, which writes the winners. A member of a group may have none.
// The bins rely on denormals, so the compiler must not flush them.
#pragma once

#include "select/direct.cuh"
#include "select/streamed.cuh"

namespace dsa::select {

// Every thread calls `sink(candidates, winners)` once. For i below `winners.count`, the candidate
// `index = workspace.winners()[i]` is winner number `winners.before + i` of the row, in position
// order. Its position is `candidates.position(index)` and its score is `candidates[index]`.
template <class Write, class Score>
concept Sink = requires(Write sink, const DirectCandidates<Score> direct,
                        const CandidateBuffer<Score> buffer, const Winners winners) {
  sink(direct, winners);
  sink(buffer, winners);
};

struct StreamOptions {
  int buffer_capacity;    // Workspace::buffer_capacity(bytes), where bytes >= kLeastBytes.
  bool is_sample_coarse;  // Draws the sample from a quarter as many cache lines, to save traffic.
};

template <class Score, BlockGroup Group, Sink<Score> Write>
DSA_DEVICE void select_row(Workspace workspace, const Slice<Score>& row, Group& group, int k,
                           const StreamOptions& options, Write sink) {
  Slice<Score> slice = row;
  int longest_slice = row.length();
  if (group.size_bits > 0) {
    longest_slice = slice_stride(((row.length() - 1) >> group.size_bits) + 1);
    slice = row.slice(group.member, longest_slice);
  }
  // Every block of the group takes the same branch.
  if (row.begin + longest_slice - row.align_down(row.begin) <= kMaxCandidates) {
    const DirectCandidates<Score> candidates(slice);
    sink(candidates, select_direct<kMaxCandidates>(workspace, row, candidates, group, k));
  } else {
    CandidateBuffer<Score> buffer{.capacity = options.buffer_capacity, .workspace = workspace};
    const Winners winners = select_streamed(row, slice, group, k, options.is_sample_coarse, buffer);
    sink(buffer, winners);
  }
}

// For a row that ends within kMaxCandidates of the aligned address at or before its start. It needs
// half the registers of select_row(), and only Workspace::kDirectBytes.
template <class Score, Sink<Score> Write>
DSA_DEVICE void select_short_row(Workspace workspace, const Slice<Score>& row, int k, Write sink) {
  SingleBlock single;
  const DirectCandidates<Score> candidates(row);
  sink(candidates, select_direct<kMaxCandidates / 2>(workspace, row, candidates, single, k));
}

}  // namespace dsa::select
