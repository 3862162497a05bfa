// A C interface to the plain code that the sm90 kernel schedules and addresses with.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/indexer/sm90/assignment.h"
#include "kernels/indexer/sm90/even_tiles.h"
#include "kernels/indexer/sm90/layout.h"

using namespace dsa;
using namespace dsa::indexer;
using namespace dsa::indexer::sm90;

// Writes a line of (block, request, first row, rows, first key, end key, cost) for each segment, in
// the order in which each block scores its own. Returns their number.
extern "C" int schedule(int heads, int rows, const int32_t* lengths, int requests,
                        const int32_t* cu_seqlens_q, int longest_unscored, int blocks,
                        int32_t* out) {
  Chunk chunk;
  chunk.inputs.lengths = lengths;
  chunk.inputs.cu_seqlens_q = cu_seqlens_q;
  chunk.inputs.table_pages = kMaxRowSpans;
  chunk.rows = rows;
  chunk.longest_unscored = longest_unscored;

  std::vector<PackedTile> tiles;
  int32_t total_cost = 0;
  for (int request = 0; request < requests; ++request) {
    for_each_tile_of(chunk, request, most_tile_rows(heads), [&](Tile tile) {
      const int32_t* own = lengths + tile.first_row;
      tile.spans = spans_to_score(chunk, *std::max_element(own, own + tile.rows));
      total_cost += cost_of(tile, heads).total();
      tiles.push_back(tile);
    });
  }

  int count = 0;
  for (int block = 0; block < blocks; ++block) {
    const Share share = share_of(total_cost, block, blocks);
    std::vector<PackedTile> whole(rows);
    Assignment assignment;
    assignment.clear();
    int32_t cost_before = 0;
    for (const PackedTile& packed : tiles) {
      const TileCost cost = cost_of(packed.unpack(), heads);
      assignment.add(share.cut(packed.unpack(), cost, cost_before),
                     [&](const Tile& tile) { whole[assignment.whole_tiles++] = tile; });
      cost_before += cost.total();
    }
    for (int index = 0; index < assignment.size(); ++index) {
      const Segment segment = assignment.at(index, whole.data());
      if (segment.is_empty()) continue;
      const Tile& tile = segment.tile;
      const int32_t cost = (segment.end - segment.begin) << cost_of(tile, heads).step_bits;
      const int32_t line[] = {block,     tile.request,        tile.first_row,
                              tile.rows, segment.first_key(), segment.end_key(),
                              cost};
      out = std::ranges::copy(line, out).out;
      ++count;
    }
  }
  return count;
}

// Writes the first request that a chunk looks at, and the one after its last.
extern "C" void requests_of_chunk(int first_row, int rows, int requests,
                                  const int32_t* cu_seqlens_q, Range* out) {
  Chunk chunk;
  chunk.inputs.requests = requests;
  chunk.inputs.cu_seqlens_q = cu_seqlens_q;
  chunk.first_row = first_row;
  chunk.rows = rows;
  *out = chunk.requests();
}

// Writes a line of (request, first row, rows) for each of the even tiles. Returns their number, or
// 0 if they are not confirmed.
extern "C" int even_tiles(int heads, int first_row, int rows, int requests,
                          const int32_t* cu_seqlens_q, int32_t* out) {
  Chunk chunk;
  chunk.inputs.heads = heads;
  chunk.inputs.requests = requests;
  chunk.inputs.cu_seqlens_q = cu_seqlens_q;
  chunk.first_row = first_row;
  chunk.rows = rows;
  const EvenTiles even(chunk);
  for (int index = 0; index < even.count; ++index) {
    const Tile tile = even.at(index, even.request_of(index));
    if (!even.confirms(chunk, tile)) return 0;
    out = std::ranges::copy(std::array{tile.request, tile.first_row, tile.rows}, out).out;
  }
  return even.count;
}

// A page that is prefetched, or -1.
extern "C" int page_to_prefetch(int first_row, int rows, const int32_t* lengths, int requests,
                                const int32_t* cu_seqlens_q, const int32_t* table, int table_pages,
                                int index) {
  Chunk chunk;
  chunk.inputs = {.heads = 64,
                  .table = table,
                  .table_stride = table_pages,
                  .requests = requests,
                  .table_pages = table_pages,
                  .lengths = lengths,
                  .cu_seqlens_q = cu_seqlens_q};
  chunk.first_row = first_row;
  chunk.rows = rows;
  chunk.longest_unscored = 100;
  const PageToPrefetch page(chunk, EvenTiles(chunk), index);
  return page.entry ? page.look_up() : -1;
}

// Writes (rows of a team, whether the teams split the rows, rows of a box).
extern "C" void tile_shape(int rows, int heads, int32_t* out) {
  const TileShape shape(rows, heads);
  std::ranges::copy(
      std::array{shape.team_rows, int{shape.splits_rows}, rows_of_a_box(shape.team_rows)}, out);
}

// Writes the sizes, strides and box of the queries' tensor map, or with no `box_rows` the pages'.
extern "C" void tensor_box(int heads, int items, int page_stride, int box_rows, int32_t* out) {
  Inputs inputs;
  inputs.heads = heads;
  inputs.rows = inputs.cache.count = items;
  inputs.cache.stride = page_stride;
  const TensorBox tensor = box_rows ? query_box(inputs, box_rows) : page_box(inputs);
  out = std::ranges::copy(tensor.sizes, out).out;
  out = std::ranges::copy(tensor.strides, out).out;
  std::ranges::copy(tensor.box, out);
}

// The index among a team's weights of the first of a lane's pair of columns.
extern "C" int weight_of(int team_rows, int heads, int pair, int quad_lane) {
  const ColumnPair at(team_rows, heads, pair, quad_lane);
  return at.row * heads + at.head;
}

extern "C" int key_of_thread(int thread, int which) { return key_of(thread, which); }
extern "C" int offset_of_scale(int key) { return scale_offset(key); }
