// The names of platform/device.cuh, and CUDA's own built-ins, for the host run.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <type_traits>

#include "platform/host/fibres.h"

#define DSA_DEVICE inline
#define DSA_DEVICE_NOINLINE inline
#define DSA_KERNEL(threads, blocks_per_multiprocessor)
#define __grid_constant__
#define threadIdx (::dsa::host_run::here->thread)
#define blockIdx (::dsa::host_run::here->block)
#define blockDim (::dsa::host_run::here->block_size)
#define gridDim (::dsa::host_run::here->grid_size)

inline void __syncthreads() { dsa::host_run::block_barrier(); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __popcll(uint64_t bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<uint32_t>(bits)); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<uint64_t>(bits)); }

// Fibres never run at once, so a plain update is atomic.
#define DSA_HOST_ATOMIC(name, updated)                \
  template <class T>                                  \
  T name(T* address, std::type_identity_t<T> value) { \
    const T old = *address;                           \
    *address = updated;                               \
    return old;                                       \
  }
DSA_HOST_ATOMIC(atomicAdd, old + value)
DSA_HOST_ATOMIC(atomicOr, old | value)
DSA_HOST_ATOMIC(atomicMin, std::min(old, value))
DSA_HOST_ATOMIC(atomicMax, std::max(old, value))
#undef DSA_HOST_ATOMIC

namespace dsa {

inline constexpr int kWarpSize = host_run::kLanes;
using LaneMask = std::conditional_t<kWarpSize == 64, uint64_t, uint32_t>;

inline LaneMask ballot(bool vote) {
  const uint32_t* votes = host_run::warp_exchange(vote);
  LaneMask mask = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) mask |= LaneMask{votes[lane]} << lane;
  return mask;
}

inline uint32_t shuffle(uint32_t value, int lane) {
  return host_run::warp_exchange(value)[lane & (kWarpSize - 1)];
}

inline uint32_t shuffle_up(uint32_t value, int distance) {
  const int lane = threadIdx.x % kWarpSize;
  return shuffle(value, lane < distance ? lane : lane - distance);
}

inline uint32_t warp_sum(uint32_t value) {
  const uint32_t* values = host_run::warp_exchange(value);
  return std::accumulate(values, values + kWarpSize, 0u);
}

inline uint32_t warp_min(uint32_t value) {
  const uint32_t* values = host_run::warp_exchange(value);
  return *std::min_element(values, values + kWarpSize);
}

inline uint32_t warp_max(uint32_t value) { return ~warp_min(~value); }
inline void warp_sync() { host_run::warp_exchange(0); }

inline unsigned char* shared_memory() { return host_run::here->shared; }

inline Bytes16 load_once(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Bytes16)) host_run::fault("misaligned load");
  return *static_cast<const Bytes16*>(address);
}

inline void wait_for_prior_kernels() {}
inline void release_next_kernel() {}

// As on real GPUs, only the 32-lane build has clusters.
inline constexpr bool kHasClusters = kWarpSize == 32;
using host_run::cluster_arrive;
using host_run::cluster_wait;

template <class T>
T* in_block(T* shared, int rank) {
  return static_cast<T*>(host_run::shared_in_block(shared, rank));
}

}  // namespace dsa
