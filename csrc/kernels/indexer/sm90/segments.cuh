// The segments that a warp works through. All the warps of a block get the same, in the same order.
#pragma once

#include "kernels/indexer/sm90/assign.cuh"

namespace dsa::indexer::sm90 {

// A small batch is all latency. If its tiles are even, each warp makes the schedule for itself,
// with a tile or two in each lane. The warps then exchange nothing.
template <class Memory>
class WarpAssignment {
 public:
  // Needs no global memory.
  DSA_DEVICE WarpAssignment(const Launch& launch) : chunk_(launch.chunk), even_(launch.even_tiles) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int index = round * kWarpSize + lane_index();
      Tile& tile = own_[round].tile;
      tile = tile_at(index, even_.request_of(index));
      if (index >= even_.count) tile.request = tile.rows = 0;
    }
  }

  // Returns whether the chunk suits.
  DSA_DEVICE bool try_to_assign() {
    if (even_.count == 0 || even_.count > kRounds * kWarpSize) return false;
    return even_.count <= kWarpSize ? try_to_assign<1>() : try_to_assign<kRounds>();
  }

  DSA_DEVICE bool has_next() const { return left_[0] | left_[1]; }

  // The last comes first, since it is the start of a tile.
  DSA_DEVICE Segment next() {
    const bool is_second = left_[1];
    const int lane = bit_width(is_second ? left_[1] : left_[0]) - 1;
    left_[0] ^= is_second ? 0 : 1u << lane;
    left_[1] ^= is_second ? 1u << lane : 0;
    const auto read = [&](int32_t first, int32_t second) -> int32_t {
      return read_lane(is_second ? second : first, lane);
    };
    Tile tile =
        tile_at(is_second * kWarpSize + lane, read(own_[0].tile.request, own_[1].tile.request));
    tile.spans = read(own_[0].tile.spans, own_[1].tile.spans);
    return {tile, read(own_[0].begin, own_[1].begin), read(own_[0].end, own_[1].end)};
  }

 private:
  static constexpr int kRounds = 2;  // Each has a tile in every lane.

  DSA_DEVICE Tile tile_at(int index, int32_t request) const {
    return Memory::kIsDecode ? Tile{chunk_.first_row + index, index, 1} : even_.at(index, request);
  }

  template <int kUsed>
  DSA_DEVICE bool try_to_assign() {
    bool is_even = true;
    int32_t costs[kUsed];
#pragma unroll
    for (int round = 0; round < kUsed; ++round) {
      Tile& tile = own_[round].tile;
      if (!Memory::kIsDecode) is_even &= even_.confirms(chunk_, tile);
      count_pages<Memory>(chunk_, chunk_.inputs.lengths + chunk_.first_row, tile);
      costs[round] = cost_of(Memory::known(tile), Memory::kHeads).total();
    }
    int32_t cost_before[kUsed], total_cost = 0;
#pragma unroll
    for (int round = 0; round < kUsed; ++round) {
      cost_before[round] = total_cost + warp_inclusive_sum(costs[round]) - costs[round];
      total_cost += warp_sum(costs[round]);
    }
    const Share share = share_of(total_cost, blockIdx.x, gridDim.x);
#pragma unroll
    for (int round = 0; round < kUsed; ++round) {
      const Tile tile = Memory::known(own_[round].tile);
      own_[round] = share.cut(tile, cost_of(tile, Memory::kHeads), cost_before[round]);
      left_[round] = ballot(!own_[round].is_empty());
    }
    return !ballot(!is_even);
  }

  const Chunk& chunk_;
  const EvenTiles& even_;
  Segment own_[kRounds] = {};
  LaneMask left_[kRounds] = {};
};

template <class Memory>
class Segments {
 public:
  // Needs no global memory.
  DSA_DEVICE Segments(const Launch& launch, Memory& memory)
      : chunk_(launch.chunk), memory_(memory), small_(launch) {}

  // By the whole block. The loaders go first, since all else waits for their copies.
  DSA_DEVICE void assign(bool is_loader) {
    if (!is_loader) memory_.loaders_assigned.wait_until_empty({.lap_parity = 1});
    is_small_ = small_.try_to_assign();
    if (is_loader) memory_.loaders_assigned.release({});
    if (!is_small_) sm90::assign(chunk_, memory_);
  }

  // Once, by a whole warp.
  template <class Visitor>
  DSA_DEVICE void for_each(Visitor visit) {
#pragma unroll 1
    for (int index = 0; is_small_ ? small_.has_next() : index < memory_.assignment.size();
         ++index) {
      const Segment segment =
          is_small_ ? small_.next() : memory_.assignment.at(index, memory_.whole_tiles);
      if (!segment.is_empty())
        visit(Segment{Memory::known(segment.tile), segment.begin, segment.end});
    }
  }

 private:
  const Chunk& chunk_;
  Memory& memory_;
  WarpAssignment<Memory> small_;
  bool is_small_;
};

}  // namespace dsa::indexer::sm90
