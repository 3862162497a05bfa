// The two ways to put a score in a bin.
//
// Bin 0 is the best. Exactness needs only that a higher score never gets a worse bin, and that
// equal scores share one. Where the edges lie decides how many candidates the boundary bin holds.
#pragma once

#include <cmath>

#include "select/constants.h"
#include "select/keys.cuh"

namespace dsa::select {

inline constexpr uint32_t kLastBin = kBins - 1;

// Infinities, NaN and the huge values that masks and forced tokens use would stretch linear bins.
DSA_DEVICE bool is_moderate(uint32_t key) {
  constexpr uint32_t kHuge = 0x6f800000u;  // The bits of 2^96.
  return key - (kKeyOfZero - kHuge) <= 2 * kHuge;
}

// A key's digit is its bits from `shift` up. Each digit of a range has a bin, and the two end bins
// take all other keys. A round narrows any range by seven bits or more, so five rounds leave a
// single key. The range's lowest key has a bin to itself, since that is where plateaus usually lie:
// relu's zeros, and a mask's -inf.
class KeyBins {
 public:
  static constexpr uint32_t kLowestBin = kLastBin - 1;

  // The range starts at a number, not at NaN.
  DSA_DEVICE explicit KeyBins(KeyRange keys) {
    shift = max(bit_width(keys.highest - keys.lowest) - 8, 0);
    if ((keys.highest >> shift) - (keys.lowest >> shift) >= kBins - 3) ++shift;
    digit_of_bin_0 = (keys.highest >> shift) + 1;
    above = min(keys.highest | low_mask(), UINT32_MAX - 1) + 1;
    lowest = score_of(max(keys.lowest, order_key(-INFINITY)));
  }

  DSA_DEVICE bool separate_all_keys() const { return shift == 0; }

  // The keys of a digit's bin. Above infinity, only NaN's key can occur.
  DSA_DEVICE KeyRange keys_of(uint32_t bin) const {
    const uint32_t first = (digit_of_bin_0 - bin) << shift;
    return {first > order_key(INFINITY) ? UINT32_MAX : first, first | low_mask()};
  }

  // Keys are counted from that of zero here, which makes a positive score's bits its key.
  DSA_DEVICE uint32_t operator()(float score) const {
    const int32_t bits = bit_cast<int32_t>(max_or_nan(score, lowest));
    const int32_t key = min<int32_t>(bits < 0 ? INT32_MIN - bits : bits, above - kKeyOfZero);
    const uint32_t bin = digit_of_bin_0 - (kKeyOfZero >> shift) - (key >> shift);
    return score < lowest ? kLastBin : score == lowest ? kLowestBin : bin;
  }

 private:
  DSA_DEVICE uint32_t low_mask() const { return (1u << shift) - 1; }

  int shift;
  uint32_t digit_of_bin_0;
  uint32_t above;  // The lowest key of bin 0.
  float lowest;
};

// Equal steps of score, in two instructions. NaN saturates to bin 0.
struct LinearBins {
  float scale;
  float bias;

  LinearBins() = default;

  // Both bounds are finite, and `top` is the higher.
  DSA_DEVICE LinearBins(float top, float bottom)
      : scale(min(rough_reciprocal(top - bottom), 0x1p100f)), bias(top * scale) {}

  DSA_DEVICE uint32_t operator()(float score) const {
    const float depth = saturate(fused_multiply_add(score, -scale, bias));
    // The bits of a denormal count its multiples of the least one, so this product's bits are a
    // bin.
    return bit_cast<uint32_t>(depth * bit_cast<float>(uint32_t{kLastBin}));
  }

  // Bins with the same top, which together cover what bins 0 to `bin` cover here.
  DSA_DEVICE LinearBins stretched_to(int bin) const {
    const float factor = kLastBin * rough_reciprocal(bin + 1);
    LinearBins stretched = *this;
    stretched.scale *= factor;
    stretched.bias *= factor;
    return stretched;
  }

  // A score a little below all of `bin`.
  DSA_DEVICE float below(int bin) const {
    return score_of(order_key((bias - (bin + 1) * (1.0f / kLastBin)) * rough_reciprocal(scale)) -
                    4);
  }
};

}  // namespace dsa::select
