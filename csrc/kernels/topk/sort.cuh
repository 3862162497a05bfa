// Orders each row of the output by what it holds, as unsigned numbers, so that -1 comes last.
//
// It is a bitonic network. Each thread holds consecutive values in registers, so most steps stay
// inside a thread or a warp, and only the widest go through shared memory.
#pragma once

#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

inline constexpr int kSortedPerThread = kMaxK / select::kThreads;
inline constexpr int kSortSharedBytes = 2 * kMaxK * sizeof(uint32_t);  // Two buffers, used in turn.

using SortedValues = uint32_t[kSortedPerThread];

// The steps inside a thread that finish merging sequences of kLength values.
template <int kLength>
DSA_DEVICE void merge_in_thread(SortedValues& values, bool thread_ascends) {
#pragma unroll
  for (int gap = kLength / 2; gap > 0; gap /= 2) {
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) {
      if (i & gap) continue;
      const bool ascends = kLength == kSortedPerThread ? thread_ascends : (i & kLength) == 0;
      const uint32_t a = values[i], b = values[i + gap];
      values[i] = ascends ? min(a, b) : max(a, b);
      values[i + gap] = ascends ? max(a, b) : min(a, b);
    }
  }
}

// One step between this thread and the one whose index differs by the bit `gap`.
DSA_DEVICE void merge_across_threads(SortedValues& values, int gap, bool ascends, int& turn) {
  SortedValues others;
  if (gap < kWarpSize) {
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i) others[i] = shuffle_xor(values[i], gap);
  } else {
    uint32_t* buffer = reinterpret_cast<uint32_t*>(shared_memory()) + (turn ^= 1) * kMaxK;
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i)
      buffer[i * select::kThreads + thread_index()] = values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSortedPerThread; ++i)
      others[i] = buffer[i * select::kThreads + (thread_index() ^ gap)];
  }
  const bool keeps_lower = ((thread_index() & gap) == 0) == ascends;
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i)
    values[i] = keeps_lower ? min(values[i], others[i]) : max(values[i], others[i]);
}

// The whole block calls it. It takes the first kSortSharedBytes of shared memory.
DSA_DEVICE void sort_row(const Params& params, int row) {
  static_assert(kSortedPerThread == 4 || kSortedPerThread == 8);
  const int first = thread_index() * kSortedPerThread;
  int32_t* own = params.out.row(row) + first;
  SortedValues values;
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) values[i] = first + i < params.k ? own[i] : -1;

  merge_in_thread<2>(values, true);
  if constexpr (kSortedPerThread > 4) merge_in_thread<4>(values, true);
  // Each round makes sorted sequences of `threads` threads' values, up to one that holds all k.
  int turn = 0;
#pragma unroll 1
  for (int threads = 1;; threads *= 2) {
    const bool ascends = (thread_index() & threads) == 0;
#pragma unroll 1
    for (int gap = threads / 2; gap > 0; gap /= 2) merge_across_threads(values, gap, ascends, turn);
    merge_in_thread<kSortedPerThread>(values, ascends);
    if (threads * kSortedPerThread >= params.k) break;
  }

#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    if (first + i < params.k) own[i] = values[i];
  }
}

DSA_KERNEL(select::kThreads, kTuning.blocks_per_multiprocessor)
void topk_sort_by_value(const Params params) {
  wait_for_prior_kernels();
  release_next_kernel();
  sort_row(params, blockIdx.x);
}

}  // namespace dsa::topk
