// Everything that device code may ask of the hardware. Each vendor's header has the same names:
//
//   kWarpSize, LaneMask        32 or 64 lanes, and an integer with one bit for each
//   ballot, shuffle*, warp_*   collectives: every lane of the warp must make the call
//   read_lane                  a shuffle in which every lane names the same one
//   warp_inclusive_sum<n>      right in the first n lanes, 8 or all
//   warp_min<n>, warp_max<n>   of values that repeat every n lanes, 8 or all
//   kReducesInOneStep          whether a reduction is one instruction, or else a scan
//   in_scalar_register         a collective: the same value, which every lane must hold
//   DSA_DEVICE_RARE            for a function whose registers should not burden its caller
//   DSA_IN_PLACE               for a kernel's const argument: such a function can refer to it
//   shared_memory              the block's dynamic shared memory; there is no static kind
//   load_vector, load_once     a 16-byte global load; the second will not be repeated
//   store_streaming            a 16-byte global store that is the first to leave the caches
//   load_vectors_within        vectors from array[first], kStride apart, all in flight at once. One
//                              outside [begin, end) is not accessed, and is unspecified. Only the
//                              first may lie before it, and only with kMayStartEarly
//   computed_once              a global address, computed here rather than again at each use
//   prefetch                   asks for 64 bytes to be brought to L2. It is no access, and so may
//                              come before wait_for_prior_kernels()
//   discard_line               L2 need not write these 128 aligned bytes back. Until they are
//                              written again, each read of them may give other bits
//   copy_word_async            4 bytes from global to shared memory, there after
//                              wait_for_async_copies()
//   copy_cached_vector_async   the same for 16 bytes, which stay in L1 for the block's other warps
//   end_copy_batch             closes a batch of a thread's copies
//   wait_for_copy_batches<n>   waits until at most its latest n batches are under way
//   increment                  an atomic on shared memory, which may be skipped if not `needed`
//   bits_unless_at_most<16>    bit i is `!(value_at(i) <= bound)`
//   min_unless_nan, max_or_nan the lesser and the greater of two floats, with NaN above all others.
//                              The NaN that max_or_nan gives is always 0x7fffffff
//   saturate                   clamps to [0, 1], with NaN going to 0
//   rough_reciprocal, rough_sqrt, clock_ticks   for guesses only: backends differ
//   fast_exp2                  within two ulps, 1 at 0, and 0 for a denormal. AMD has none yet
//   count_event                for tests: only the emulator counts, once for each block
//   wait_for_prior_kernels     must precede every access to global memory, but see overlap.cuh
//   release_next_kernel        lets the next kernel be scheduled; only after that wait
//   drop_cached_lines          later loads see what has reached L2. For overlap.cuh
//
// Where kHasClusters, the blocks of a cluster run at the same time and can message each other:
//
//   init_barrier               once, before cluster_arrive()
//   cluster_arrive, _wait      the halves of a barrier that must precede any message. It orders
//                              no other memory
//   send_to_block              stores 8 or 16 bytes in a block's shared memory, and counts them
//                              at its barrier. That block must not end before they arrive
//   expect_bytes               by one thread a phase: how many bytes complete it
//   wait_for_bytes             sleeps until the phase of that parity is complete
#pragma once

#include "platform/scalar.h"

namespace dsa {

struct alignas(16) Bytes16 {
  uint32_t words[4];
};

// In shared memory. A phase completes when the bytes that it expects have arrived.
struct alignas(8) TransactionBarrier {
  uint64_t state;
};

// A kernel that needs more than sm80 has for its best speed comes in two forms. The host chooses.
// Where !kCanRun<form>, that form's kernel is never launched, and must be empty.
enum class Form { kSm80, kSm90 };

}  // namespace dsa

#if defined(DSA_PLATFORM_EMULATOR)
#include "platform/emulator/intrinsics.h"
#elif defined(DSA_PLATFORM_ROCM)
#include "platform/amd/intrinsics.cuh"
#else
#include "platform/nvidia/intrinsics.cuh"
#endif

#if defined(DSA_PLATFORM_CUDA)
#define DSA_IN_PLACE __grid_constant__
#else
#define DSA_IN_PLACE
#endif

namespace dsa {

// The same value, as if it could differ between lanes. An AMD wave has few scalar registers, and
// what follows from this value no longer takes any.
DSA_DEVICE int in_vector_register(int value) {
#if defined(DSA_PLATFORM_ROCM)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// Keeps AMD's compiler from sinking earlier loads into the branches that use them, where each would
// be waited for alone.
DSA_DEVICE void keep_loads_above() {
#if defined(DSA_PLATFORM_ROCM)
  asm volatile("" ::: "memory");
#endif
}

DSA_DEVICE int thread_index() {
  // Opaque, so that comparisons with it are redone where they are used. Each one that is kept
  // takes two of those scalar registers, and enough of them spill.
  const int index = in_vector_register(threadIdx.x);
#if defined(DSA_PLATFORM_ROCM)
  __builtin_assume(index >= 0 && index < 1024);
#endif
  return index;
}

DSA_DEVICE int lane_index() { return threadIdx.x % kWarpSize; }
DSA_DEVICE int warp_index() {
#if defined(DSA_PLATFORM_ROCM)
  return in_scalar_register<uint32_t>(threadIdx.x) / kWarpSize;
#else
  return threadIdx.x / kWarpSize;
#endif
}

// Global memory for a load to be pointed at, where a branch around that load would cost more.
template <int kBytes>
DSA_DEVICE const uint8_t* device_zeros() {
  alignas(Bytes16) static uint8_t zeros[kBytes];
  return zeros;
}

DSA_DEVICE int count_ones(uint32_t bits) { return __popc(bits); }
DSA_DEVICE int count_ones(uint64_t bits) { return __popcll(bits); }
DSA_DEVICE int bit_width(uint32_t bits) { return 32 - __clz(static_cast<int>(bits)); }
// The index of a mask's lowest set bit, which it must have.
DSA_DEVICE int lowest_one(uint64_t bits) { return __ffsll(static_cast<long long>(bits)) - 1; }

// Calls `visit` with the index of each set bit, lowest first.
template <class Mask, class Visitor>
DSA_DEVICE void for_each_one(Mask mask, Visitor visit) {
#pragma unroll
  for (int base = 0; base < int{sizeof(Mask) * 8}; base += 32) {
    for (auto left = static_cast<uint32_t>(mask >> base); left; left &= left - 1) {
      visit(base + bit_width(left & (0u - left)) - 1);
    }
  }
}

DSA_DEVICE uint64_t shuffle_xor(uint64_t value, int distance) {
  const uint32_t low = shuffle_xor(static_cast<uint32_t>(value), distance);
  return uint64_t{shuffle_xor(static_cast<uint32_t>(value >> 32), distance)} << 32 | low;
}

// read_lane() of an address in global memory.
template <class T>
DSA_DEVICE const T* read_lane_address(const T* global, int lane) {
  const auto bits = reinterpret_cast<uintptr_t>(global);
  const uint64_t low = read_lane(bits, lane), high = read_lane(bits >> 32, lane);
#if defined(__HIP_DEVICE_COMPILE__)
  return (const T*)(const T __attribute__((address_space(1)))*)(high << 32 | low);
#else
  return reinterpret_cast<const T*>(high << 32 | low);
#endif
}

// Tells the compiler that every lane holds the same value, so that it can use scalar registers.
DSA_DEVICE int warp_uniform(int value) { return warp_max(value); }

// A barrier that tells whether any thread of the block voted. Use it only where kReducesInOneStep:
// elsewhere it takes static shared memory, which the launch plan does not count.
DSA_DEVICE bool block_any(bool vote) { return __syncthreads_or(vote); }

}  // namespace dsa
