// 8-bit floating-point types and their conversions.
#pragma once

#include "platform/scalar.h"

namespace dsa {

// torch's float8_e4m3fn. It has no infinity, and a magnitude of all ones is NaN.
struct Float8E4m3 {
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

}  // namespace dsa
