// Scores as integer keys, and the loops over them. Plain C++, in shapes that compilers vectorise.
#pragma once

#include <limits>
#include <type_traits>

#if defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "platform/cpu_isa.h"
#include "platform/scalar.h"

namespace dsa::topk::cpu {

// A score's bits as a signed integer of the same width, and the bits of its infinity.
template <class Score>
using Key = std::conditional_t<sizeof(Score) == 4, int32_t, int16_t>;
template <class Score>
inline constexpr Key<Score> kInfinity = std::is_same_v<Score, float>     ? 0x7f800000
                                        : std::is_same_v<Score, Float16> ? 0x7c00
                                                                         : 0x7f80;

// Keys in the order of the scores: every NaN just above +inf, and the two zeros equal. Integers
// keep 16-bit scores narrow, and do not depend on whether the thread flushes denormals.
template <class Score>
DSA_ALWAYS_INLINE Key<Score> key_of(const Score& score) {
  using K = Key<Score>;
  const K bits = bit_cast<K>(score);
  const K magnitude = bits & std::numeric_limits<K>::max();
  const K sign = bits >> (8 * sizeof(K) - 1);
  const K number = (magnitude ^ sign) - sign;
  return magnitude > kInfinity<Score> ? K{kInfinity<Score> + 1} : number;
}

// Bit i tells whether bytes[i] is negative. Compilers do not find this instruction themselves.
DSA_ALWAYS_INLINE uint64_t sign_bits_of_16(const int8_t* bytes) {
#if defined(__x86_64__)
  return _mm_movemask_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
#elif defined(__aarch64__)
  const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
  const uint8x16_t bits = vandq_u8(vcltzq_s8(vld1q_s8(bytes)), weights);
  return vaddv_u8(vget_low_u8(bits)) | uint64_t{vaddv_u8(vget_high_u8(bits))} << 8;
#else
  uint16_t bits = 0;
  for (int i = 0; i < 16; ++i) bits |= bytes[i] >> 7 & 1 << i;
  return bits;
#endif
}

inline constexpr int kBlock = 64;

// Bit i tells whether key_of(scores[i]) >= threshold, for a block of scores. This is the one loop
// that sees every score, so it compares their bits without making keys: a threshold above zero is
// reached by larger bits, and any other by non-negative bits or a smaller magnitude. NaN reaches
// them all.
template <class Score>
DSA_ALWAYS_INLINE uint64_t mask_from(const Score* scores, Key<Score> threshold) {
  using K = Key<Score>;
  constexpr K kMagnitude = std::numeric_limits<K>::max();
  const K flip = threshold > 0 ? 0 : kMagnitude;  // Turns a negative score into -1 - magnitude.
  const K below = threshold > 0 ? threshold - 1 : threshold - 2;
  int8_t reaches[kBlock];
  for (int i = 0; i < kBlock; ++i) {
    const K bits = bit_cast<K>(scores[i]);
    reaches[i] = -((K(bits ^ flip) > below) | (K(bits & kMagnitude) > kInfinity<Score>));
  }
  uint64_t mask = 0;
  for (int i = 0; i < kBlock; i += 16) mask |= sign_bits_of_16(reaches + i) << i;
  return mask;
}

template <class K>
DSA_ALWAYS_INLINE int count_from(const K* keys, int count, K lowest) {
  K reached = 0;  // As narrow as the keys, to use every lane.
  for (int i = 0; i < count; ++i) reached += keys[i] >= lowest;
  return reached;
}

// A key that `rank` of the keys reach or, where a tie rules that out, the key of that rank.
// Bisection takes at most one pass for each bit of a key, whatever the keys are.
template <class K>
DSA_ALWAYS_INLINE K find_cut(const K* keys, int count, int rank) {
  K low = keys[0], high = keys[0];
  for (int i = 0; i < count; ++i) {
    low = min(low, keys[i]);
    high = max(high, keys[i]);
  }
  while (low < high) {
    const K middle = static_cast<K>((int64_t{low} + high + 1) >> 1);
    const int reached = count_from(keys, count, middle);
    if (reached == rank) return middle;
    if (reached > rank) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace dsa::topk::cpu
