// The two warps that look for wrong values, so that the teams spend no instruction on that.
#pragma once

#include "kernels/indexer/faults.h"
#include "kernels/indexer/sm90/segments.cuh"

namespace dsa::indexer::sm90 {

// One more reader of the pages' ring. Its lanes hold all the scales of a step.
template <class Memory>
DSA_DEVICE void inspect_scored_pages(const Chunk& chunk, Memory& memory,
                                     Segments<Memory>& segments) {
  constexpr int kLaneKeys = kStepKeys / kWarpSize;
  struct alignas(16) Scales {
    float of[kLaneKeys];
  };
  static_assert(sizeof(Scales) == 16, "the swizzle keeps 16 bytes together");
  const int own_page = lane_index() * kLaneKeys / kPageKeys;
  const int own_key = lane_index() * kLaneKeys % kPageKeys;
  RingCursor<Memory::kStages> stage;
  segments.for_each([&](const Segment& segment) {
    const int32_t* table = chunk.pages_of(segment.tile.request);
    int32_t first_suspect = segment.end;  // A step.
#pragma unroll 1
    for (int32_t step = segment.begin; step < segment.end; ++step, stage.advance()) {
      const int32_t column = step * kStepPages + own_page;
      const int32_t page = column < segment.tile.pages ? table[column] : 0;
      memory.page_ring.wait_until_filled(stage);
      const uint8_t* data = memory.pages[stage.index][own_page];
      const auto scales = *reinterpret_cast<const Scales*>(data + scale_offset(own_key));
#pragma unroll
      for (const float scale : scales.of) {
        if (scale < 0) first_suspect = min(first_suspect, step);
      }
      memory.page_ring.release(stage);
      if (!chunk.inputs.cache.has(page)) first_suspect = min(first_suspect, step);
    }
    if (first_suspect < segment.end) [[unlikely]] {
      // Past the longest row a page may hold anything. The lane's later keys are then past it too.
      const int32_t column = first_suspect * kStepPages + own_page;
      const int32_t live_keys = longest_length(chunk, segment.tile) - column * kPageKeys;
      inspect_page(chunk, segment.tile.request, table[column]);
      inspect_scales(chunk, table[column], min(live_keys, own_key + kLaneKeys), own_key, 1);
    }
    warp_sync();
  });
}

// The blocks take the rows in turn, each with one in every lane. They also describe them.
DSA_DEVICE void inspect_rows(const Chunk& chunk) {
#pragma unroll 1
  for (int first = blockIdx.x; first < chunk.rows; first += gridDim.x * kWarpSize) {
    const int row = first + lane_index() * gridDim.x;
    LiveRow live{};
    if (row < chunk.rows) {
      live = chunk.live_row(row);
      chunk.describe_row(row, live);
      inspect_length(chunk, row, live);
    }
    const int32_t first_page = is_unscored(chunk, live) ? *chunk.pages_of(live.request) : 0;
    for_each_one(ballot(is_unscored(chunk, live)), [&](int lane) {
      const auto from_lane = [&](int32_t value) -> int32_t { return read_lane(value, lane); };
      inspect_unscored(chunk, {from_lane(live.request), from_lane(live.length)},
                       from_lane(first_page), lane_index(), kWarpSize);
    });
  }
  inspect_bounds(chunk, blockIdx.x * kWarpSize + lane_index(), gridDim.x * kWarpSize);
}

}  // namespace dsa::indexer::sm90
