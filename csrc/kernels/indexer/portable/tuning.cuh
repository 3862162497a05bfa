// How the portable scorer is cut up. Nothing here can change a score.
#pragma once

#include "kernels/indexer/portable/key_ring.cuh"
#include "kernels/indexer/schedule.h"

namespace dsa::indexer::portable {

// A team is the worker that takes a share of the schedule. It has a warp on each of a
// multiprocessor's four schedulers.
inline constexpr int kTeamWarps = 4;

// A product takes 16 heads. With fewer, the rest have no weight.
inline constexpr int kLeastHeads = 16;

// The rows whose queries a warp can keep in registers, and so score with one load of a key. 64
// widened heads take half of an NVIDIA warp's registers. 128 heads, with their weights, leave a
// CDNA SIMD three waves. Beyond four rows, the drafts of a verify would not fill a warp.
constexpr int most_warp_rows(int heads) {
  return min((kArchitecture == Architecture::kCdna ? 128 : 64) / heads, 4);
}

template <int kHeadCount, int kRowCount>
struct Shape {
  static constexpr int kHeads = kHeadCount;
  static constexpr int kWarpRows = kRowCount;
  static constexpr int kTileRows = kTeamWarps * kWarpRows;

  // As many as the registers hold. They are one block, so that they make one schedule.
  static constexpr int kTeams = kArchitecture == Architecture::kNvidia ? 2 : kWarpRows == 1 ? 4 : 3;
  static constexpr int kWarps = kTeams * kTeamWarps;
  // It takes the registers that are left, or the shared memory that sm86 has beside the schedule.
  using Ring = std::conditional_t<kArchitecture == Architecture::kCdna,
                                  RegisterRing<kWarpRows == 1 ? 4 : 2>, SharedRing<2>>;
  // To L2, a span ahead. It pays only where memory sets the time.
  static constexpr bool kPrefetches = kHeads * kWarpRows < 64;

  // The logarithm of how many of a team's warps have different rows of a tile. The others have the
  // same rows, and different keys.
  static DSA_HOST_DEVICE int row_warp_bits(const Tile& tile) {
    return (tile.rows > kWarpRows) + (tile.rows > 2 * kWarpRows);
  }

  // A unit is a step whose keys all four warps divide.
  static DSA_HOST_DEVICE TileCost cost_of(const Tile& tile) {
    return {row_warp_bits(tile), tile.steps()};
  }
};

// Enough for each warp of a team to have keys.
inline constexpr int kSmallestShare = kTeamWarps / kStepSpans;

// The rows that a team looks through for wrong values, while there are teams enough.
inline constexpr int kInspectedRows = 16;

static_assert(int64_t{kMaxChunkSpans + 2 * kMaxChunkRows} * kTeamWarps < INT32_MAX);

}  // namespace dsa::indexer::portable
