// The schedule on an H100: what a tile costs, and the order in which a block scores its share.
#pragma once

#include "kernels/indexer/sm90/layout.h"

namespace dsa::indexer::sm90 {

// A unit is about 300 cycles of a multiprocessor. A step takes 4 to read from memory, and as long
// to multiply by one team's columns. So only a tile with more columns than that costs more.
DSA_HOST_DEVICE TileCost cost_of(const Tile& tile, int heads) {
  return {tile.rows * heads > kTeamColumns ? 3 : 2, tile.steps()};
}

static_assert(int64_t{kMaxChunkSpans + 2 * kMaxChunkRows} * 8 < INT32_MAX);

// At least a step. A tiny batch then leaves whole multiprocessors idle, where the selection can
// start.
DSA_HOST_DEVICE Share share_of(int32_t total_cost, int block, int blocks) {
  return Share(total_cost, block, blocks, /*least_cost=*/4);
}

// A block keeps up to one for each row of a chunk. Bit-fields compile to far slower code.
class alignas(8) PackedTile {
 public:
  PackedTile() = default;
  DSA_HOST_DEVICE PackedTile(const Tile& tile)
      : low_(tile.request << 6 | tile.shares_keys << 5 | tile.rows),
        high_(tile.spans << 12 | tile.first_row) {}

  DSA_HOST_DEVICE Tile unpack() const {
    return {low_ >> 6, high_ & 0xfff, low_ & 0x1f, high_ >> 12, (low_ & 0x20) != 0};
  }

 private:
  static_assert(kMaxRequests < 1 << 25 && most_tile_rows(32) < 1 << 5);
  static_assert(kMaxRowSpans < 1 << 19 && kMaxChunkRows <= 1 << 12);
  int32_t low_;
  int32_t high_;
};

// The segments of a share, in the order in which a block scores them. A share has at most two
// that are not whole tiles, one at each of its ends.
//
// The order makes the blocks of a long prefill read a page at about the same time, so that only one
// of them fetches it from memory: a block is at step s of a tile when s, modulo the steps of a
// share, have passed. So a tile's start comes first, and a share inside one tile is rotated.
struct Assignment {
  // A shorter share does not earn back a second fetch of its queries.
  static constexpr int kShortestRotated = 128;

  Segment first;
  Segment last;
  int32_t whole_tiles;

  DSA_HOST_DEVICE void clear() { *this = {}; }

  // `append(tile)` stores a whole tile at index `whole_tiles`, and counts it. Segments may be added
  // in any order, and at once.
  template <class Append>
  DSA_HOST_DEVICE void add(const Segment& segment, Append append) {
    const auto [tile, begin, end] = segment;
    if (segment.is_empty()) return;
    if (begin == 0 && end == tile.steps()) return append(tile);
    if (tile.shares_keys && begin > 0 && end < tile.steps() && end - begin >= kShortestRotated) {
      const int32_t turn = end - static_cast<uint32_t>(end) % (end - begin);
      first = {tile, turn, end};
      last = {tile, begin, turn};
    } else {
      (begin == 0 ? first : last) = segment;
    }
  }

  DSA_HOST_DEVICE int32_t size() const { return whole_tiles + 2; }

  // It may be empty.
  DSA_HOST_DEVICE Segment at(int32_t index, const PackedTile* whole) const {
    if (index == 0) return first;
    if (index > whole_tiles) return last;
    const Tile tile = whole[index - 1].unpack();
    return {tile, 0, tile.steps()};
  }
};

}  // namespace dsa::indexer::sm90
