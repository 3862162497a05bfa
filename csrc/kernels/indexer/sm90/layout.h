// Where keys, queries and products lie, in shared memory and in registers. It is plain C++, so that
// tests reach it without a GPU.
//
// A team is a warpgroup. Its product has a page's keys as rows, and its queries' heads as columns.
// Four neighbouring lanes, a quad, hold all the columns of two keys: of every eight columns, a lane
// has one pair.
#pragma once

#include "kernels/indexer/schedule.h"
#include "platform/nvidia/sm90/tensor_box.h"

namespace dsa::indexer::sm90 {

// Here a span is one page, in the plain layout.
inline constexpr Layout kPage;
inline constexpr int kPageKeys = kPage.keys();
inline constexpr int kPageBytes = kPage.bytes();
inline constexpr int kStepPages = kStepSpans;
static_assert(kPageKeys == kSpanKeys);

inline constexpr int kTeams = 2;
inline constexpr int kTeamColumns = kMostTileColumns / kTeams;
inline constexpr int kTeamThreads = 128;
inline constexpr int kQuadLanes = 4;

inline constexpr int kPageBufferBytes = ceil_div(kPageBytes, kSwizzleBytes) * kSwizzleBytes;

// How the two teams divide a tile. Either each has its own rows and scores both pages of a step, or
// both have all the rows and each scores one page.
struct TileShape {
  int team_rows;  // 1, 2, 3, 4 or 8. Those beyond the tile's are scored and dropped.
  bool splits_rows;

  DSA_HOST_DEVICE TileShape(int rows, int heads) {
    team_rows = rows <= 4 ? rows : rows <= 6 ? 3 : heads == 64 ? 4 : 8;
    splits_rows = rows > team_rows;
  }
};

// Where a key's scale lies in a page's buffer.
DSA_HOST_DEVICE constexpr int scale_offset(int key) {
  const int offset = kPageKeys * kHeadSize + key * sizeof(float);
  return offset ^ (offset / kLineBytes % 8 * 16);
}

// The first or second key of a team's thread.
DSA_HOST_DEVICE constexpr int key_of(int thread, int which) {
  return thread / 32 * 16 + thread % 32 / kQuadLanes + 8 * which;
}

// The scales come with the keys, as two more lines.
inline TensorBox page_box(const Inputs& inputs) {
  constexpr int kLines = kPageBytes / kLineBytes;
  const uint64_t pages = inputs.cache.count, stride = inputs.cache.stride;
  return {inputs.cache.first,
          {kLineBytes, kLines, pages, 1},
          {kLineBytes, stride, stride},
          {kLineBytes, kLines, 1, 1}};
}

// Where a team has four rows or eight, a box interleaves four rows by pairs of heads. Each lane of
// a quad then holds a whole row, and sums its heads alone. Otherwise a box is one row, and the
// lanes of a quad share it.
DSA_HOST_DEVICE constexpr int rows_of_a_box(int team_rows) {
  return team_rows % kQuadLanes == 0 ? kQuadLanes : 1;
}

inline TensorBox query_box(const Inputs& inputs, uint32_t box_rows) {
  const uint32_t heads = inputs.heads, run = box_rows == 1 ? heads : 2;
  return {inputs.q,
          {kLineBytes, run, static_cast<uint64_t>(inputs.rows), heads / run},
          {kLineBytes, heads * kLineBytes, run * kLineBytes},
          {kLineBytes, run, box_rows, heads / run}};
}

// The lanes of a quad read four rows at once. The padding puts those in different banks.
template <int kHeads>
using WeightRow = float[kHeads + 16 / sizeof(float)];

// A lane's pair of columns among a team's: heads `head` and `head + 1` of the team's row `row`.
struct ColumnPair {
  int row;
  int head;

  DSA_HOST_DEVICE constexpr ColumnPair(int team_rows, int heads, int pair, int quad_lane) {
    const bool is_interleaved = rows_of_a_box(team_rows) > 1;
    const int pairs = is_interleaved ? heads / 2 : heads / 8;  // Of one row, in one lane.
    row = is_interleaved ? pair / pairs * kQuadLanes + quad_lane : pair / pairs;
    head = is_interleaved ? pair % pairs * 2 : pair % pairs * 8 + quad_lane * 2;
  }
};

}  // namespace dsa::indexer::sm90
