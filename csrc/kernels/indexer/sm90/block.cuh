// What the warps of a scoring block share: its arguments, its roles and its shared memory.
#pragma once

#include "kernels/indexer/sm90/assignment.h"
#include "kernels/indexer/sm90/even_tiles.h"
#include "kernels/indexer/sm90/layout.h"
#include "platform/nvidia/sm90/bulk_copy.cuh"
#include "platform/nvidia/sm90/ring.cuh"

namespace dsa::indexer::sm90 {

struct Launch {
  CUtensorMap pages;
  CUtensorMap single_queries;
  CUtensorMap interleaved_queries;
  Chunk chunk;
  EvenTiles even_tiles;
};

// The teams' warps come first, and then two that load and two that look for faults. Registers
// move between whole warpgroups, and those four are one.
inline constexpr int kTeamWarps = kTeams * kTeamThreads / kWarpSize;
inline constexpr int kPageLoader = kTeamWarps;
inline constexpr int kQueryLoader = kTeamWarps + 1;
inline constexpr int kLoaderWarps = 2;
inline constexpr int kPageInspector = kTeamWarps + 2;
inline constexpr int kRowInspector = kTeamWarps + 3;
inline constexpr int kBlockThreads = (kTeams + 1) * kTeamThreads;
// Some of the teams' warps have a chore while the block starts.
inline constexpr int kTablePrefetcher = 1;
inline constexpr int kBarrierInitializer = 2;  // Of `loaders_assigned`.
// The last ones each prefetch one of the batch's first pages, since memory would otherwise idle for
// a microsecond while the schedule is made.
inline constexpr int kPagePrefetchers = 2;

// With `kIsDecode` every tile is one row. Such a block leaves room on its multiprocessor for one of
// top-k's, which can then start early. The other kind takes every register: with narrower teams
// it would leave room too, but be no faster with 32 heads, and slower with 64.
template <int kHeadCount, bool kIsDecodeOnly>
struct alignas(kSwizzleBytes) BlockMemory {
  static constexpr int kHeads = kHeadCount;
  static constexpr bool kIsDecode = kIsDecodeOnly;
  static constexpr int kColumns = kIsDecode ? kHeads : kTeamColumns;
  // Of the pages' ring. It changes only speed. More would delay each block's first pages.
  static constexpr int kStages = kIsDecode ? 4 : 3;

  union {
    uint8_t pages[kStages][kStepPages][kPageBufferBytes];
    struct {
      PackedTile tile_at[kMaxChunkRows];  // By its first row. Other entries have no rows.
      int32_t lengths[kMaxChunkRows];
    } scheduling;
  };
  // A tile takes the next buffer, or one for each team if it splits its rows.
  uint8_t queries[kTeams][kColumns * kHeadSize];
  WeightRow<kHeads> weights[kTeams][kColumns / kHeads];

  RingBarriers<kStages> page_ring;
  RingBarriers<kTeams, /*kIsReleasedByLanes=*/true> query_ring;
  // The loaders release it once they have their schedule. It is no `bar`, because racecheck
  // misreads a `bar.arrive`, and synccheck refuses a `bar.sync` in two places.
  RingBarriers<1> loaders_assigned;
  int32_t warp_costs[kBlockThreads / kWarpSize];
  Assignment assignment;
  PackedTile whole_tiles[kMaxChunkRows];  // A launch reserves only one for each of its rows.

  // More than half of a multiprocessor's, or two blocks could share one while another idles.
  static int bytes_for(int rows) {
    return max<int>(offsetof(BlockMemory, whole_tiles) + rows * sizeof(PackedTile), 114 * 1024);
  }

  // The same tile, with what this kind of block knows of it at compile time.
  static DSA_DEVICE Tile known(Tile tile) {
    if (kIsDecode) tile.rows = 1, tile.shares_keys = false;
    return tile;
  }
};

}  // namespace dsa::indexer::sm90
