// The names of platform/device.cuh on AMD CDNA GPUs: 64 lanes, no clusters, no dependent launch.
#pragma once

#include <hip/hip_runtime.h>

#define DSA_DEVICE __device__ __forceinline__
#define DSA_DEVICE_RARE DSA_DEVICE  // A real call would need a stack.
// HIP's second bound counts waves for each of a compute unit's four SIMDs.
#define DSA_KERNEL(threads, blocks_per_multiprocessor) \
  __global__ __launch_bounds__(threads, ((threads) * (blocks_per_multiprocessor) + 255) / 256)

#include "platform/amd/lanes.cuh"

namespace dsa {

DSA_DEVICE unsigned char* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) unsigned char bytes[];
  return bytes;
}

// The compiler turns this median into the clamp of the instruction before, which may keep a -0.
DSA_DEVICE float saturate(float value) {
  return __builtin_fabsf(__builtin_amdgcn_fmed3f(value, 0.0f, 1.0f));
}

// Each comparison's result is the carry into a doubling. They go in fours, because a vector
// instruction cannot read a scalar register that one of the two before it wrote.
template <int kCount, class ValueAt>
DSA_DEVICE uint32_t bits_unless_at_most(ValueAt value_at, float bound) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = kCount - 4; i >= 0; i -= 4) {
    LaneMask carries[4];
    asm("v_cmp_nle_f32_e64 %1, %5, %9\n v_cmp_nle_f32_e64 %2, %6, %9\n"
        "v_cmp_nle_f32_e64 %3, %7, %9\n v_cmp_nle_f32_e64 %4, %8, %9\n"
        "v_addc_co_u32_e64 %0, %1, %0, %0, %1\n v_addc_co_u32_e64 %0, %2, %0, %0, %2\n"
        "v_addc_co_u32_e64 %0, %3, %0, %0, %3\n v_addc_co_u32_e64 %0, %4, %0, %0, %4"
        : "+v"(bits), "=&s"(carries[0]), "=&s"(carries[1]), "=&s"(carries[2]), "=&s"(carries[3])
        : "v"(value_at(i + 3)), "v"(value_at(i + 2)), "v"(value_at(i + 1)), "v"(value_at(i)),
          "v"(bound));
  }
  return bits;
}

DSA_DEVICE float rough_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
DSA_DEVICE float rough_sqrt(float value) { return __builtin_amdgcn_sqrtf(value); }
DSA_DEVICE void count_event(int) {}
DSA_DEVICE uint32_t clock_ticks() { return static_cast<uint32_t>(__builtin_readcyclecounter()); }

DSA_DEVICE Bytes16 load_vector(const void* address) {
  return *static_cast<const Bytes16*>(address);
}

using FourWords = uint32_t __attribute__((ext_vector_type(4)));
__device__ FourWords load_from_buffer(FourWords descriptor, int offset, int scalar_offset,
                                      int cache_policy) __asm("llvm.amdgcn.raw.buffer.load.v4i32");

// A buffer load checks each lane's offset in hardware, so it needs no branch.
template <int kStride, bool kMayStartEarly, class T, int kCount>
DSA_DEVICE void load_vectors_within(Bytes16 (&vectors)[kCount], const T* array, int begin, int end,
                                    int first) {
  constexpr uint32_t kWordFormat = 0x20000;  // A descriptor without a format is out of range.
  const auto address = reinterpret_cast<uintptr_t>(array + begin);
  const FourWords descriptor = {in_scalar_register<uint32_t>(address),
                                in_scalar_register<uint32_t>(address >> 32 & UINT16_MAX),
                                in_scalar_register<uint32_t>((end - begin) * sizeof(T)),
                                kWordFormat};
  const int offset = (first - begin) * sizeof(T);
  // An instruction's own offset must not be added to a negative one.
  int second = offset + kStride * sizeof(T);
  if (kMayStartEarly) asm("" : "+v"(second));
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int own = i == 0 ? offset : second + (i - 1) * kStride * sizeof(T);
    vectors[i] = bit_cast<Bytes16>(load_from_buffer(descriptor, own, 0, 0));
  }
}

// Declared only: code that uses clusters is never instantiated here.
inline constexpr bool kHasClusters = false;
__device__ void cluster_arrive();
__device__ void cluster_wait();
__device__ void init_barrier(TransactionBarrier& barrier);
template <class Message>
__device__ void send_to_block(int block, void* place, const Message& message,
                              TransactionBarrier& barrier);
__device__ void expect_bytes(TransactionBarrier& barrier, int bytes);
__device__ void wait_for_bytes(TransactionBarrier& barrier, uint32_t parity);

}  // namespace dsa

#include "platform/portable.cuh"
