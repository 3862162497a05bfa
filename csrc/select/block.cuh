// Prefix sums and ranges across the warps of a block, and the bit masks that go with them.
#pragma once

#include "select/workspace.cuh"

namespace dsa::select {

// The low `count` bits, for any count.
template <class Mask = uint32_t>
DSA_DEVICE Mask low_bits(int count) {
  return count >= int{sizeof(Mask) * 8} ? ~Mask{0} : (Mask{1} << max(count, 0)) - 1;
}

// The lowest `count` set bits of a mask, for any count.
template <class Mask>
DSA_DEVICE Mask lowest_ones(Mask mask, int count) {
  Mask rest = count >= count_ones(mask) ? 0 : mask;
  for (; rest && count > 0; --count) rest &= rest - 1;
  return mask & ~rest;
}

struct Prefix {
  uint32_t before_thread;
  uint32_t before_warp;
  uint32_t through_warp;
  uint32_t total;
};

// It has one barrier. Two calls with the same `turn`, 0 or 1, need another between them.
DSA_DEVICE Prefix block_prefix(Workspace workspace, uint32_t value, int turn) {
  uint32_t* totals = workspace->warp_totals[turn];
  const uint32_t through_thread = warp_inclusive_sum(value);
  if (lane_index() == kWarpSize - 1) totals[warp_index()] = through_thread;
  __syncthreads();
  if constexpr (kReducesInOneStep) {
    const uint32_t of_warp = lane_index() < kWarps ? totals[lane_index()] : 0;
    const uint32_t before_warp = warp_sum(lane_index() < warp_index() ? of_warp : 0);
    return {before_warp + through_thread - value, before_warp, before_warp + totals[warp_index()],
            warp_sum(of_warp)};
  } else {
    const uint32_t through = warp_inclusive_sum<kWarps>(totals[lane_index() % kWarps]);
    const uint32_t through_warp = read_lane(through, warp_index());
    const uint32_t before_warp = through_warp - read_lane(through_thread, kWarpSize - 1);
    return {before_warp + through_thread - value, before_warp, through_warp,
            read_lane(through, kWarps - 1)};
  }
}

template <int kPeriod = kWarpSize>
DSA_DEVICE KeyRange warp_range(KeyRange range) {
  return {warp_min<kPeriod>(range.lowest), warp_max<kPeriod>(range.highest)};
}

// Joins one range from each warp. It has one barrier, and two calls need another between them.
DSA_DEVICE KeyRange block_range(Workspace workspace, KeyRange of_warp) {
  if (lane_index() == 0) workspace->warp_ranges[warp_index()] = of_warp;
  __syncthreads();
  return warp_range<kWarps>(workspace->warp_ranges[lane_index() % kWarps]);
}

}  // namespace dsa::select
