// The schedule's line, in shared memory. Every block lays out all of it, so none waits for another,
// and the host needs no lengths.
#pragma once

#include "kernels/indexer/passes.cuh"
#include "kernels/indexer/portable/tuning.cuh"

namespace dsa::indexer::portable {

template <class Shape>
class Line {
 public:
  static constexpr int kWarps = Shape::kWarps;
  static constexpr int kThreads = kWarps * kWarpSize;

  static constexpr int bytes_for(int rows) { return (kWarps + 3 * rows) * sizeof(int32_t); }

  // By the whole block. It needs no global memory.
  DSA_DEVICE Line(const Chunk& chunk, void* shared)
      : chunk_(chunk),
        warp_costs_(static_cast<int32_t*>(shared)),
        entries_(reinterpret_cast<Entry*>(warp_costs_ + kWarps)) {
#pragma unroll 1
    for (int row = thread_index(); row < chunk.rows; row += kThreads) entries_[row].tile = 0;
    __syncthreads();
  }

  // By the whole block.
  DSA_DEVICE void lay_out() {
    find_tiles();
    __syncthreads();
    add_up_costs();
    __syncthreads();
  }

  // The rest is for whole warps.
  DSA_DEVICE int32_t length(int32_t row) const { return in_scalar_register(entries_[row].length); }

  template <class Visitor>
  DSA_DEVICE void for_each_segment(int worker, int workers, Visitor visit) const {
    const int32_t total = cost_through(chunk_.rows - 1);
    const Share share(total, worker, workers, kSmallestShare);
#pragma unroll 1
    for (int32_t reached = share.begin; reached < min(share.end, total);) {
      const int32_t row = first_row_past(reached);
      Tile tile = unpack(row, in_scalar_register(entries_[row].tile));
      const int32_t longest = warp_max(entries_[row + min(lane_index(), tile.rows - 1)].length);
      tile.spans = spans_to_score(chunk_, longest);
      const TileCost cost = Shape::cost_of(tile);
      reached = cost_through(row);
      const Segment segment = share.cut(tile, cost, reached - cost.total());
      if (!segment.is_empty()) visit(segment);
    }
  }

 private:
  static constexpr int kRowBits = 5;
  static_assert(Shape::kTileRows < 1 << kRowBits && kMaxRequests <= INT32_MAX >> kRowBits);

  // Of a row.
  struct Entry {
    int32_t length;
    int32_t tile;          // The request and the rows of the tile that starts here, or 0.
    int32_t cost_through;  // Of the tiles that start here or earlier.
  };

  DSA_DEVICE void find_tiles() {
    // The first lengths are on their way together with the requests' bounds.
    const int32_t first_length =
        chunk_.inputs.lengths[chunk_.first_row + min(thread_index(), chunk_.rows - 1)];
    for_each_tile<kThreads>(chunk_, Shape::kTileRows, [&](const Tile& tile) {
      // Bounds that descend can give a row to several requests.
      atomicMax(&entries_[tile.first_row].tile, tile.request << kRowBits | tile.rows);
    });
    if (thread_index() < chunk_.rows) entries_[thread_index()].length = chunk_.cut(first_length);
#pragma unroll 1
    for (int row = thread_index() + kThreads; row < chunk_.rows; row += kThreads) {
      entries_[row].length = chunk_.cut_length(row);
    }
  }

  DSA_DEVICE void add_up_costs() {
    const int rows_each = ceil_div<uint32_t>(chunk_.rows, kThreads);
    const int begin = thread_index() * rows_each, end = min(begin + rows_each, chunk_.rows);
    int32_t own_cost = 0;
#pragma unroll 1
    for (int row = begin; row < end; ++row) {
      own_cost += cost_of_tile_at(row);
      entries_[row].cost_through = own_cost;
    }
    int32_t cost_before = warp_inclusive_sum(own_cost) - own_cost;
    if (lane_index() == kWarpSize - 1) warp_costs_[warp_index()] = cost_before + own_cost;
    __syncthreads();
    cost_before += warp_sum(lane_index() < warp_index() ? warp_costs_[lane_index()] : 0);
#pragma unroll 1
    for (int row = begin; row < end; ++row) entries_[row].cost_through += cost_before;
  }

  // Its spans are not yet counted.
  static DSA_DEVICE Tile unpack(int32_t row, int32_t packed) {
    return {packed >> kRowBits, row, packed & ((1 << kRowBits) - 1), 0, false};
  }

  DSA_DEVICE int32_t cost_of_tile_at(int32_t row) const {
    Tile tile = unpack(row, entries_[row].tile);
    if (tile.rows == 0) return 0;
    int32_t longest = 0;
#pragma unroll
    for (int i = 0; i < Shape::kTileRows; ++i) {
      longest = max(longest, entries_[row + min(i, tile.rows - 1)].length);
    }
    tile.spans = spans_to_score(chunk_, longest);
    return Shape::cost_of(tile).total();
  }

  DSA_DEVICE int32_t cost_through(int32_t row) const {
    return in_scalar_register(entries_[row].cost_through);
  }

  // The first row through which the cost exceeds `cost`. There must be one. Each round of the
  // search has a row in every lane.
  DSA_DEVICE int32_t first_row_past(int32_t cost) const {
    int32_t stride = 1, first = 0;
    while (stride * kWarpSize < chunk_.rows) stride *= kWarpSize;
#pragma unroll 1
    for (; stride > 0; stride /= kWarpSize) {
      const int32_t row = min(first + (lane_index() + 1) * stride, chunk_.rows) - 1;
      first += count_ones(ballot(entries_[row].cost_through <= cost)) * stride;
    }
    return first;
  }

  const Chunk& chunk_;
  int32_t* const warp_costs_;
  Entry* const entries_;
};

}  // namespace dsa::indexer::portable
