// The two warps that feed a block's teams. Each runs ahead as far as its ring allows.
#pragma once

#include "kernels/indexer/sm90/segments.cuh"

namespace dsa::indexer::sm90 {

// The blocks bring the start of each request's table into L2 while they make the schedule. This is
// a lane's line of it, or null.
DSA_DEVICE const int32_t* table_line_to_prefetch(const Chunk& chunk) {
  const uint32_t line = lane_index() * gridDim.x + blockIdx.x, requests = chunk.inputs.requests;
  if (requests == 0) return nullptr;
  const uint32_t column = line / requests * (kLineBytes / sizeof(int32_t));
  return column < chunk.inputs.table_pages ? chunk.pages_of(line % requests) + column : nullptr;
}

// Whether another tile is likely to read the same keys. Requests with a common prefix have the same
// pages, and where many do, the request before is one of them.
DSA_DEVICE bool is_read_again(const Chunk& chunk, const Segment& segment) {
  const int32_t request = segment.tile.request, column = segment.begin * kStepPages;
  const int32_t before = (request > 0 ? request : chunk.inputs.requests) - 1;
  const bool has_same_page = chunk.pages_of(before)[column] == chunk.pages_of(request)[column];
  return segment.tile.shares_keys | ((before != request) & has_same_page);
}

template <class Memory>
DSA_DEVICE void load_pages(const Launch& launch, Memory& memory, Segments<Memory>& segments) {
  constexpr int kStepsOfAWarp = kWarpSize / kStepPages, kOpeningSteps = 2;
  static_assert(kOpeningSteps < Memory::kStages);
  RingCursor<Memory::kStages> stage;
  int steps = 0;
  segments.for_each([&](const Segment& segment) {
    const int32_t* table = launch.chunk.pages_of(segment.tile.request);
    // A lane for each page. The missing half of a tile's last step is a page outside the cache.
    const auto look_up = [&](int32_t first_step) {
      const int32_t column = first_step * kStepPages + lane_index();
      return column * kPageKeys < segment.end_key() ? table[column] : -1;
    };
    int32_t next_pages = look_up(segment.begin);
    // Keys that are read once should leave L2 before the scores, which top-k is about to read.
    const uint64_t policy = cache_policy(
        is_read_again(launch.chunk, segment) |
        topk::Handover::outgrows_cache(launch.chunk.rows, segment.tile.spans * kPageKeys));
#pragma unroll 1
    for (int32_t step = segment.begin; step < segment.end; step += kStepsOfAWarp) {
      const int32_t pages = next_pages;
      next_pages = look_up(step + kStepsOfAWarp);
#pragma unroll 1
      for (int i = 0; i < min(kStepsOfAWarp, segment.end - step); ++i, stage.advance()) {
        const int32_t even = shuffle(pages, 2 * i), odd = shuffle(pages, 2 * i + 1);
        memory.page_ring.wait_until_empty(stage);
        // All blocks start at once, and memory serves them in any order. With a whole ring under
        // way, a block's first step would arrive with its last.
        if (steps++ == kOpeningSteps) memory.page_ring.wait_until_filled({});
        if (is_elected()) {
          TransactionBarrier& barrier = memory.page_ring.expect(stage, kStepPages * kPageBytes);
          copy_box(memory.pages[stage.index][0], launch.pages, even, barrier, policy);
          copy_box(memory.pages[stage.index][1], launch.pages, odd, barrier, policy);
        }
      }
    }
  });
}

template <class Memory>
DSA_DEVICE void load_queries(const Launch& launch, Memory& memory, Segments<Memory>& segments) {
  constexpr int kQueryBytes = Memory::kHeads * kHeadSize;
  constexpr int kWeightBytes = Memory::kHeads * sizeof(float);
  const Chunk& chunk = launch.chunk;
  RingCursor<kTeams> buffer;
  segments.for_each([&](const Segment& segment) {
    const int tile_rows = segment.tile.rows,
              team_rows = TileShape(tile_rows, Memory::kHeads).team_rows;
    const int box_rows = rows_of_a_box(team_rows);
    const CUtensorMap& map = box_rows == 1 ? launch.single_queries : launch.interleaved_queries;
#pragma unroll 1
    for (int first = 0; first < tile_rows; first += team_rows, buffer.advance()) {
      memory.query_ring.wait_until_empty(buffer);
      if (is_elected()) {
        const int32_t row = chunk.first_row + segment.tile.first_row + first;
        const int live_rows = min(team_rows, tile_rows - first);
        TransactionBarrier& barrier =
            memory.query_ring.expect(buffer, team_rows * kQueryBytes + live_rows * kWeightBytes);
#pragma unroll 1
        for (int i = 0; i < team_rows; i += box_rows) {
          copy_box(memory.queries[buffer.index] + i * kQueryBytes, map, row + i, barrier,
                   cache_policy(true));
        }
#pragma unroll 1
        for (int i = 0; i < live_rows; ++i) {
          copy_bytes(memory.weights[buffer.index][i],
                     chunk.inputs.weights + (row + i) * Memory::kHeads, kWeightBytes, barrier);
        }
      }
      warp_sync();
    }
  });
}

}  // namespace dsa::indexer::sm90
