// Consecutive scores of a row in global memory: the whole row, or the part that one block reads.
#pragma once

#include "platform/device.cuh"
#include "select/constants.h"
#include "select/tuning.h"

namespace dsa::select {

// The stride of slices that would each have `even_length` scores if they need not be aligned.
DSA_DEVICE int slice_stride(uint32_t even_length) {
  return ceil_div<uint32_t>(even_length, kSliceAlignment) * kSliceAlignment;
}

template <class Score>
struct Slice {
  static_assert(Is<Score, float> || Is<Score, Float16> || Is<Score, BFloat16>);
  static constexpr int kPerVector = sizeof(Bytes16) / sizeof(Score);
  static constexpr int kBatchLength = kTuning.scores_per_batch;

  const Score* scores;  // The row's position 0.
  int begin;
  int end;

  DSA_DEVICE int length() const { return end - begin; }
  DSA_DEVICE float operator[](int position) const { return to_float(scores[position]); }

  // The last position at or before `position` whose address is a multiple of `bytes`.
  DSA_DEVICE int align_down(int position, int bytes = sizeof(Bytes16)) const {
    const auto address = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(scores + position));
    return position - static_cast<int>(address % bytes / sizeof(Score));
  }

  // The aligned vectors that lie wholly inside. The few scores around them are read one by one,
  // so nothing outside the slice is ever loaded.
  DSA_DEVICE Slice vectors() const {
    const int first = min(align_down(begin + kPerVector - 1), end);
    return {scores, first, max(align_down(end), first)};
  }

  DSA_DEVICE bool holds(int position) const {
    return static_cast<uint32_t>(position - begin) < static_cast<uint32_t>(length());
  }

  DSA_DEVICE Bytes16 vector_at(int position) const {
    return load_vector(scores + static_cast<uint32_t>(position));
  }

  // The stride of the slices that the members of a block group read.
  DSA_DEVICE int stride_among(int group_bits) const {
    return slice_stride(((length() - 1) >> group_bits) + 1);
  }

  // Slice number `index` of this one, when each but the last has `stride` scores.
  DSA_DEVICE Slice slice(int index, int stride) const {
    return {scores, begin + index * stride, min(begin + (index + 1) * stride, end)};
  }

  static DSA_DEVICE float element(const Bytes16& vector, int index) {
    if constexpr (sizeof(Score) == 4) {
      return bit_cast<float>(vector.words[index]);
    } else {
      return to_float(Score{static_cast<uint16_t>(vector.words[index / 2] >> index % 2 * 16)});
    }
  }
};

}  // namespace dsa::select
