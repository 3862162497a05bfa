// Scores as unsigned integers that sort in the same order.
#pragma once

#include "platform/device.cuh"

namespace dsa::select {

inline constexpr uint32_t kKeyOfZero = 0x80000000u;

// The key of a score that is not NaN. The two zeros get the same key.
DSA_DEVICE uint32_t number_key(float score) {
  const uint32_t bits = bit_cast<uint32_t>(score);
  return bits >> 31 ? 0u - bits : bits | 0x80000000u;
}

// The key of any score. Every NaN gets the highest.
DSA_DEVICE uint32_t order_key(float score) {
  return score != score ? UINT32_MAX : number_key(score);
}

// The inverse of order_key(). Keys beyond the infinities give NaNs.
DSA_DEVICE float score_of(uint32_t key) {
  return bit_cast<float>(key >> 31 ? key & 0x7fffffffu : 0u - key);
}

// It starts empty.
struct alignas(8) KeyRange {
  uint32_t lowest = UINT32_MAX;
  uint32_t highest = 0;

  DSA_DEVICE void include(uint32_t key) {
    lowest = min(lowest, key);
    highest = max(highest, key);
  }
};

}  // namespace dsa::select
