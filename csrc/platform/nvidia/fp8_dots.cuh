// The names of platform/fp8_dots.cuh on NVIDIA GPUs, whose elements are e4m3fn.
#pragma once

#include "platform/matrix.cuh"
#include "targets.h"

namespace dsa {

// sm90 has both forms, so that an H100 can test all that the others run.
template <DotForm kForm>
inline constexpr bool kCanMultiply =
    kArchitectureNumber == 90 ||
    (kForm == DotForm::kWidened) == (DSA_FP8_PRODUCTS == Fp8Products::kWidened);
template <DotForm kForm>
inline constexpr float kDotFactor = kForm == DotForm::kWidened ? 0.5f : 1;
// The assembler orders the products and the sums by itself.
inline constexpr int kProductsInFlight = 0;

// An instruction takes two words of each vector.
template <DotForm kForm>
struct DotOperand {
  static constexpr int kWords = kForm == DotForm::kWidened ? 16 : 8;
  uint32_t words[kHeldVectors][kWords];
};

template <DotForm kForm>
DSA_DEVICE DotOperand<kForm> as_keys(const Quarters& quarters) {
  if constexpr (kForm == DotForm::kFp8) {
    return bit_cast<DotOperand<kForm>>(quarters);
  } else {
    DotOperand<kForm> wide;
#pragma unroll
    for (int i = 0; i < kHeldVectors * 8; ++i) {
      const int held = i / 8, word = i % 8;
      const Float16Pairs pairs =
          widen_e4m3<Form::kSm80>(quarters.halves[held][word / 4].words[word % 4]);
      wide.words[held][2 * word] = pairs.first;
      wide.words[held][2 * word + 1] = pairs.second;
    }
    return wide;
  }
}

// Widened heads make up for the unit of both operands, as far as fp16 can hold that.
template <DotForm kForm>
DSA_DEVICE DotOperand<kForm> as_heads(const Quarters& quarters) {
  DotOperand<kForm> heads = as_keys<kForm>(quarters);
  if constexpr (kForm == DotForm::kWidened) {
    constexpr float kUnit = kWidenedUnit<Form::kSm80>, kFactor = kDotFactor<kForm> * kUnit * kUnit;
    // 2^15 or a half. The least e4m3 stays exact, and the greatest finite.
    static_assert(0x1p-9f / kUnit * kFactor >= 0x1p-24f && 448 / kUnit * kFactor <= 65504);
    const uint32_t factors = round_two_to<Float16>(kFactor, kFactor);
#pragma unroll
    for (int i = 0; i < kHeldVectors * 16; ++i) {
      asm("mul.f16x2 %0, %0, %1;" : "+r"(heads.words[i / 16][i % 16]) : "r"(factors));
    }
  }
  return heads;
}

// The keys are the left matrix, and each held head belongs to a right one.
template <DotForm kForm>
DSA_DEVICE Dots multiply(const DotOperand<kForm>& keys, const DotOperand<kForm>& heads) {
  SumFragment sums[kHeldVectors] = {};
#pragma unroll
  for (int word = 0; word < DotOperand<kForm>::kWords; word += 2) {
    const uint32_t *upper = keys.words[0] + word, *lower = keys.words[1] + word;
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held) {
      const uint32_t* right = heads.words[held] + word;
      if constexpr (kForm == DotForm::kWidened) {
        multiply_add(sums[held], LeftFragment<Float16>{upper[0], lower[0], upper[1], lower[1]},
                     RightFragment<Float16>{right[0], right[1]});
      } else {
        float* sum = sums[held].values;
        asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]),
              "r"(right[1]));
      }
    }
  }
  const float *first = sums[0].values, *second = sums[1].values;
  return {{{first[0], first[1], second[0], second[1]}, {first[2], first[3], second[2], second[3]}}};
}

DSA_DEVICE void keep_in_order() { warp_sync(); }
DSA_DEVICE void settle(float&) {}
DSA_DEVICE void end_product() {}

template <int kApart>
DSA_DEVICE float fold_quarters(float low, float high) {
  const bool is_upper = lane_index() & kApart;
  const uint32_t other = shuffle_xor(bit_cast<uint32_t>(is_upper ? low : high), kApart);
  return (is_upper ? high : low) + bit_cast<float>(other);
}

}  // namespace dsa
