// The names of platform/fp8_dots.cuh on CDNA. gfx942's elements are e4m3fnuz, and gfx950's e4m3fn.
#pragma once

namespace dsa {

template <DotForm kForm>
inline constexpr bool kCanMultiply = kForm == DotForm::kFp8;
template <DotForm>
inline constexpr float kDotFactor = 1;
// A wave issues in order, so to read a result too soon would leave its matrix core idle.
inline constexpr int kProductsInFlight = 2;

template <DotForm>
using DotOperand = Quarters;

template <DotForm>
DSA_DEVICE Quarters as_keys(const Quarters& quarters) {
  return quarters;
}
template <DotForm>
DSA_DEVICE Quarters as_heads(Quarters quarters) {
  const DotLane lane{thread_index() % kWarpSize};
  const int source = lane.held_key(0) * kQuarters + lane.quarter();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    uint32_t& word = quarters.halves[0][i / 4].words[i % 4];
    word = __builtin_amdgcn_ds_bpermute(source * sizeof(int), word);
  }
  return quarters;
}

// A lane gets four rows of one column, so the heads are the left matrix.
DSA_DEVICE Dots multiply(const Quarters& keys, const Quarters& heads) {
  using FourSums = float __attribute__((ext_vector_type(4)));
  FourSums sums = {};
#if defined(__gfx950__)
  using Words = int __attribute__((ext_vector_type(8)));
  // Format 0 is e4m3fn, and with scales of 0 the compiler takes the unscaled instruction.
  sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
      bit_cast<Words>(heads), bit_cast<Words>(keys), sums, 0, 0, 0, 0, 0, 0);
#else
  using Eighths = long __attribute__((ext_vector_type(4)));
  const auto left = bit_cast<Eighths>(heads), right = bit_cast<Eighths>(keys);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums = __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(left[i], right[i], sums, 0, 0, 0);
  }
#endif
  return bit_cast<Dots>(sums);
}

DSA_DEVICE void keep_in_order() { __builtin_amdgcn_sched_barrier(0); }

// AMD's own compiler would put off all sums until a span ends, and spill the products that wait. It
// would also pair them up, although packed arithmetic cannot overlap an MFMA.
DSA_DEVICE void settle(float& sum) { asm volatile("" : "+v"(sum)); }

DSA_DEVICE void end_product() {
#if !defined(__gfx950__)
  // Each of a product's four MFMAs hides two vector instructions.
  constexpr int kVectorMask = 0x2, kMatrixMask = 0x8;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    __builtin_amdgcn_sched_group_barrier(kMatrixMask, 1, 0);
    __builtin_amdgcn_sched_group_barrier(kVectorMask, 2, 0);
  }
#endif
  keep_in_order();
}

template <int kApart>
DSA_DEVICE float fold_quarters(float low, float high) {
#if defined(__gfx950__)
  const auto a = bit_cast<uint32_t>(low), b = bit_cast<uint32_t>(high);
  const auto swapped = kApart == 1 ? __builtin_amdgcn_permlane16_swap(a, b, false, false)
                                   : __builtin_amdgcn_permlane32_swap(a, b, false, false);
  return bit_cast<float, uint32_t>(swapped[0]) + bit_cast<float, uint32_t>(swapped[1]);
#else
  constexpr int kDistance = DotLane::first_of_quarter(kApart);
  const bool is_upper = lane_index() & kDistance;
  const int other = __builtin_amdgcn_ds_bpermute((lane_index() ^ kDistance) * sizeof(int),
                                                 bit_cast<int>(is_upper ? low : high));
  return (is_upper ? high : low) + bit_cast<float>(other);
#endif
}

}  // namespace dsa
