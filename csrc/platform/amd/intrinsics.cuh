// The names of platform/device.cuh on AMD CDNA GPUs: 64 lanes, no clusters, no dependent launch.
#pragma once

#include <hip/hip_runtime.h>

#define DSA_DEVICE __device__ __forceinline__
#define DSA_DEVICE_RARE DSA_DEVICE  // A real call would need a stack.
// HIP reads a second bound as waves per execution unit, not as blocks, so it is left out.
#define DSA_KERNEL(threads, blocks_per_multiprocessor) __global__ __launch_bounds__(threads)

// The device library's wavefront reductions. Older HIP headers do not declare them.
extern "C" __device__ unsigned __ockl_wfred_add_u32(unsigned);
extern "C" __device__ unsigned __ockl_wfred_min_u32(unsigned);
extern "C" __device__ unsigned __ockl_wfred_max_u32(unsigned);

namespace dsa {

inline constexpr int kWarpSize = 64;
using LaneMask = uint64_t;

DSA_DEVICE LaneMask ballot(bool vote) { return __ballot(vote); }
DSA_DEVICE uint32_t shuffle(uint32_t value, int lane) { return __shfl(value, lane, kWarpSize); }
DSA_DEVICE uint32_t shuffle_xor(uint32_t value, int distance) {
  return __shfl_xor(value, distance, kWarpSize);
}
DSA_DEVICE uint32_t warp_sum(uint32_t value) { return __ockl_wfred_add_u32(value); }
DSA_DEVICE uint32_t warp_min(uint32_t value) { return __ockl_wfred_min_u32(value); }
DSA_DEVICE uint32_t warp_max(uint32_t value) { return __ockl_wfred_max_u32(value); }

DSA_DEVICE void warp_sync() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

DSA_DEVICE unsigned char* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) unsigned char bytes[];
  return bytes;
}

DSA_DEVICE float rough_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
DSA_DEVICE float rough_sqrt(float value) { return __builtin_amdgcn_sqrtf(value); }
DSA_DEVICE void count_event(int) {}
DSA_DEVICE uint32_t clock_ticks() { return static_cast<uint32_t>(__builtin_readcyclecounter()); }

DSA_DEVICE Bytes16 load_vector(const void* address) {
  return *static_cast<const Bytes16*>(address);
}

// Declared only: code that uses clusters is never instantiated here.
inline constexpr bool kHasClusters = false;
__device__ void cluster_sync();
__device__ void init_barrier(TransactionBarrier& barrier);
template <class Message>
__device__ void send_to_block(int block, void* place, const Message& message,
                              TransactionBarrier& barrier);
__device__ void expect_bytes(TransactionBarrier& barrier, int bytes);
__device__ void wait_for_bytes(TransactionBarrier& barrier, uint32_t parity);

}  // namespace dsa

#include "platform/portable.cuh"
