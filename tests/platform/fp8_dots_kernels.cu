// One warp runs platform/fp8_dots.cuh on plain arrays, for test_fp8_dots.py.
#include "platform/fp8_dots.cuh"
#include "run_kernel.cuh"

namespace dsa {

// `in` has 16 keys and then 16 heads. `out` gets their products, a row for each key.
template <DotForm kForm>
DSA_KERNEL(kWarpSize, 1)
void dots(Arrays arrays) {
  if constexpr (kCanMultiply<kForm>) {
    const auto* vectors = static_cast<const Bytes16(*)[kQuarters][2]>(arrays.in);
    const DotLane lane{lane_index()};
    Quarters keys, heads;
    for (int i = 0; i < 2 * kHeldVectors; ++i) {
      const int held = i / 2, half = i % 2;
      keys.halves[held][half] = vectors[lane.held_key(held)][lane.quarter()][half];
      heads.halves[held][half] =
          vectors[kDotVectors + lane.held_head(held)][lane.head_quarter()][half];
    }
    const Dots products = multiply(as_keys<kForm>(keys), as_heads<kForm>(heads));
    for (int held = 0; held < kHeldVectors; ++held) {
      float* out = static_cast<float*>(arrays.out) + lane.held_key(held) * kDotVectors;
      for (int i = 0; i < lane.kHeads; ++i) {
        out[lane.first_result_head() + i] = products.values[held][i] / kDotFactor<kForm>;
      }
    }
  }
}

// `in` has four values for each quarter of each key. `out` gets a sum for each quarter of each.
DSA_KERNEL(kWarpSize, 1)
void folds(Arrays arrays) {
  const DotLane lane{lane_index()};
  for (int held = 0; held < kHeldVectors; ++held) {
    const int place = lane.held_key(held) * kQuarters + lane.quarter();
    const float* own = static_cast<const float*>(arrays.in) + 4 * place;
    const float low = fold_quarters<1>(own[0], own[1]), high = fold_quarters<1>(own[2], own[3]);
    static_cast<float*>(arrays.out)[place] = fold_quarters<2>(low, high);
  }
}

EXPORT(dots_fp8, dots<DotForm::kFp8>)
EXPORT(dots_widened, dots<DotForm::kWidened>)
EXPORT(fold, folds)

}  // namespace dsa
