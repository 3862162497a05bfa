// Where keys, queries and products lie, in shared memory and in registers. It is plain C++, so that
// tests reach it without a GPU.
//
// A team is a warpgroup. Its product has a page's keys as rows, and its queries' heads as columns.
// Four neighbouring lanes, a quad, hold all the columns of two keys: of every eight columns, a lane
// has one pair.
#pragma once

#include "kernels/indexer/schedule.h"

namespace dsa::indexer::sm90 {

inline constexpr int kTeamThreads = 128;
inline constexpr int kQuadLanes = 4;

// The copy engine moves lines of 128 bytes, and permutes the 16-byte pieces of each by the line's
// place among eight. So a buffer starts at a multiple of eight lines.
inline constexpr int kLineBytes = 128;
inline constexpr int kSwizzleBytes = 8 * kLineBytes;
inline constexpr int kPageBufferBytes = ceil_div(kPageBytes, kSwizzleBytes) * kSwizzleBytes;

// Where a key's scale lies in a page's buffer.
DSA_HOST_DEVICE constexpr int scale_offset(int key) {
  const int offset = kScalesOffset + key * sizeof(float);
  return offset ^ (offset / kLineBytes % 8 * 16);
}

// The first or second key of a team's thread.
DSA_HOST_DEVICE constexpr int key_of(int thread, int which) {
  return thread / 32 * 16 + thread % 32 / kQuadLanes + 8 * which;
}

// A tensor of lines in four dimensions, and the box that one copy takes from it. Dimension 0 is a
// line's bytes, and dimension 2 counts the items: pages, or rows of q.
struct TensorBox {
  const void* data;
  uint64_t sizes[4];
  uint64_t strides[3];  // In bytes, from dimension 1.
  uint32_t box[4];
};

// The scales come with the keys, as two more lines.
inline TensorBox page_box(const Inputs& inputs) {
  constexpr int kLines = kPageBytes / kLineBytes;
  const uint64_t pages = inputs.cache_pages, stride = inputs.page_stride;
  return {inputs.cache,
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
