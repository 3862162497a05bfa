// How a chunk's work is divided among workers: a GPU's blocks, or the CPU's tasks.
//
// A tile is a few rows of one request, which are scored together so that each key is read once for
// all of them. It advances in steps of two spans. The steps of all tiles are laid end to end, each
// as long as it is costly, and every worker takes an equal share of that line. So a long request
// is spread over many workers, whatever the batch around it.
//
// Nothing here can change a score. It is plain C++, so that tests reach it without a GPU.
#pragma once

#include "kernels/indexer/chunk.h"

namespace dsa::indexer {

inline constexpr int kStepSpans = 2;
inline constexpr int kStepKeys = kStepSpans * kSpanKeys;
// The heads of a tile's rows are the columns of a matrix product.
inline constexpr int kMostTileColumns = 512;

DSA_HOST_DEVICE constexpr int most_tile_rows(int heads) { return kMostTileColumns / heads; }

// A tile of no spans has no work.
struct Tile {
  int32_t request;
  int32_t first_row;
  int32_t rows;
  int32_t spans;
  bool shares_keys;  // Whether another tile of the chunk has the same request.

  DSA_HOST_DEVICE int32_t steps() const { return ceil_div<uint32_t>(spans, kStepSpans); }
};

// Calls visit(tile) for each of a request's tiles in the chunk, as one of `workers`. Their spans
// are not yet counted.
template <class Visitor>
DSA_HOST_DEVICE void for_each_tile_of(const Chunk& chunk, int32_t request, int most_rows,
                                      Visitor visit, int worker = 0, int workers = 1) {
  const int32_t begin = chunk.start_of(request), end = chunk.start_of(request + 1);
#pragma unroll 1
  for (int32_t row = begin + worker * most_rows; row < end; row += workers * most_rows) {
    visit(Tile{request, row, min(most_rows, end - row), 0, end - begin > most_rows});
  }
}

DSA_HOST_DEVICE int32_t longest_length(const Chunk& chunk, const Tile& tile) {
  int32_t longest = 0;
#pragma unroll 1
  for (int i = 0; i < tile.rows; ++i) longest = max(longest, chunk.cut_length(tile.first_row + i));
  return longest;
}

// `longest` is a tile's longest_length().
DSA_HOST_DEVICE int32_t spans_to_score(const Chunk& chunk, int32_t longest) {
  return longest > chunk.longest_unscored ? ceil_div<uint32_t>(longest, kSpanKeys) : 0;
}

// Each implementation has its own costs, in its own unit.
struct TileCost {
  int32_t step_bits;  // The logarithm of a step's cost.
  int32_t steps;

  // Fetching the queries costs a step.
  DSA_HOST_DEVICE int32_t start() const { return 1 << step_bits; }
  DSA_HOST_DEVICE int32_t total() const { return steps > 0 ? start() + (steps << step_bits) : 0; }

  DSA_HOST_DEVICE int32_t steps_started_before(int32_t cost) const {
    return min(max(cost - start() + (1 << step_bits) - 1, 0) >> step_bits, steps);
  }
};

// Some consecutive steps of a tile.
struct alignas(16) Segment {
  Tile tile;
  int32_t begin;
  int32_t end;

  DSA_HOST_DEVICE bool is_empty() const { return begin >= end; }
  DSA_HOST_DEVICE int32_t first_key() const { return begin * kStepKeys; }
  DSA_HOST_DEVICE int32_t end_key() const { return min(end * kStepSpans, tile.spans) * kSpanKeys; }
};

// A worker's part of the line. A step belongs to the share in which it starts.
struct Share {
  int32_t begin;
  int32_t end;

  DSA_HOST_DEVICE Share(int32_t total_cost, int worker, int workers, uint32_t least_cost) {
    const int32_t each = max(ceil_div<uint32_t>(total_cost, workers), least_cost);
    begin = worker * each;
    end = begin + each;
  }

  // `cost_before` is that of the tiles ahead in the line.
  DSA_HOST_DEVICE Segment cut(const Tile& tile, const TileCost& cost, int32_t cost_before) const {
    return {tile, cost.steps_started_before(begin - cost_before),
            cost.steps_started_before(end - cost_before)};
  }
};

}  // namespace dsa::indexer
