// The names of platform/device.cuh, and CUDA's own built-ins, for the emulator.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "platform/emulator/fibres.h"

#define DSA_DEVICE inline
#define DSA_DEVICE_RARE inline
#define DSA_KERNEL(threads, blocks_per_multiprocessor)
#define threadIdx (::dsa::emulator::here->thread)
#define blockIdx (::dsa::emulator::here->block)
#define gridDim (::dsa::emulator::here->grid_size)

inline int __syncthreads_or(int vote) { return dsa::emulator::block_barrier(vote); }
inline void __syncthreads() { __syncthreads_or(0); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __popcll(uint64_t bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<uint32_t>(bits)); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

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
DSA_HOST_ATOMIC(atomicMax, std::max(old, value))
#undef DSA_HOST_ATOMIC

namespace dsa {

template <Form>
inline constexpr bool kCanRun = true;

inline constexpr int kWarpSize = emulator::kLanes;
using LaneMask = std::conditional_t<kWarpSize == 64, uint64_t, uint32_t>;

inline LaneMask ballot(bool vote) {
  const uint32_t* votes = emulator::warp_exchange(vote);
  LaneMask mask = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) mask |= LaneMask{votes[lane]} << lane;
  return mask;
}

inline uint32_t shuffle(uint32_t value, int lane) {
  return emulator::warp_exchange(value)[lane & (kWarpSize - 1)];
}

inline uint32_t shuffle_xor(uint32_t value, int distance) {
  return shuffle(value, threadIdx.x ^ distance);
}

inline uint32_t read_lane(uint32_t value, int lane) { return shuffle(value, lane); }

template <class Word>
Word in_scalar_register(Word value) {
  if (shuffle(bit_cast<uint32_t>(value), 0) != bit_cast<uint32_t>(value)) {
    emulator::fault("a scalar differs between lanes");
  }
  return value;
}

template <int kLanes = kWarpSize>
uint32_t warp_inclusive_sum(uint32_t value) {
  const uint32_t* values = emulator::warp_exchange(value);
  return std::accumulate(values, values + min<int>(threadIdx.x % kWarpSize + 1, kLanes), 0u);
}

inline constexpr bool kReducesInOneStep = kWarpSize == 32;

inline uint32_t warp_sum(uint32_t value) {
  const uint32_t* values = emulator::warp_exchange(value);
  return std::accumulate(values, values + kWarpSize, 0u);
}

template <int kPeriod = kWarpSize>
uint32_t warp_min(uint32_t value) {
  const uint32_t* values = emulator::warp_exchange(value);
  return *std::min_element(values, values + kPeriod);
}

template <int kPeriod = kWarpSize>
uint32_t warp_max(uint32_t value) {
  return ~warp_min<kPeriod>(~value);
}

inline void warp_sync() { emulator::warp_exchange(0); }

inline unsigned char* shared_memory() { return emulator::here->shared; }

inline Bytes16 load_vector(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Bytes16)) emulator::fault("misaligned load");
  return *static_cast<const Bytes16*>(address);
}

template <int kStride, bool kMayStartEarly, class T, int kCount>
void load_vectors_within(Bytes16 (&vectors)[kCount], const T* array, int begin, int end,
                         int first) {
  if (first + kMayStartEarly * kStride < begin) emulator::fault("loads start too early");
  for (int i = 0; i < kCount; ++i, first += kStride)
    vectors[i] = first >= begin && first < end ? load_vector(array + first) : Bytes16{};
}

template <int kCount, class ValueAt>
uint32_t bits_unless_at_most(ValueAt value_at, float bound) {
  uint32_t bits = 0;
  for (int i = 0; i < kCount; ++i) bits |= uint32_t{!(value_at(i) <= bound)} << i;
  return bits;
}

inline float saturate(float value) { return value > 0.0f ? min(value, 1.0f) : 0.0f; }
inline float rough_reciprocal(float value) { return 1.0f / value; }
inline float rough_sqrt(float value) { return std::sqrt(value); }
inline float fast_exp2(float value) { return value < -126 ? 0 : std::exp2(value); }
inline void count_event(int event) { emulator::event_counts.at(event) += threadIdx.x == 0; }
// A stopped clock, so that a test can defeat even the sample that is drawn by it.
inline uint32_t clock_ticks() { return 1'000'000; }

// As on real GPUs, only the 32-lane build has clusters.
inline constexpr bool kHasClusters = kWarpSize == 32;
inline void cluster_arrive() {}
inline void cluster_wait() { emulator::cluster_sync(); }

struct BarrierState {
  int32_t bytes_due = 0;
  uint16_t arrivals = 1;
  uint16_t arrived : 15 = 0;
  uint16_t parity : 1 = 0;

  void add(int bytes, bool arrives) {
    if (arrives && arrived == arrivals) emulator::fault("a barrier expects twice in one phase");
    arrived += arrives;
    bytes_due += bytes;
    if (arrived < arrivals || bytes_due > 0) return;
    if (bytes_due < 0) emulator::fault("a barrier received more than it expected");
    arrived = 0;
    parity ^= 1;
    emulator::wake_sleepers();
  }
};
static_assert(sizeof(BarrierState) == sizeof(TransactionBarrier));

inline BarrierState& state_of(TransactionBarrier& barrier) {
  return reinterpret_cast<BarrierState&>(barrier);
}
inline void init_barrier(TransactionBarrier& barrier) { state_of(barrier) = {}; }
inline void expect_bytes(TransactionBarrier& barrier, int bytes) {
  state_of(barrier).add(bytes, true);
}

template <class Message>
void send_to_block(int block, void* place, const Message& message, TransactionBarrier& barrier) {
  *static_cast<Message*>(emulator::shared_in_block(place, block)) = message;
  state_of(*static_cast<TransactionBarrier*>(emulator::shared_in_block(&barrier, block)))
      .add(-int{sizeof(Message)}, false);
}

inline void wait_for_bytes(TransactionBarrier& barrier, uint32_t parity) {
  while (state_of(barrier).parity == parity) emulator::sleep();
}

}  // namespace dsa

#include "platform/portable.cuh"
