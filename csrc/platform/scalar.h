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

// For the results in a concept. Those of <concepts> call host functions, which HIP does not allow
// in device code.
template <class T, class Value>
concept Is = std::is_same_v<std::remove_cvref_t<T>, Value>;

// Reads a value that nothing writes while the kernel runs. On AMD GPUs that allows a scalar load,
// which a whole wave shares.
template <class T>
DSA_HOST_DEVICE T load_constant(const T* address) {
#if defined(__HIP_DEVICE_COMPILE__)
  return *(const T __attribute__((address_space(4)))*)address;
#else
  return *address;
#endif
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

// Host code converts fp16 by hand. GCC has no _Float16 for C++ on aarch64 before version 13, and on
// x86-64 it calls helpers that the libgcc of a glibc 2.34 system lacks. These have no branch, so
// loops over them vectorise, and they give the same result in a thread that flushes denormals.
namespace host_fp16 {

inline constexpr int32_t kInfinity = 0x7c00;
inline constexpr int32_t kLeastNormal = 0x0400;
inline constexpr int kDroppedBits = 13;                // Of fp32's fraction.
inline constexpr int32_t kBiasGap = (127 - 15) << 23;  // In fp32's exponent field.

// With `?:`, GCC would move floating-point work into a branch, and then not vectorise it.
DSA_HOST_DEVICE int32_t choose(bool condition, int32_t if_true, int32_t if_false) {
  return if_false ^ ((if_true ^ if_false) & -int32_t{condition});
}

inline float widen(uint16_t bits) {
  const int32_t magnitude = bits & 0x7fff;
  // Twice the gap takes the exponent of infinity and NaN to all ones.
  const int32_t gap = magnitude >= kInfinity ? 2 * kBiasGap : kBiasGap;
  const int32_t normal = (magnitude << kDroppedBits) + gap;
  const auto denormal = bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return bit_cast<float>((bits & 0x8000) << 16 |
                         choose(magnitude < kLeastNormal, denormal, normal));
}

inline uint16_t narrow(float value) {
  const auto bits = bit_cast<int32_t>(value);
  const int32_t magnitude = bits & 0x7fffffff;
  const int32_t rebiased = magnitude - kBiasGap;
  const int32_t is_odd = rebiased >> kDroppedBits & 1;
  const int32_t normal = min((rebiased + 0xfff + is_odd) >> kDroppedBits, kInfinity);
  // The last place of 0.5f is fp16's least denormal, so this addition does the rounding.
  const int32_t denormal =
      bit_cast<int32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<int32_t>(0.5f);
  const int32_t rounded = choose(rebiased < kLeastNormal << kDroppedBits, denormal, normal);
  return static_cast<uint16_t>(choose(value != value, 0x7fff, (bits >> 16 & 0x8000) | rounded));
}

}  // namespace host_fp16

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
#elif defined(__HIP_DEVICE_COMPILE__)
  return static_cast<float>(bit_cast<_Float16>(value.bits));
#else
  return host_fp16::widen(value.bits);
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
#elif defined(__HIP_DEVICE_COMPILE__)
  // Or the compiler merges this conversion into the multiply-add before it, and whether the fp32
  // result is rounded first becomes the hardware's choice.
  asm("" : "+v"(result));
  const auto narrow = bit_cast<uint16_t>(static_cast<_Float16>(result));
  return {result != result ? uint16_t{0x7fff} : narrow};
#else
  return {host_fp16::narrow(result)};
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
