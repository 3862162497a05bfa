// A block's shared memory, and the reductions across its warps.
#pragma once

#include "kernels/topk/tuning.h"
#include "platform/device.cuh"

namespace dsa::topk {

inline constexpr int kWarps = kThreads / kWarpSize;
inline constexpr int kMostWarps = kThreads / 32;  // The host sizes memory for any warp width.

struct alignas(8) KeyRange {
  uint32_t lowest = UINT32_MAX;
  uint32_t highest = 0;

  DSA_DEVICE void include(uint32_t key) {
    lowest = min(lowest, key);
    highest = max(highest, key);
  }
};

// The bin that holds the k-th item of a team's row.
struct Crossing {
  int bin;           // kBins if the team has fewer than k items.
  int above;         // Items in better bins, which all win.
  int within;        // Items in this bin.
  int above_before;  // The same two counts over the blocks ahead of this one.
  int within_before;
};

// Followed by the pool: one byte for each item's bin, then the survivors' positions and values.
struct alignas(16) Shared {
  uint32_t histogram[kBins];  // All zero between rounds.
  uint64_t finalists[kMaxFinalists];
  uint8_t finalist_wins[kMaxFinalists];
  uint32_t warp_totals[2][kMostWarps];
  KeyRange warp_ranges[kMostWarps];
  Crossing crossing;
  uint32_t finalists_listed;
};

DSA_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
DSA_DEVICE uint8_t* item_bins() { return shared_memory() + sizeof(Shared); }
// The winning items in order. They take the place of the bins, which are spent by then.
DSA_DEVICE uint16_t* listed_winners() { return reinterpret_cast<uint16_t*>(item_bins()); }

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

// One barrier. Two calls with the same `turn` need another barrier between them.
DSA_DEVICE Prefix block_prefix(uint32_t value, int turn) {
  uint32_t* totals = shared().warp_totals[turn];
  const uint32_t through_thread = warp_inclusive_sum(value);
  if (lane_index() == kWarpSize - 1) totals[warp_index()] = through_thread;
  __syncthreads();
  const uint32_t of_warp = lane_index() < kWarps ? totals[lane_index()] : 0;
  const uint32_t before_warp = warp_sum(lane_index() < warp_index() ? of_warp : 0);
  return {before_warp + through_thread - value, before_warp, before_warp + totals[warp_index()],
          warp_sum(of_warp)};
}

DSA_DEVICE KeyRange warp_range(KeyRange range) {
  return {warp_min(range.lowest), warp_max(range.highest)};
}

// Joins one range from each warp. One barrier; two calls need another between them.
DSA_DEVICE KeyRange block_range(KeyRange of_warp) {
  if (lane_index() == 0) shared().warp_ranges[warp_index()] = of_warp;
  __syncthreads();
  return warp_range(shared().warp_ranges[lane_index() % kWarps]);
}

}  // namespace dsa::topk
