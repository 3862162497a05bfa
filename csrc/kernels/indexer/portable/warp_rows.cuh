// The rows of a tile that one warp scores, and the storing of their scores.
#pragma once

#include "kernels/indexer/portable/line.cuh"
#include "kernels/indexer/portable/warp_scorer.cuh"

namespace dsa::indexer::portable {

template <class Shape>
class WarpRows {
 public:
  static constexpr int kRows = Shape::kWarpRows;

  // Where the tile has too few, its last row is repeated.
  DSA_DEVICE WarpRows(const Chunk& chunk, const Line<Shape>& line, int32_t first, int32_t last)
      : chunk_(chunk) {
    int32_t shortest = INT32_MAX;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      rows_[i] = min(first + i, last);
      lengths_[i] = line.length(rows_[i]);
      shortest = min(shortest, lengths_[i]);
      longest_ = max(longest_, lengths_[i]);
    }
    last_inner_span_ = shortest - chunk.inputs.local_tokens - kSpanKeys;
  }

  DSA_DEVICE const int32_t (&rows() const)[kRows] { return rows_; }
  DSA_DEVICE int32_t longest() const { return longest_; }

  DSA_DEVICE void store(int32_t first_key, const SpanScores<kRows>& scores) const {
    if (first_key >= chunk_.inputs.sink_tokens && first_key <= last_inner_span_) [[likely]] {
      store</*kIsInner=*/true>(first_key, scores);
    } else {
      store<false>(first_key, scores);
    }
  }

 private:
  // An inner span lies inside every row's length, and has no forced token.
  template <bool kIsInner>
  DSA_DEVICE void store(int32_t first_key, const SpanScores<kRows>& scores) const {
#pragma unroll
    for (int i = 0; i < kRows * kHeldVectors; ++i) {
      const int row = i / kHeldVectors, held = i % kHeldVectors;
      const int32_t key = first_key + own_key(held);
      // Whole groups, which the row has room for, since top-k loads whole vectors.
      if (!kIsInner && (key & -kGroupKeys) >= lengths_[row]) continue;
      const bool is_forced = !kIsInner && chunk_.is_forced(key, lengths_[row]);
      chunk_.scores.row(rows_[row])[uint32_t(key)] =
          is_forced ? kForcedScore : scores.values[row][held];
    }
  }

  const Chunk& chunk_;
  int32_t rows_[kRows];
  int32_t lengths_[kRows];
  int32_t longest_ = 0;
  int32_t last_inner_span_;  // Its first key.
};

}  // namespace dsa::indexer::portable
