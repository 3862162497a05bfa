// What a block can tell of its work from the shapes, before it has read any length.
#pragma once

#include "kernels/indexer/sm90/layout.h"

namespace dsa::indexer::sm90 {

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
struct PageToPrefetch {
  const int32_t* entry = nullptr;  // In the table. Null if there is no such page.
  const int32_t* length = nullptr;
  int32_t longest_unused = 0;  // Only a longer request has the page scored.

  PageToPrefetch() = default;
  DSA_HOST_DEVICE PageToPrefetch(const Chunk& chunk, const EvenTiles& even, uint32_t index) {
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

}  // namespace dsa::indexer::sm90
