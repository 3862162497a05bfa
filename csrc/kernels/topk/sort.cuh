// Orders each row of the output by what it holds, as unsigned numbers, so that -1 comes last.
//
// It is a bitonic network in which every sequence ascends, so each merge starts by comparing mirror
// images. Each thread holds consecutive values in registers. Most steps then stay inside a thread
// or a warp, and only the widest go through shared memory.
#pragma once

#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

// One warp for each of a multiprocessor's schedulers. More would turn steps inside a thread into
// shuffles.
inline constexpr int kSortThreads = 4 * kWarpSize;
inline constexpr int kSortSharedBytes = 2 * kMaxK * sizeof(uint32_t);  // Two buffers, used in turn.

template <int kBlockThreads>
struct SortedValues {
  static constexpr int kCount = kMaxK / kBlockThreads;
  static constexpr int kVectors = kCount / 4;
  static_assert(kCount % 4 == 0 && std::has_single_bit(unsigned{kCount}));

  uint32_t values[kCount];
  int turn = 0;

  // Orders each pair whose indices differ by the bits of kPartner.
  template <int kPartner>
  DSA_DEVICE void order_in_thread() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i > (i ^ kPartner)) continue;
      const uint32_t a = values[i], b = values[i ^ kPartner];
      values[i] = min(a, b);
      values[i ^ kPartner] = max(a, b);
    }
  }

  // The steps of a merge from this gap down.
  template <int kGap>
  DSA_DEVICE void finish_merge() {
    order_in_thread<kGap>();
    if constexpr (kGap > 1) finish_merge<kGap / 2>();
  }

  template <int kLength>
  DSA_DEVICE void sort_in_thread() {
    if constexpr (kLength > 2) sort_in_thread<kLength / 2>();
    order_in_thread<kLength - 1>();
    if constexpr (kLength > 2) finish_merge<kLength / 4>();
  }

  // Shows the values to the block. A thread's vector v is at `thread_stride` times its index, plus
  // `vector_stride` times v.
  DSA_DEVICE const Bytes16* publish(int thread_stride, int vector_stride) {
    Bytes16* buffer = reinterpret_cast<Bytes16*>(shared_memory()) + (turn ^= 1) * kMaxK / 4;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      buffer[thread_index() * thread_stride + v * vector_stride] = {
          values[4 * v], values[4 * v + 1], values[4 * v + 2], values[4 * v + 3]};
    }
    __syncthreads();
    return buffer;
  }

  // One step between threads whose indices differ by the bit `gap`, or by that and all below it.
  template <bool kMirrors>
  DSA_DEVICE void order_across_threads(int gap) {
    const int partner = kMirrors ? 2 * gap - 1 : gap;
    uint32_t others[kCount];
    if (gap < kWarpSize) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) others[i] = shuffle_xor(values[i], partner);
    } else {
      const Bytes16* theirs = publish(1, kBlockThreads) + (thread_index() ^ partner);
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Bytes16 vector = theirs[v * kBlockThreads];
#pragma unroll
        for (int i = 0; i < 4; ++i) others[4 * v + i] = vector.words[i];
      }
    }
    const bool keeps_lower = (thread_index() & gap) == 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint32_t other = others[kMirrors ? kCount - 1 - i : i];
      values[i] = (other < values[i]) == keeps_lower ? other : values[i];
    }
  }
};

// The whole block calls it. It takes the first kSortSharedBytes of shared memory.
template <int kBlockThreads>
DSA_DEVICE void sort_row(const Params& params, int row) {
  using Values = SortedValues<kBlockThreads>;
  int32_t* out = params.out.row(row);
  // These first threads hold all k. The others sort copies among themselves, which are dropped.
  const int threads = max((1 << bit_width(params.k - 1)) / Values::kCount, 1);
  Values own;
#pragma unroll
  for (int i = 0; i < Values::kCount; ++i) {
    const int column = i * threads + thread_index();
    own.values[i] = column < params.k ? out[column] : -1;
  }

  own.template sort_in_thread<Values::kCount>();
  constexpr int kThreadBits = std::countr_zero(unsigned{kBlockThreads});
#pragma unroll
  for (int bit = 0; bit < kThreadBits; ++bit) {
    if (1 << bit >= threads) break;
    own.template order_across_threads<true>(1 << bit);
#pragma unroll
    for (int lower = bit - 1; lower >= 0; --lower) {
      own.template order_across_threads<false>(1 << lower);
    }
    own.template finish_merge<Values::kCount / 2>();
  }

  // Through shared memory, so that the stores coalesce.
  const uint32_t* sorted = reinterpret_cast<const uint32_t*>(own.publish(Values::kVectors, 1));
#pragma unroll
  for (int i = 0; i < Values::kCount; ++i) {
    const int column = i * kBlockThreads + thread_index();
    if (column < params.k) out[column] = sorted[column];
  }
}

DSA_KERNEL(kSortThreads, kTuning.blocks_per_multiprocessor)
void topk_sort_by_value(const Params params) {
  wait_for_prior_kernels();
  release_next_kernel();
  sort_row<kSortThreads>(params, blockIdx.x);
}

}  // namespace dsa::topk
