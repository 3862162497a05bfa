// Everything that device code may ask of the hardware. Each vendor's header supplies the same
// names:
//
//   kWarpSize, LaneMask              32 or 64 lanes, and an integer with one bit for each
//   ballot, shuffle, shuffle_up,     collectives: every lane of the warp must make the call
//     warp_sum, warp_min, warp_max,
//     warp_sync
//   shared_memory                    the block's dynamic shared memory; there is no static kind
//   load_once                        a 16-byte global load that will not be repeated
//   wait_for_prior_kernels           must precede every access to global memory
//   release_next_kernel              lets the next kernel be scheduled; only after that wait
//   kHasClusters, cluster_arrive,    thread block clusters and their distributed shared memory
//     cluster_wait, in_block
#pragma once

#include "platform/scalar.h"

namespace dsa {

struct alignas(16) Bytes16 {
  uint32_t words[4];
};

}  // namespace dsa

#if defined(DSA_PLATFORM_HOST_RUN)
#include "platform/host/intrinsics.h"
#elif defined(DSA_PLATFORM_ROCM)
#include "platform/amd.cuh"
#else
#include "platform/nvidia.cuh"
#endif

namespace dsa {

DSA_DEVICE int lane_index() { return threadIdx.x % kWarpSize; }
DSA_DEVICE int warp_index() { return threadIdx.x / kWarpSize; }
DSA_DEVICE LaneMask lanes_below() { return (LaneMask{1} << lane_index()) - 1; }

DSA_DEVICE int count_ones(uint32_t bits) { return __popc(bits); }
DSA_DEVICE int count_ones(uint64_t bits) { return __popcll(bits); }
DSA_DEVICE int lowest_one(uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
DSA_DEVICE int lowest_one(uint64_t bits) { return __ffsll(static_cast<long long>(bits)) - 1; }
DSA_DEVICE int bit_width(uint32_t bits) { return 32 - __clz(static_cast<int>(bits)); }
DSA_DEVICE int bit_width(uint64_t bits) { return 64 - __clzll(static_cast<long long>(bits)); }

DSA_DEVICE uint32_t warp_inclusive_sum(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint32_t below = shuffle_up(value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

DSA_DEVICE void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

}  // namespace dsa
