// 8-bit floating-point types and their conversions.
#pragma once

#include "platform/scalar.h"

namespace dsa {

// torch's float8_e4m3fn. It has no infinity, and a magnitude of all ones is NaN.
struct Float8E4m3 {
  static constexpr float kLargest = 448.0f;

  uint8_t bits;
};

// torch's float8_e4m3fnuz, which gfx942 has instead. A byte means half as much, and the only NaN
// takes the place of -0.
struct Float8E4m3Fnuz {
  uint8_t bits;
};

// For host code. It is exact and has no branch, so loops over it vectorise.
[[gnu::always_inline]] inline float to_float(Float8E4m3 value) {
  const int32_t bits = value.bits, magnitude = bits & 0x7f;
  const int32_t normal = (magnitude << 20) + ((127 - 7) << 23);
  const auto denormal = bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-9f);
  const int32_t all_ones_if_nan = -int32_t{magnitude == 0x7f};
  return bit_cast<float>(host_fp16::choose(magnitude < 8, denormal, normal) | (bits & 0x80) << 24 |
                         all_ones_if_nan);
}

[[gnu::always_inline]] inline float to_float(Float8E4m3Fnuz value) {
  const int32_t bits = value.bits, magnitude = bits & 0x7f;
  const int32_t normal = (magnitude << 20) + ((127 - 8) << 23);
  const auto denormal = bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-10f);
  const int32_t all_ones_if_nan = -int32_t{bits == 0x80};
  return bit_cast<float>(host_fp16::choose(magnitude < 8, denormal, normal) | (bits & 0x80) << 24 |
                         all_ones_if_nan);
}

// To nearest even. Beyond the range it gives the largest, and a NaN has no sign. It has no branch.
template <>
DSA_HOST_DEVICE Float8E4m3 round_to<Float8E4m3>(float result) {
  constexpr int kDroppedBits = 20;
  const auto bits = bit_cast<int32_t>(result);
  const int32_t magnitude = bits & INT32_MAX;
  const int32_t rebiased = magnitude - ((127 - 7) << 23);
  const int32_t is_odd = rebiased >> kDroppedBits & 1;
  const int32_t normal = min((rebiased + 0x7ffff + is_odd) >> kDroppedBits, 0x7e);
  // The last place of 2^14 is e4m3's least denormal, so this addition does the rounding.
  const int32_t denormal =
      bit_cast<int32_t>(bit_cast<float>(magnitude) + 0x1p14f) - bit_cast<int32_t>(0x1p14f);
  const int32_t rounded = host_fp16::choose(rebiased < 1 << 23, denormal, normal);
  return {static_cast<uint8_t>(
      host_fp16::choose(result != result, 0x7f, (bits >> 24 & 0x80) | rounded))};
}

// round_to() of four results, as they lie in a 32-bit word.
DSA_HOST_DEVICE uint32_t round_four_to_e4m3(const float* results) {
  uint32_t word = 0;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(results[0]), "f"(results[1]), "f"(results[2]), "f"(results[3]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= uint32_t{round_to<Float8E4m3>(results[i]).bits} << 8 * i;
#endif
  return word;
}

// Half of each of four e4m3fn values, in gfx942's e4m3fnuz. There a byte means half as much, and
// the only NaN takes the place of -0.
DSA_HOST_DEVICE uint32_t halved_as_fnuz(uint32_t word) {
  constexpr uint32_t kSigns = 0x80808080;
  const uint32_t magnitudes = word & ~kSigns;
  const uint32_t are_not_zero = (magnitudes + ~kSigns) & kSigns;
  const uint32_t are_nan = (magnitudes + 0x01010101) & kSigns;
  return (magnitudes ^ (are_nan - (are_nan >> 7))) | (word & are_not_zero) | are_nan;
}

}  // namespace dsa
