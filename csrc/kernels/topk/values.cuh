// Copies each winner's score to the output of values. It is a launch of its own, so that the many
// calls that want no values carry none of its code.
#pragma once

#include "kernels/topk/row.h"
#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

// The grid has the rows along x, and a thread for each column along y.
template <class Score>
DSA_KERNEL(select::kThreads, kTuning.blocks_per_multiprocessor)
void topk_values(const Params params) {
  wait_for_prior_kernels();
  release_next_kernel();
  const int column = blockIdx.y * select::kThreads + thread_index();
  if (column >= params.k) return;
  const Row row(params, blockIdx.x);
  row.write_value<Score>(params, column, params.out_positions.row(row.index)[column]);
}

}  // namespace dsa::topk
