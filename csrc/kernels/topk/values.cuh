// Copies each winner's score to the output of values. It waits for a second launch, so that the
// many calls that want no values carry none of its code.
#pragma once

#include "kernels/topk/row.h"
#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

// The whole block calls it.
DSA_DEVICE void write_values(const Params& params, int row_index) {
  const Row row(params, row_index);
#pragma unroll 1
  for (int column = thread_index(); column < params.k; column += select::kThreads) {
    const int32_t position = params.out_positions.row(row.index)[column];
    switch (params.score_type) {
      case FloatType::kFloat32:
        row.write_value<float>(params, column, position);
        break;
      case FloatType::kFloat16:
        row.write_value<Float16>(params, column, position);
        break;
      case FloatType::kBFloat16:
        row.write_value<BFloat16>(params, column, position);
        break;
    }
  }
}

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
