// A warp that looks for wrong scales, so that the teams spend no instruction on that.
#pragma once

#include "kernels/indexer/passes.cuh"
#include "kernels/indexer/sm90/segments.cuh"

namespace dsa::indexer::sm90 {

// One more reader of the pages' ring. Its lanes hold all the scales of a step.
template <class Memory>
DSA_DEVICE void inspect_scored_pages(const Chunk& chunk, Memory& memory,
                                     Segments<Memory>& segments) {
  constexpr int kLaneKeys = kStepKeys / kWarpSize;
  static_assert(kLaneKeys == 4, "the swizzle keeps 16 bytes together");
  const int own_page = lane_index() * kLaneKeys / kPageKeys;
  const int own_key = lane_index() * kLaneKeys % kPageKeys;
  const uint8_t* own_scales = memory.pages[0][own_page] + scale_offset(own_key);
  RingCursor<Memory::kStages> stage;
  segments.for_each([&](const Segment& segment) {
    const int32_t* table = chunk.pages_of(segment.tile.request);
    uint32_t largest_page = 0;             // Any negative one is larger than those in the cache.
    int32_t first_negative = segment.end;  // A step.
#pragma unroll 1
    for (int32_t step = segment.begin; step < segment.end;) {
      const int32_t column = step * kStepPages + lane_index();
      const uint32_t page = column * kPageKeys < segment.end_key() ? table[column] : 0;
      // Each instruction of this loop delays the teams a little.
#pragma unroll 1
      for (const int32_t end = min(step + kWarpSize / kStepPages, segment.end); step < end;
           ++step, stage.advance()) {
        memory.page_ring.wait_until_filled(stage);
        const auto [a, b, c, d] =
            *reinterpret_cast<const float4*>(own_scales + stage.index * sizeof(memory.pages[0]));
        if ((a < 0) | (b < 0) | (c < 0) | (d < 0)) first_negative = min(first_negative, step);
        memory.page_ring.release(stage);
      }
      largest_page = max(largest_page, page);
    }
    inspect_page(chunk, segment.tile.request, largest_page);
    if (first_negative < segment.end) [[unlikely]] {
      // Past the longest row a page may hold anything. The lane's later keys are then past it too.
      const int32_t column = first_negative * kStepPages + own_page;
      const int32_t live_keys = longest_length(chunk, segment.tile) - column * kPageKeys;
      inspect_scales(chunk, table[column], min(live_keys, own_key + kLaneKeys), own_key, 1);
    }
    warp_sync();
  });
}

}  // namespace dsa::indexer::sm90
