// Element types and their conversions, for host and device code alike.
#pragma once

#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__)
#define DSA_HOST_DEVICE __host__ __device__ __forceinline__
#elif defined(__HIP__)
#define DSA_HOST_DEVICE __attribute__((host, device, always_inline)) inline
#else
#define DSA_HOST_DEVICE inline
#endif

namespace dsa {

enum class FloatType : int32_t { kFloat32, kFloat16, kBFloat16 };

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

constexpr int size_of(FloatType type) { return type == FloatType::kFloat32 ? 4 : 2; }

// Calls `visit` with a value of the C++ type that `type` names.
template <class Visitor>
decltype(auto) visit_float_type(FloatType type, Visitor&& visit) {
  if (type == FloatType::kFloat16) return visit(Float16{});
  if (type == FloatType::kBFloat16) return visit(BFloat16{});
  return visit(float{});
}

template <class To, class From>
DSA_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
DSA_HOST_DEVICE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DSA_HOST_DEVICE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
DSA_HOST_DEVICE constexpr T ceil_div(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

// Widening is exact. A NaN stays a NaN, with a payload that may differ between backends.
DSA_HOST_DEVICE float to_float(float value) { return value; }

DSA_HOST_DEVICE float to_float(BFloat16 value) {
  return bit_cast<float>(uint32_t{value.bits} << 16);
}

DSA_HOST_DEVICE float to_float(Float16 value) {
#if defined(__CUDA_ARCH__)
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return static_cast<float>(bit_cast<_Float16>(value.bits));
#endif
}

DSA_HOST_DEVICE float fused_multiply_add(float a, float b, float c) {
#if defined(__CUDA_ARCH__)
  return __fmaf_rn(a, b, c);
#else
  return __builtin_fmaf(a, b, c);
#endif
}

// Rounds the result of an arithmetic operation to nearest even, denormals included. Processors
// disagree on a NaN's sign and payload, so each NaN becomes the one that NVIDIA GPUs always give:
// every bit set but the sign.
template <class Element>
DSA_HOST_DEVICE Element round_to(float result);

template <>
DSA_HOST_DEVICE float round_to<float>(float result) {
#if defined(__CUDA_ARCH__)
  return result;
#else
  return bit_cast<float>(result != result ? 0x7fffffffu : bit_cast<uint32_t>(result));
#endif
}

template <>
DSA_HOST_DEVICE Float16 round_to<Float16>(float result) {
#if defined(__CUDA_ARCH__)
  Float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(result));
  return narrow;
#else
#if defined(__HIP_DEVICE_COMPILE__)
  // Or the compiler merges this conversion into the multiply-add before it, and whether the fp32
  // result is rounded first becomes the hardware's choice.
  asm("" : "+v"(result));
#endif
  const auto narrow = bit_cast<uint16_t>(static_cast<_Float16>(result));
  return {result != result ? uint16_t{0x7fff} : narrow};
#endif
}

template <>
DSA_HOST_DEVICE BFloat16 round_to<BFloat16>(float result) {
#if defined(__CUDA_ARCH__)
  BFloat16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(result));
  return narrow;
#else
  const auto bits = bit_cast<uint32_t>(result);
  const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return {static_cast<uint16_t>(result != result ? 0x7fff : rounded)};
#endif
}

// round_to() of two results, as they lie in a 32-bit word.
template <class Element>
DSA_HOST_DEVICE uint32_t round_two_to(float low, float high) {
#if defined(__CUDA_ARCH__)
  uint32_t word;
  if constexpr (std::is_same_v<Element, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return round_to<Element>(low).bits | uint32_t{round_to<Element>(high).bits} << 16;
#endif
}

}  // namespace dsa
