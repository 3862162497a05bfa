// Without clusters, this assigns blocks to the parts of rows by their lengths, which only the
// device knows. Every block works out the same assignments.
//
// The grid has a block for each row, and a fixed number for parts. The long rows share those
// equally, and their own blocks do nothing. If there are too many for each to get two, only the
// longer ones count as long.
#pragma once

#include "kernels/topk/split.cuh"
#include "kernels/topk/tuning.h"

namespace dsa::topk {

struct PartAssignment {
  int row;  // Negative if the block has nothing to do.
  RowParts parts;
  int index;
};

struct LongRows {
  static constexpr int kRowsPerThread = kTuning.most_split_rows / kThreads;

  int least_length;
  int count;
  uint32_t own;  // A bit for each of this thread's rows, which are consecutive.
  int before;    // How many the earlier threads have.
  int turn = 0;  // Of block_prefix().

  DSA_DEVICE LongRows(const Split& split, Workspace workspace)
      : least_length(kTuning.split_length) {
    const Params& params = split.params;
    const int first_row = thread_index() * kRowsPerThread;
    int lengths[kRowsPerThread];
#pragma unroll
    for (int& length : lengths) length = INT32_MAX;
    if (params.lengths) {
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i)
        lengths[i] = params.lengths[min(first_row + i, params.rows - 1)];
    }
    for (;; least_length *= 2) {
      own = 0;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) own |= uint32_t{lengths[i] >= least_length} << i;
      own &= select::low_bits(params.width >= least_length ? params.rows - first_row : 0);
      const select::Prefix prefix = select::block_prefix(workspace, count_ones(own), turn ^= 1);
      before = prefix.before_thread;
      count = prefix.total;
      if (2 * count <= split.total_parts) return;
    }
  }

  // Long row number `rank`. One thread has it, and the others add nothing to the sum.
  DSA_DEVICE int row(int rank, Workspace workspace) {
    const uint32_t rest = rank < before ? 0 : own & ~select::lowest_ones(own, rank - before);
    const int found = rest ? thread_index() * kRowsPerThread + lowest_one(rest) : 0;
    return select::block_prefix(workspace, found, turn ^= 1).total;
  }
};

DSA_DEVICE PartAssignment assign_part(const Split& split, bool parts_start_first,
                                      Workspace workspace) {
  const Params& params = split.params;
  const int block = blockIdx.x;
  const int part = parts_start_first ? block : block - params.rows;
  const int own_row = parts_start_first ? block - split.total_parts : block;
  const bool has_row = own_row >= 0 && own_row < params.rows;
  const PartAssignment nothing{-1, {}, 0}, whole_row{own_row, {0, 1}, 0};
  const auto length_of = [&](int row) {
    return params.lengths ? min(params.width, load_constant(params.lengths + row)) : params.width;
  };

  // With parts enough for every row, a block needs only its own row's length.
  if (split.total_parts == params.rows * kTuning.most_parts) {
    const int row = has_row ? own_row : part / kTuning.most_parts;
    if (length_of(row) < kTuning.split_length) return has_row ? whole_row : nothing;
    if (has_row) return nothing;
    return {row, {row * kTuning.most_parts, kTuning.most_parts}, part % kTuning.most_parts};
  }

  const int own_length = has_row ? length_of(own_row) : params.width;
  if (own_length < kTuning.split_length) return whole_row;

  LongRows long_rows(split, workspace);
  if (has_row) return own_length < long_rows.least_length ? whole_row : nothing;
  const int parts = min(split.total_parts / max(long_rows.count, 1), kTuning.most_parts);
  const int rank = part / parts;
  if (rank >= long_rows.count) return nothing;
  return {long_rows.row(rank, workspace), {rank * parts, parts}, part - rank * parts};
}

}  // namespace dsa::topk
