// A block finds its share of the schedule. Every block lays out the whole line for itself, so none
// waits for another, and the host needs no lengths.
#pragma once

#include "kernels/indexer/passes.cuh"
#include "kernels/indexer/sm90/block.cuh"

namespace dsa::indexer::sm90 {

// Needs no global memory. A block-wide barrier must follow.
template <class Memory>
DSA_DEVICE void clear_assignment(const Chunk& chunk, Memory& memory) {
  if (thread_index() == 0) memory.assignment.clear();
  if constexpr (!Memory::kIsDecode) {
#pragma unroll 1
    for (int row = thread_index(); row < chunk.rows; row += kBlockThreads) {
      memory.scheduling.tile_at[row] = {};
    }
  }
}

// Marks where each tile starts, and fetches the lengths meanwhile.
template <class Memory>
DSA_DEVICE void find_tiles(const Chunk& chunk, Memory& memory) {
#pragma unroll 1
  for (int row = thread_index(); row < chunk.rows; row += kBlockThreads) {
    copy_word_async(reinterpret_cast<uint32_t*>(&memory.scheduling.lengths[row]),
                    chunk.inputs.lengths + chunk.first_row + row);
  }
  for_each_tile<kBlockThreads>(chunk, most_tile_rows(Memory::kHeads), [&](const Tile& tile) {
    memory.scheduling.tile_at[tile.first_row] = tile;
  });
  wait_for_async_copies();
  __syncthreads();
}

// `lengths` are those of the chunk's rows, not yet cut.
template <class Memory>
DSA_DEVICE void count_pages(const Chunk& chunk, const int32_t* lengths, Tile& tile) {
  int32_t longest = 0;
#pragma unroll
  for (int i = 0; i < (Memory::kIsDecode ? 1 : most_tile_rows(Memory::kHeads)); ++i) {
    longest = max(longest, i < tile.rows ? lengths[tile.first_row + i] : 0);
  }
  tile.spans = spans_to_score(chunk, min(longest, chunk.inputs.width()));
}

// The tile that starts at a row, with its pages counted.
template <class Memory>
DSA_DEVICE Tile measure_tile(const Chunk& chunk, const Memory& memory, int row) {
  if constexpr (Memory::kIsDecode) {
    return {chunk.first_row + row, row, 1, spans_to_score(chunk, chunk.cut_length(row)), false};
  }
  Tile tile = memory.scheduling.tile_at[row].unpack();
  if (tile.rows > 0) count_pages<Memory>(chunk, memory.scheduling.lengths, tile);
  return tile;
}

// By the whole block. Afterwards the assignment is ready.
template <class Memory>
DSA_DEVICE void assign(const Chunk& chunk, Memory& memory) {
  if constexpr (!Memory::kIsDecode) find_tiles(chunk, memory);

  const int rows_each = ceil_div<uint32_t>(chunk.rows, kBlockThreads);
  const int begin = thread_index() * rows_each, end = min(begin + rows_each, chunk.rows);
  int32_t own_cost = 0;
#pragma unroll 1
  for (int row = begin; row < end; ++row) {
    const Tile tile = measure_tile(chunk, memory, row);
    memory.scheduling.tile_at[row] = tile;
    own_cost += cost_of(tile, Memory::kHeads).total();
  }

  int32_t cost_before = warp_inclusive_sum(own_cost) - own_cost;
  if (lane_index() == kWarpSize - 1) memory.warp_costs[warp_index()] = cost_before + own_cost;
  __syncthreads();
  const int32_t warp_cost =
      lane_index() < kBlockThreads / kWarpSize ? memory.warp_costs[lane_index()] : 0;
  const Share share = share_of(warp_sum(warp_cost), blockIdx.x, gridDim.x);
  cost_before += warp_sum(lane_index() < warp_index() ? warp_cost : 0);

  if (cost_before + own_cost > share.begin) {
#pragma unroll 1
    for (int row = begin; row < end && cost_before < share.end; ++row) {
      const Tile tile = Memory::known(memory.scheduling.tile_at[row].unpack());
      const TileCost cost = cost_of(tile, Memory::kHeads);
      memory.assignment.add(share.cut(tile, cost, cost_before), [&](const Tile& whole) {
        memory.whole_tiles[atomicAdd(&memory.assignment.whole_tiles, 1)] = whole;
      });
      cost_before += cost.total();
    }
  }
  hand_over_to_copies();  // The pages take the place of `scheduling`.
  __syncthreads();
}

}  // namespace dsa::indexer::sm90
