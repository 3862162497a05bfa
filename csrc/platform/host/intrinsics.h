// The names of platform/device.cuh, and CUDA's own built-ins, for the host run.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "platform/host/fibres.h"

#define DSA_DEVICE inline
#define DSA_DEVICE_RARE inline
#define DSA_KERNEL(threads, blocks_per_multiprocessor)
#define threadIdx (::dsa::host_run::here->thread)
#define blockIdx (::dsa::host_run::here->block)
#define gridDim (::dsa::host_run::here->grid_size)

inline int __syncthreads_or(int vote) { return dsa::host_run::block_barrier(vote); }
inline void __syncthreads() { __syncthreads_or(0); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __popcll(uint64_t bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<uint32_t>(bits)); }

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

inline uint32_t shuffle_xor(uint32_t value, int distance) {
  return shuffle(value, threadIdx.x ^ distance);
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

inline Bytes16 load_vector(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Bytes16)) host_run::fault("misaligned load");
  return *static_cast<const Bytes16*>(address);
}

inline float rough_reciprocal(float value) { return 1.0f / value; }
inline float rough_sqrt(float value) { return std::sqrt(value); }
// A stopped clock, so that a test can defeat even the sample that is drawn by it.
inline uint32_t clock_ticks() { return 1'000'000; }

// As on real GPUs, only the 32-lane build has clusters.
inline constexpr bool kHasClusters = kWarpSize == 32;
using host_run::cluster_sync;

struct MailboxState {
  int32_t bytes_due;
  bool is_expecting;
  bool parity;

  void add(int bytes, bool expects) {
    if (expects && is_expecting) host_run::fault("a mailbox expects twice in one phase");
    is_expecting |= expects;
    bytes_due += bytes;
    if (!is_expecting || bytes_due > 0) return;
    if (bytes_due < 0) host_run::fault("a mailbox received more than it expected");
    *this = {0, false, !parity};
    host_run::wake_sleepers();
  }
};

inline MailboxState& state_of(Mailbox& mailbox) { return reinterpret_cast<MailboxState&>(mailbox); }
inline void open_mailbox(Mailbox& mailbox) { state_of(mailbox) = {}; }
inline void expect_bytes(Mailbox& mailbox, int bytes) { state_of(mailbox).add(bytes, true); }

template <class Message>
void send_to_block(int block, void* place, const Message& message, Mailbox& mailbox) {
  *static_cast<Message*>(host_run::shared_in_block(place, block)) = message;
  state_of(*static_cast<Mailbox*>(host_run::shared_in_block(&mailbox, block)))
      .add(-int{sizeof(Message)}, false);
}

inline void wait_for_bytes(Mailbox& mailbox, uint32_t parity) {
  while (state_of(mailbox).parity == parity) host_run::sleep();
}

}  // namespace dsa

#include "platform/plain.cuh"
