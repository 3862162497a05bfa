// Element types and their conversions, for host and device code alike.
#pragma once

#include <cstdint>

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

}  // namespace dsa
