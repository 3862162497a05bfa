// A warp keeps the queries of a few rows in registers, and scores one span of keys after another.
//
// A lane adds its heads in ascending order, and the four quarters are then added in pairs. That is
// so for any number of rows, which is why a score's bits do not depend on the batch.
#pragma once

#include "kernels/indexer/portable/key_stream.cuh"
#include "kernels/indexer/portable/tuning.cuh"

namespace dsa::indexer::portable {

// In the end a lane has the scores of the keys that it holds of its quarter's group.
DSA_DEVICE int own_key(int held) {
  const DotLane lane{lane_index()};
  return lane.quarter() * kGroupKeys + lane.held_key(held);
}

template <int kRows>
struct SpanScores {
  float values[kRows][kHeldVectors];
};

template <DotForm kForm, class Shape>
class WarpScorer {
 public:
  static constexpr int kRows = Shape::kWarpRows;

  DSA_DEVICE WarpScorer(const Chunk& chunk, const int32_t (&rows)[kRows]) {
    const Inputs& inputs = chunk.inputs;
    const DotLane lane{thread_index() % kWarpSize};
    const uint32_t heads = Shape::kHeads > kLeastHeads ? Shape::kHeads : inputs.heads;
#pragma unroll
    for (int product = 0; product < kGroupProducts; ++product) {
      const int64_t row = chunk.first_row + rows[product / kRowProducts];
      const uint32_t first_head = product % kRowProducts * kDotVectors;

      const uint8_t* query = inputs.q + row * heads * kHeadSize;
      Quarters quarters;
#pragma unroll
      for (int i = 0; i < 2 * kHeldVectors; ++i) {
        const uint32_t head = first_head + (lane.held_head(i / 2) & (heads - 1));
        quarters.halves[i / 2][i % 2] =
            load_vector(query + (head * kHeadSize +
                                 piece_of(lane.head_quarter(), i % 2) * Layout::kPieceBytes));
      }
      heads_[product] = as_heads<kForm>(quarters);

      const uint32_t head = first_head + (lane.first_result_head() & (heads - 1));
      const Bytes16 weights = load_vector(inputs.weights + row * heads + head);
      const bool is_padding =
          Shape::kHeads == kLeastHeads && lane.first_result_head() >= int(heads);
#pragma unroll
      for (int i = 0; i < DotLane::kHeads; ++i) {
        // add() doubles a product.
        const float weight = bit_cast<float>(weights.words[i]) * (0.5f / kDotFactor<kForm>);
        weights_[product][i] = is_padding ? 0 : weight;
      }
    }
  }

  DSA_DEVICE SpanScores<kRows> score_span(KeyStream<Shape>& keys) const {
    Sums sums;
    Dots dots[kProductsInFlight + 1];
    SpanScores<kRows> scores;
    const auto add_product = [&](int index) {
      add(dots[index % (kProductsInFlight + 1)], index, sums);
    };

#pragma unroll
    for (int group = 0; group < kSpanGroups; ++group) {
      const DotOperand<kForm> operand = as_keys<kForm>(keys.take(group));
#pragma unroll
      for (int product = 0; product < kGroupProducts; ++product) {
        const int index = group * kGroupProducts + product;
        dots[index % (kProductsInFlight + 1)] = multiply(operand, heads_[product]);
        if (index >= kProductsInFlight) add_product(index - kProductsInFlight);
        end_product();
      }
      keys.replace(group);
    }
#pragma unroll
    for (int left = kProductsInFlight; left > 0; --left) add_product(kSpanProducts - left);

#pragma unroll
    for (int i = 0; i < kRows * kHeldVectors; ++i) {
      const int row = i / kHeldVectors, held = i % kHeldVectors;
      const float* of_group = sums[row][held];
      const float sum = fold_quarters<2>(fold_quarters<1>(of_group[0], of_group[1]),
                                         fold_quarters<1>(of_group[2], of_group[3]));
      scores.values[row][held] = sum * keys.scale(held);
    }
    return scores;
  }

 private:
  static constexpr int kRowProducts = Shape::kHeads / kDotVectors;
  static constexpr int kGroupProducts = kRows * kRowProducts;
  static constexpr int kSpanProducts = kSpanGroups * kGroupProducts;

  // Over the lane's heads.
  using Sums = float[kRows][kHeldVectors][kSpanGroups];

  // `index` counts the products of a span.
  DSA_DEVICE void add(const Dots& dots, int index, Sums& sums) const {
    const int group = index / kGroupProducts, product = index % kGroupProducts;
#pragma unroll
    for (int i = 0; i < DotLane::kHeads * kHeldVectors; ++i) {
      const int head = i / kHeldVectors, held = i % kHeldVectors;
      // Twice the relu. Unlike gfx942's maximum, it keeps a NaN.
      const float dot = dots.values[held][head], doubled = dot + __builtin_fabsf(dot);
      float& sum = sums[product / kRowProducts][held][group];
      const bool is_first = product % kRowProducts == 0 && head == 0;
      sum = fused_multiply_add(doubled, weights_[product][head], is_first ? 0 : sum);
      if (head == DotLane::kHeads - 1) settle(sum);
    }
  }

  DotOperand<kForm> heads_[kGroupProducts];
  float weights_[kGroupProducts][DotLane::kHeads];
};

}  // namespace dsa::indexer::portable
