// Scoring on the CPU: each of torch's threads takes a share of the chunk's schedule.
#include <bit>
#include <memory>
#include <vector>

#include "kernels/indexer/cpu/page_scorer.h"

namespace dsa::indexer::cpu {
namespace {

// Arithmetic sets the time, so a unit is a step of one row. The rows are rounded up.
TileCost cost_of(const Tile& tile) {
  return {static_cast<int32_t>(std::bit_width(tile.rows - 1u)), tile.steps()};
}

// A share of less than this cost does not pay for waking a thread.
constexpr int32_t kSmallestShare = 4;
constexpr Page kPageOfZeros = {};

// A `cu_seqlens_q` that does not ascend can give a row to several requests. The first keeps it.
std::vector<Tile> tiles_of(const Chunk& chunk) {
  const Inputs& inputs = chunk.inputs;
  std::vector<Tile> tiles;
  int32_t rows_taken = 0;
  const int32_t first = inputs.cu_seqlens_q ? 0 : chunk.first_row;
  const int32_t end = inputs.cu_seqlens_q ? inputs.requests : first + chunk.rows;
  for (int32_t request = first; request < end; ++request) {
    for_each_tile_of(chunk, request, most_tile_rows(inputs.heads), [&](Tile tile) {
      if (tile.first_row < rows_taken) return;
      rows_taken = tile.first_row + tile.rows;
      int32_t longest = 0;
      for (int32_t row = tile.first_row; row < rows_taken; ++row) {
        longest = max(longest, chunk.cut_length(row));
      }
      tile.pages = pages_to_score(chunk, longest);
      tiles.push_back(tile);
    });
  }
  return tiles;
}

template <class Scorer>
DSA_ALWAYS_INLINE void score_segment(const Chunk& chunk, const Segment& segment, Scorer& scorer) {
  const Inputs& inputs = chunk.inputs;
  const Tile& tile = segment.tile;
  const int64_t first_head = int64_t{chunk.first_row + tile.first_row} * inputs.heads;
  scorer.read_queries(inputs.q + first_head * kHeadSize, tile.rows, inputs.heads);
  for (int32_t key = segment.first_key(); key < segment.end_key(); key += kPageKeys) {
    const int32_t page = chunk.pages_of(tile.request)[key / kPageKeys];
    scorer.read_page(inputs.cache.has(page) ? inputs.cache[page] : kPageOfZeros);
    for (int row = 0; row < tile.rows; ++row) {
      if (key >= chunk.cut_length(tile.first_row + row)) continue;
      scorer.score(row, inputs.heads, inputs.weights + first_head + row * inputs.heads,
                   chunk.scores.row(tile.first_row + row) + key);
    }
  }
  for (int row = 0; row < tile.rows; ++row) {
    chunk.force_tokens(tile.first_row + row, segment.first_key(), segment.end_key(), 0, 1);
  }
}

template <Isa kIsa>
DSA_ALWAYS_INLINE void score_share(const Chunk& chunk, const std::vector<Tile>& tiles,
                                   const Share& share) {
  using Scorer = PageScorer<kIsa>;
  const std::unique_ptr<Scorer> scorer(new Scorer);
  int32_t cost_before = 0;
  for (const Tile& tile : tiles) {
    const TileCost cost = cost_of(tile);
    const Segment segment = share.cut(tile, cost, cost_before);
    if (!segment.is_empty()) score_segment(chunk, segment, *scorer);
    cost_before += cost.total();
  }
}

}  // namespace

void score(const Chunk& chunk, const CpuContext& context) {
  for (int32_t row = 0; chunk.cut_lengths && row < chunk.rows; ++row) chunk.describe_row(row);
  const std::vector<Tile> tiles = tiles_of(chunk);
  int32_t total_cost = 0;
  for (const Tile& tile : tiles) total_cost += cost_of(tile).total();
  const int workers = min(context.threads(), ceil_div(total_cost, kSmallestShare));
  context.parallel_for(workers, 1, [&](int64_t begin, int64_t end) {
    for (int worker = begin; worker < end; ++worker) {
      const Share share(total_cost, worker, workers, kSmallestShare);
      run_vectorised([&]<Isa kIsa>() __attribute__((always_inline)) {
        score_share<kIsa>(chunk, tiles, share);
      });
    }
  });
}

}  // namespace dsa::indexer::cpu
