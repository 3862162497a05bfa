// The names of platform/device.cuh on NVIDIA GPUs, sm80 and later.
#pragma once

#include <cuda_runtime.h>

#define DSA_DEVICE __device__ __forceinline__
#define DSA_DEVICE_NOINLINE __device__ __noinline__
#define DSA_KERNEL(threads, blocks_per_multiprocessor) \
  __global__ __launch_bounds__(threads, blocks_per_multiprocessor)

namespace dsa {

inline constexpr int kWarpSize = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

DSA_DEVICE LaneMask ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
DSA_DEVICE uint32_t shuffle(uint32_t value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}
DSA_DEVICE uint32_t shuffle_up(uint32_t value, int distance) {
  return __shfl_up_sync(kAllLanes, value, distance);
}
DSA_DEVICE uint32_t warp_sum(uint32_t value) { return __reduce_add_sync(kAllLanes, value); }
DSA_DEVICE uint32_t warp_min(uint32_t value) { return __reduce_min_sync(kAllLanes, value); }
DSA_DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(kAllLanes, value); }
DSA_DEVICE void warp_sync() { __syncwarp(); }

DSA_DEVICE unsigned char* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

// Volatile, so that the compiler cannot lift it above wait_for_prior_kernels().
DSA_DEVICE Bytes16 load_once(const void* address) {
  Bytes16 loaded;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(loaded.words[0]), "=r"(loaded.words[1]), "=r"(loaded.words[2]),
                 "=r"(loaded.words[3])
               : "l"(address));
  return loaded;
}

inline constexpr bool kHasClusters = true;

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900

DSA_DEVICE void wait_for_prior_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DSA_DEVICE void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DSA_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DSA_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same shared variable in another block of the cluster, which must have started and not ended.
template <class T>
DSA_DEVICE T* in_block(T* shared, int rank) {
  return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
}

#else  // The host launches neither dependently nor in clusters below sm90.

DSA_DEVICE void wait_for_prior_kernels() {}
DSA_DEVICE void release_next_kernel() {}
DSA_DEVICE void cluster_arrive() { __trap(); }
DSA_DEVICE void cluster_wait() { __trap(); }

template <class T>
DSA_DEVICE T* in_block(T* shared, int) {
  __trap();
  return shared;
}

#endif

}  // namespace dsa
