// The softmax of one leaf. A warp takes one head of each tile, and a lane four keys.
//
// A value enters the second product unscaled, so each group's scale goes into its weights. Those
// must fit fp16, and so count in a unit of their own for each head, group and leaf.
#pragma once

#include "kernels/attention/portable/block.cuh"

namespace dsa::attention::portable {

// Both are collectives, which reduce integers since that is one instruction. NaN is the greatest.
DSA_DEVICE float warp_greatest(float value) {
  // With a negative number's other bits flipped, floats sort as integers do.
  const auto flip = [](uint32_t bits) { return bits ^ uint32_t(int32_t(bits) >> 31) >> 1; };
  constexpr uint32_t kSign = 1u << 31;
  return bit_cast<float>(flip(warp_max(flip(bit_cast<uint32_t>(value)) ^ kSign) ^ kSign));
}

// Of values from 0 to 4, each rounded to a multiple of 2^-21. A leaf's total is at least 1.
DSA_DEVICE float warp_total(float value) {
  const uint32_t multiples = bit_cast<uint32_t>(value + 4) - bit_cast<uint32_t>(4.0f);
  return static_cast<float>(warp_sum(multiples)) * 0x1p-21f;
}

struct WeighedLeaf {
  Softmax softmax;
  Units units;
};

// Replaces the scores on the warp's boards by weights. Lane t gets the result for tile t.
template <Form kForm, int kTiles>
DSA_DEVICE WeighedLeaf weigh(const Params& call, int row, const Key* leaf, int key_count,
                             Board* boards) {
  const int first = 4 * lane_index();
  const float scale = call.scale * std::numbers::log2e_v<float>;
  Adjacent<float, Key::kGroups> key_scales[4];
  float scores[kTiles][4];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const Board& board = boards[tile * kTileHeads + warp_index()];
    const auto low = Adjacent<float, 4>::from(board.half_scores[0] + first);
    const auto high = Adjacent<float, 4>::from(board.half_scores[1] + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[tile][i] =
          key_at(first + i) < key_count ? (low.at[i] + high.at[i]) * scale : -INFINITY;
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) key_scales[i] = key_scales[i].from(leaf[key_at(first + i)].scales);
  warp_sync();  // The weights take the scores' place.

  WeighedLeaf own;
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const float (&score)[4] = scores[tile];
    WeighedLeaf head;
    const float greatest =
        max_or_nan(max_or_nan(score[0], score[1]), max_or_nan(score[2], score[3]));
    head.softmax.greatest = warp_greatest(max_or_nan(greatest, -FLT_MAX));
    float weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = fast_exp2(score[i] - head.softmax.greatest);
    head.softmax.total = warp_total((weights[0] + weights[1]) + (weights[2] + weights[3]));
#pragma unroll
    for (int group = 0; group < Key::kGroups; ++group) {
      float scaled[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) scaled[i] = weights[i] * key_scales[i].at[group];
      const auto [factor, unit] = Narrowing::of<kForm>(scaled);
      head.units.of_group[group] = unit;
      Adjacent<uint32_t, 2>{round_two_to<Float16>(scaled[0] * factor, scaled[1] * factor),
                            round_two_to<Float16>(scaled[2] * factor, scaled[3] * factor)}
          .store(boards[tile * kTileHeads + warp_index()].weights[group] + first);
    }
    if (tile == 0 || lane_index() == tile) own = head;
  }

  // Each warp looks at the scales of one key in two, in one group.
  const int checked = warp_index() / Key::kGroups * (kLeafKeys / 2) + lane_index();
  const int group = warp_index() % Key::kGroups;
  call.check_scale(row,
                   fminf(leaf[checked].scales[group], leaf[checked + kWarpSize].scales[group]));
  return own;
}

}  // namespace dsa::attention::portable
