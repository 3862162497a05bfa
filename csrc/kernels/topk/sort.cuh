// Orders each row of the output by what it holds, as unsigned numbers, so that -1 comes last.
#pragma once

#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

inline constexpr int kSortSharedBytes = kMaxK * sizeof(uint32_t);

// A bitonic network over the next power of two.
DSA_KERNEL(select::kThreads, kTuning.blocks_per_multiprocessor)
void topk_sort_by_value(const Params params) {
  wait_for_prior_kernels();
  auto* values = reinterpret_cast<uint32_t*>(shared_memory());
  int32_t* row = params.out.row(blockIdx.x);
  const int count = 1 << bit_width(static_cast<uint32_t>(params.k - 1));
  for (int i = thread_index(); i < count; i += select::kThreads)
    values[i] = i < params.k ? row[i] : -1;
  __syncthreads();
  for (int run = 2; run <= count; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = thread_index(); pair < count / 2; pair += select::kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const uint32_t a = values[low], b = values[low + gap];
        const bool ascends = (low & run) == 0;
        values[low] = ascends ? min(a, b) : max(a, b);
        values[low + gap] = ascends ? max(a, b) : min(a, b);
      }
      __syncthreads();
    }
  }
  for (int i = thread_index(); i < params.k; i += select::kThreads) row[i] = values[i];
}

}  // namespace dsa::topk
