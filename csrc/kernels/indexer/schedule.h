// How a chunk's work is divided among workers: a GPU's blocks, or the CPU's tasks.
//
// A tile is a few rows of one request, which are scored together so that each key is read once for
// all of them. It advances in steps of two pages. The steps of all tiles are laid end to end, each
// as long as it is costly, and every worker takes an equal share of that line. So a long request
// is spread over many workers, whatever the batch around it.
//
// Nothing here can change a score. It is plain C++, so that tests reach it without a GPU.
#pragma once

#include "kernels/indexer/chunk.h"

namespace dsa::indexer {

inline constexpr int kStepPages = 2;
inline constexpr int kStepKeys = kStepPages * kPageKeys;
// A tile's heads are the columns of a matrix product. Two teams take up to this many each.
inline constexpr int kTeams = 2;
inline constexpr int kTeamColumns = 256;

DSA_HOST_DEVICE constexpr int most_tile_rows(int heads) { return kTeams * kTeamColumns / heads; }

// A tile of no pages has no work.
struct Tile {
  int32_t request;
  int32_t first_row;
  int32_t rows;
  int32_t pages;
  bool shares_keys;  // Whether another tile of the chunk has the same request.

  DSA_HOST_DEVICE int32_t steps() const { return ceil_div<uint32_t>(pages, kStepPages); }
};

// A GPU's block keeps up to one for each row of a chunk. Bit-fields compile to far slower code.
class alignas(8) PackedTile {
 public:
  PackedTile() = default;
  DSA_HOST_DEVICE PackedTile(const Tile& tile)
      : low_(tile.request << 6 | tile.shares_keys << 5 | tile.rows),
        high_(tile.pages << 12 | tile.first_row) {}

  DSA_HOST_DEVICE Tile unpack() const {
    return {low_ >> 6, high_ & 0xfff, low_ & 0x1f, high_ >> 12, (low_ & 0x20) != 0};
  }

 private:
  static_assert(kMaxRequests < 1 << 25 && most_tile_rows(32) < 1 << 5);
  static_assert(kMaxTablePages < 1 << 19 && kMaxChunkRows <= 1 << 12);
  int32_t low_;
  int32_t high_;
};

// Calls visit(tile) for each of a request's tiles in the chunk, as one of `workers`. Their pages
// are not yet counted.
template <class Visitor>
DSA_HOST_DEVICE void for_each_tile_of(const Chunk& chunk, int32_t request, int most_rows,
                                      Visitor visit, int worker = 0, int workers = 1) {
  const int32_t begin = chunk.start_of(request), end = chunk.start_of(request + 1);
#pragma unroll 1
  for (int32_t row = begin + worker * most_rows; row < end; row += workers * most_rows) {
    visit(Tile{request, row, min(most_rows, end - row), 0, end - begin > most_rows});
  }
}

// The tiles of a chunk whose requests all have the same number of rows, as in decode, in verify and
// in the extend of one request. The host guesses that from the shapes. It is right if every tile is
// confirmed.
struct EvenTiles {
  // A block cannot start before it has its first queries. Up to so many columns in a chunk, that
  // matters more than how often the keys are read, so tiles have half as many rows.
  static constexpr int kMostColumnsOfHalfTiles = 1024;

  int32_t requests;
  int32_t request_rows = 0;
  int32_t tile_rows = 1;
  int32_t request_tiles = 1;
  int32_t count = 0;  // None if the shapes rule it out.

  explicit EvenTiles(const Chunk& chunk)
      : requests(chunk.inputs.cu_seqlens_q ? chunk.inputs.requests : chunk.rows) {
    if (requests == 0 || chunk.rows % requests != 0) return;
    request_rows = chunk.rows / requests;
    tile_rows = most_tile_rows(chunk.inputs.heads);
    const bool is_small = chunk.rows * chunk.inputs.heads <= kMostColumnsOfHalfTiles;
    if (is_small && request_rows >= tile_rows) tile_rows /= 2;
    request_tiles = ceil_div(request_rows, tile_rows);
    count = requests * request_tiles;
  }

  DSA_HOST_DEVICE int32_t request_of(uint32_t index) const { return index / request_tiles; }

  // `request` is request_of(index). The pages are not yet counted.
  DSA_HOST_DEVICE Tile at(int32_t index, int32_t request) const {
    const int32_t before = (index - request * request_tiles) * tile_rows;
    return {request, request * request_rows + before, min(tile_rows, request_rows - before), 0,
            request_tiles > 1};
  }

  DSA_HOST_DEVICE bool confirms(const Chunk& chunk, const Tile& tile) const {
    const int32_t* bounds = chunk.inputs.cu_seqlens_q + tile.request;
    const int32_t begin = chunk.first_row + tile.request * request_rows;
    return (bounds[0] == begin) & (bounds[1] == begin + request_rows);  // Both load at once.
  }
};

// One of the first pages of an even batch, counted across its requests. Unlike the pages of a
// share, it can be looked up before any length is known.
struct FrontPage {
  const int32_t* entry = nullptr;  // In the table. Null if there is no such page.
  const int32_t* length = nullptr;
  int32_t longest_unused = 0;  // Only a longer request has the page scored.

  FrontPage() = default;
  DSA_HOST_DEVICE FrontPage(const Chunk& chunk, const EvenTiles& even, uint32_t index) {
    if (even.count == 0) return;
    const int32_t column = index / even.requests, request = index - column * even.requests;
    if (column >= chunk.inputs.table_pages) return;
    entry =
        chunk.pages_of(chunk.inputs.cu_seqlens_q ? request : chunk.first_row + request) + column;
    length = chunk.inputs.lengths + chunk.first_row + (request + 1) * even.request_rows - 1;
    longest_unused = max(chunk.longest_unscored, column * kPageKeys);
  }

  // Negative if it is not scored.
  DSA_HOST_DEVICE int32_t look_up() const {
    return *entry | (*length > longest_unused ? 0 : -1);  // Both load at once.
  }
};

// `longest` is the greatest cut length among a tile's rows.
DSA_HOST_DEVICE int32_t pages_to_score(const Chunk& chunk, int32_t longest) {
  return longest > chunk.longest_unscored ? ceil_div<uint32_t>(longest, kPageKeys) : 0;
}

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

// A unit is about 300 cycles of an H100's multiprocessor. A step takes 4 to read from memory, and
// as long to multiply by one team's columns. So only a tile with more columns than that costs more.
struct TileCost {
  int32_t step_bits;
  int32_t steps;

  DSA_HOST_DEVICE TileCost(const Tile& tile, int heads)
      : step_bits(tile.rows * heads > kTeamColumns ? 3 : 2), steps(tile.steps()) {}

  // Fetching the queries costs a step.
  DSA_HOST_DEVICE int32_t start() const { return 1 << step_bits; }
  DSA_HOST_DEVICE int32_t total() const { return steps > 0 ? start() + (steps << step_bits) : 0; }

  DSA_HOST_DEVICE int32_t steps_started_before(int32_t cost) const {
    return min(max(cost - start() + (1 << step_bits) - 1, 0) >> step_bits, steps);
  }
};

static_assert(int64_t{kMaxChunkPages + 2 * kMaxChunkRows} * 8 < INT32_MAX);

// Some consecutive steps of a tile.
struct alignas(16) Segment {
  Tile tile;
  int32_t begin;
  int32_t end;

  DSA_HOST_DEVICE bool is_empty() const { return begin >= end; }
  DSA_HOST_DEVICE int32_t first_key() const { return begin * kStepKeys; }
  DSA_HOST_DEVICE int32_t end_key() const { return min(end * kStepPages, tile.pages) * kPageKeys; }
};

// A worker's part of the line. A step belongs to the share in which it starts.
struct Share {
  // A step. A tiny batch then leaves whole multiprocessors idle, where the selection can start.
  static constexpr uint32_t kLeastCost = 4;

  int32_t begin;
  int32_t end;

  DSA_HOST_DEVICE Share(int32_t total_cost, int worker, int workers) {
    const int32_t each = max(ceil_div<uint32_t>(total_cost, workers), kLeastCost);
    begin = worker * each;
    end = begin + each;
  }

  // `cost_before` is that of the tiles ahead in the line.
  DSA_HOST_DEVICE Segment cut(const Tile& tile, const TileCost& cost, int32_t cost_before) const {
    return {tile, cost.steps_started_before(begin - cost_before),
            cost.steps_started_before(end - cost_before)};
  }
};

// The segments of a share, in the order in which a GPU's block scores them. A share has at most two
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

}  // namespace dsa::indexer
