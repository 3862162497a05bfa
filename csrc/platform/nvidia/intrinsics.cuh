// The names of platform/device.cuh on NVIDIA GPUs, sm80 and later.
#pragma once

#include <cuda_runtime.h>

#define DSA_DEVICE __device__ __forceinline__
#define DSA_DEVICE_RARE __device__ __noinline__
#define DSA_KERNEL(threads, blocks_per_multiprocessor) \
  __global__ __launch_bounds__(threads, blocks_per_multiprocessor)

namespace dsa {

// Of the target being compiled. The host's pass runs no device code.
#if defined(__CUDA_ARCH__)
inline constexpr int kArchitectureNumber = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitectureNumber = 90;
#endif
template <Form kForm>
inline constexpr bool kCanRun = kForm == Form::kSm80 || kArchitectureNumber >= 90;

inline constexpr int kWarpSize = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

DSA_DEVICE LaneMask ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
DSA_DEVICE uint32_t shuffle(uint32_t value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}
DSA_DEVICE uint32_t read_lane(uint32_t value, int lane) { return shuffle(value, lane); }
template <class Word>
DSA_DEVICE Word in_scalar_register(Word value) {
  return value;
}
template <int kLanes = kWarpSize>
DSA_DEVICE uint32_t warp_inclusive_sum(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    asm volatile(
        "{ .reg .pred p; .reg .u32 below; shfl.sync.up.b32 below|p, %0, %1, 0, -1; "
        "@p add.u32 %0, %0, below; }"
        : "+r"(value)
        : "r"(distance));
  }
  return value;
}
DSA_DEVICE uint32_t shuffle_xor(uint32_t value, int distance) {
  return __shfl_xor_sync(kAllLanes, value, distance);
}
inline constexpr bool kReducesInOneStep = true;
DSA_DEVICE uint32_t warp_sum(uint32_t value) { return __reduce_add_sync(kAllLanes, value); }
template <int kPeriod = kWarpSize>
DSA_DEVICE uint32_t warp_min(uint32_t value) {
  return __reduce_min_sync(kAllLanes, value);
}
template <int kPeriod = kWarpSize>
DSA_DEVICE uint32_t warp_max(uint32_t value) {
  return __reduce_max_sync(kAllLanes, value);
}
DSA_DEVICE void warp_sync() { __syncwarp(); }

DSA_DEVICE unsigned char* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

DSA_DEVICE uint32_t shared_address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// The loads are volatile, so that the compiler cannot lift them above wait_for_prior_kernels().
#define DSA_LOAD_16(name, instruction)                                                  \
  DSA_DEVICE Bytes16 name(const void* address) {                                        \
    Bytes16 loaded;                                                                     \
    asm volatile(instruction " {%0, %1, %2, %3}, [%4];"                                 \
                 : "=r"(loaded.words[0]), "=r"(loaded.words[1]), "=r"(loaded.words[2]), \
                   "=r"(loaded.words[3])                                                \
                 : "l"(address));                                                       \
    return loaded;                                                                      \
  }
DSA_LOAD_16(load_vector, "ld.global.v4.u32")
DSA_LOAD_16(load_once, "ld.global.L1::no_allocate.v4.u32")
#undef DSA_LOAD_16

DSA_DEVICE void store_streaming(void* address, const Bytes16& vector) {
  __stcs(static_cast<uint4*>(address), bit_cast<uint4>(vector));
}

DSA_DEVICE Bytes16 load_vector_if(bool condition, const void* address) {
  Bytes16 loaded;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "=r"(loaded.words[0]), "=r"(loaded.words[1]), "=r"(loaded.words[2]),
                 "=r"(loaded.words[3])
               : "l"(address), "r"(uint32_t{condition}));
  return loaded;
}

template <class T>
DSA_DEVICE T* computed_once(T* global) {
  asm("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

template <int kStride, bool kMayStartEarly, class T, int kCount>
DSA_DEVICE void load_vectors_within(Bytes16 (&vectors)[kCount], const T* array, int begin, int end,
                                    int first) {
  const int left = end - first;
  const T* own = computed_once(array + first);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const bool is_within = kMayStartEarly ? static_cast<uint32_t>(first + i * kStride - begin) <
                                                static_cast<uint32_t>(end - begin)
                                          : i * kStride < left;
    vectors[i] = load_vector_if(is_within, own + i * kStride);
  }
}

DSA_DEVICE void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

DSA_DEVICE void discard_line(const void* global) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(global) : "memory");
}

DSA_DEVICE void copy_word_async(uint32_t* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
}
DSA_DEVICE void copy_cached_vector_async(Bytes16* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}
DSA_DEVICE void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
DSA_DEVICE void end_copy_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kLeft>
DSA_DEVICE void wait_for_copy_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
}

// The hardware merges lanes that increment one address, so skipping would only add a branch.
DSA_DEVICE void increment(uint32_t* shared, bool /*needed*/) { atomicAdd(shared, 1u); }

// One instruction and no predicate register, of which a long run of comparisons has too few.
DSA_DEVICE float one_unless_at_most(float value, float bound) {
  asm("set.gtu.f32.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

// Floats add the bits up, in a mantissa's low bits.
template <int kCount, class ValueAt>
DSA_DEVICE uint32_t bits_unless_at_most(ValueAt value_at, float bound) {
  float bits = 0x1p23f;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    bits = fused_multiply_add(one_unless_at_most(value_at(i), bound), 1 << i, bits);
  return bit_cast<uint32_t>(bits) & UINT16_MAX;
}

DSA_DEVICE float min_unless_nan(float a, float b) { return fminf(a, b); }
DSA_DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DSA_DEVICE float saturate(float value) { return __saturatef(value); }
DSA_DEVICE float rough_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
DSA_DEVICE float rough_sqrt(float value) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
DSA_DEVICE float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
DSA_DEVICE void count_event(int) {}
DSA_DEVICE uint32_t clock_ticks() { return static_cast<uint32_t>(clock()); }

inline constexpr bool kHasClusters = true;

// Below sm90 the host launches neither dependently nor in clusters.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define DSA_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define DSA_SM90_ASM(...)
#endif

DSA_DEVICE void wait_for_prior_kernels() { DSA_SM90_ASM("griddepcontrol.wait;" :: : "memory"); }
DSA_DEVICE void release_next_kernel() { DSA_SM90_ASM("griddepcontrol.launch_dependents;"); }
DSA_DEVICE void drop_cached_lines() { DSA_SM90_ASM("fence.acquire.gpu;" :: : "memory"); }

// Relaxed, since a release would wait for all the block's stores; init_barrier() has its own fence.
DSA_DEVICE void cluster_arrive() {
  DSA_SM90_ASM("barrier.cluster.arrive.relaxed.aligned;" :: : "memory");
}
DSA_DEVICE void cluster_wait() { DSA_SM90_ASM("barrier.cluster.wait.aligned;" :: : "memory"); }

// A transaction barrier is an mbarrier.
DSA_DEVICE void init_barrier(TransactionBarrier& barrier) {
  DSA_SM90_ASM("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
      shared_address(&barrier)) : "memory");
}

DSA_DEVICE uint32_t address_in_block(int block, const void* shared) {
  uint32_t address = shared_address(shared);
  DSA_SM90_ASM("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

DSA_DEVICE void send_to_block(int block, void* place, uint64_t message,
                              TransactionBarrier& barrier) {
  DSA_SM90_ASM("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(
                   address_in_block(block, place)),
               "l"(message), "r"(address_in_block(block, &barrier)) : "memory");
}

DSA_DEVICE void send_to_block(int block, void* place, const Bytes16& message,
                              TransactionBarrier& barrier) {
  DSA_SM90_ASM(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(address_in_block(block, place)),
      "r"(message.words[0]), "r"(message.words[1]), "r"(message.words[2]), "r"(message.words[3]),
      "r"(address_in_block(block, &barrier)) : "memory");
}

DSA_DEVICE void expect_bytes(TransactionBarrier& barrier, int bytes) {
  DSA_SM90_ASM(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes) : "memory");
}

// The fence covers shared memory alone. A full acquire would also empty the L1 cache.
DSA_DEVICE void wait_for_bytes(TransactionBarrier& barrier, uint32_t parity) {
  DSA_SM90_ASM(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n"
      "fence.acquire.sync_restrict::shared::cluster.cluster; }" ::"r"(shared_address(&barrier)),
      "r"(parity) : "memory");
}

#undef DSA_SM90_ASM

}  // namespace dsa
