// The segments that a warp works through. All the warps of a block get the same, in the same order.
#pragma once

#include "kernels/indexer/sm90/assign.cuh"

namespace dsa::indexer {

// A small batch is all latency. Each warp then makes the schedule for itself, with a row in each
// lane, and needs no shared memory and no barrier.
template <class Memory>
class WarpAssignment {
 public:
  static DSA_DEVICE bool suits(const Chunk& chunk) {
    return chunk.rows <= kWarpSize && (Memory::kIsDecode || chunk.inputs.requests < kWarpSize);
  }

  DSA_DEVICE void assign(const Chunk& chunk) {
    const int row = lane_index();
    int32_t longest = row < chunk.rows ? chunk.cut_length(row) : 0;
    Tile tile{0, row, 1, 0, false};
    if constexpr (!Memory::kIsDecode) longest = gather_tile(chunk, tile, longest);
    tile.pages = pages_to_score(chunk, longest);
    const TileCost cost(tile, Memory::kHeads);
    const Share share(warp_sum(cost.total()), blockIdx.x, gridDim.x);
    own_ = share.cut(tile, cost, warp_inclusive_sum(cost.total()) - cost.total());
    rows_left_ = ballot(!own_.is_empty());
  }

  DSA_DEVICE bool has_next() const { return rows_left_ != 0; }

  // The last comes first, since it is the start of a tile.
  DSA_DEVICE Segment next(const Chunk& chunk) {
    const int row = bit_width(rows_left_) - 1;
    rows_left_ ^= 1u << row;
    const auto read = [&](int32_t value) -> int32_t { return read_lane(value, row); };
    Tile tile{chunk.first_row + row, row, 1, read(own_.tile.pages), false};
    if constexpr (!Memory::kIsDecode) {
      tile.request = bit_width(ballot(request_start_ <= row)) - 1;
      tile.rows = read(own_.tile.rows);
      tile.shares_keys = read(own_.tile.shares_keys);
    }
    return {tile, read(own_.begin), read(own_.end)};
  }

 private:
  // Finds the rows of the tile that starts at this lane's row, and returns the greatest of their
  // lengths. That is 0 if no tile starts there.
  DSA_DEVICE int32_t gather_tile(const Chunk& chunk, Tile& tile, int32_t longest) {
    constexpr int kMostRows = most_tile_rows(Memory::kHeads);
    const int row = tile.first_row;
    request_start_ = chunk.start_of(min(lane_index(), chunk.inputs.requests));
    const LaneMask starts =
        __reduce_or_sync(kAllLanes, request_start_ < kWarpSize ? 1u << request_start_ : 0);
    const LaneMask up_to_row = kAllLanes >> (kWarpSize - 1 - row);
    const int begin = bit_width(starts & up_to_row) - 1;
    const int end =
        min<int>(__clz(__brev(starts & ~up_to_row)), read_lane(request_start_, kWarpSize - 1));
    const int into_tile = (row - begin) & (kMostRows - 1);
    tile.rows = min(kMostRows - into_tile, end - row);
    tile.shares_keys = end - begin > kMostRows;
#pragma unroll
    for (int distance = 1; distance < kMostRows; distance *= 2) {
      const int32_t later = __shfl_down_sync(kAllLanes, longest, distance);
      if (distance < tile.rows) longest = max(longest, later);
    }
    return begin >= 0 && into_tile == 0 && row < end ? longest : 0;
  }

  Segment own_;
  LaneMask rows_left_;
  int32_t request_start_;  // Of the request with this lane's index. The last lane has the end.
};

template <class Memory>
class Segments {
 public:
  // By the whole block.
  DSA_DEVICE Segments(const Chunk& chunk, Memory& memory) : chunk_(chunk), memory_(memory) {
    small_.suits(chunk) ? small_.assign(chunk) : assign(chunk, memory);
  }

  // Once, by a whole warp.
  template <class Visitor>
  DSA_DEVICE void for_each(Visitor visit) {
    const bool is_small = small_.suits(chunk_);
#pragma unroll 1
    for (int index = 0; is_small ? small_.has_next() : index < memory_.assignment.size(); ++index) {
      const Segment segment =
          is_small ? small_.next(chunk_) : memory_.assignment.at(index, memory_.whole_tiles);
      if (!segment.is_empty())
        visit(Segment{Memory::known(segment.tile), segment.begin, segment.end});
    }
  }

 private:
  const Chunk& chunk_;
  const Memory& memory_;
  WarpAssignment<Memory> small_;
};

}  // namespace dsa::indexer
