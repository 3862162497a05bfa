// Scoring on the CPU: each of torch's threads takes a share of the chunk's schedule.
#include <bit>
#include <memory>
#include <vector>

#include "kernels/indexer/cpu/span_scorer.h"
#include "kernels/indexer/faults.h"

namespace dsa::indexer::cpu {
namespace {

// Arithmetic sets the time, so a unit is a step of one row. The rows are rounded up.
TileCost cost_of(const Tile& tile) {
  return {static_cast<int32_t>(std::bit_width(tile.rows - 1u)), tile.steps()};
}

// A share of less than this cost does not pay for waking a thread.
constexpr int32_t kSmallestShare = 4;
constexpr int32_t kSmallestPadding = 1 << 16;  // Likewise, in scores.
constexpr uint8_t kPageOfZeros[Layout::kMostKeys * Layout::kBytesPerKey] = {};

// A `cu_seqlens_q` that does not ascend can give a row to several requests. The first keeps it.
std::vector<Tile> tiles_of(const Chunk& chunk) {
  const Inputs& inputs = chunk.inputs;
  std::vector<Tile> tiles;
  int32_t rows_taken = 0;
  const Range requests = chunk.requests();
  for (int32_t request = requests.begin; request < requests.end; ++request) {
    for_each_tile_of(chunk, request, most_tile_rows(inputs.heads), [&](Tile tile) {
      if (tile.first_row < rows_taken) return;
      rows_taken = tile.first_row + tile.rows;
      tile.spans = spans_to_score(chunk, longest_length(chunk, tile));
      tiles.push_back(tile);
    });
  }
  return tiles;
}

// A span is part of a page, or a few whole ones.
template <class Scorer>
DSA_ALWAYS_INLINE void read_span(const Chunk& chunk, int32_t request, Range keys, Scorer& scorer) {
  const Inputs& inputs = chunk.inputs;
  for (int32_t key = keys.begin; key < keys.end; key += inputs.layout.keys()) {
    const int32_t page = chunk.pages_of(request)[key >> inputs.layout.key_bits];
    const int32_t first = key % inputs.layout.keys(),
                  count = min(keys.end - key, inputs.layout.keys());
    inspect_page(chunk, request, page);
    inspect_scales(chunk, page, first + count, first, 1);
    const uint8_t* bytes = inputs.cache.has(page) ? &inputs.cache[page] : kPageOfZeros;
    scorer.read_keys(bytes, first, count, key - keys.begin);
  }
}

template <class Scorer>
DSA_ALWAYS_INLINE void score_segment(const Chunk& chunk, const Segment& segment, Scorer& scorer) {
  const Inputs& inputs = chunk.inputs;
  const Tile& tile = segment.tile;
  const int64_t first_head = int64_t{chunk.first_row + tile.first_row} * inputs.heads;
  scorer.read_queries(inputs.q + first_head * kHeadSize, tile.rows);
  const int32_t longest = longest_length(chunk, tile);
  for (int32_t key = segment.first_key(); key < segment.end_key(); key += kSpanKeys) {
    read_span(chunk, tile.request, {key, min(key + kSpanKeys, longest)}, scorer);
    for (int row = 0; row < tile.rows; ++row) {
      const int32_t keys = min(chunk.cut_length(tile.first_row + row) - key, kSpanKeys);
      if (keys <= 0) continue;
      scorer.score(row, inputs.weights + first_head + row * inputs.heads, keys,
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
  using Scorer = SpanScorer<kIsa>;
  const std::unique_ptr<Scorer> scorer(new Scorer(chunk.inputs));
  int32_t cost_before = 0;
  for (const Tile& tile : tiles) {
    const TileCost cost = cost_of(tile);
    const Segment segment = share.cut(tile, cost, cost_before);
    if (!segment.is_empty()) score_segment(chunk, segment, *scorer);
    cost_before += cost.total();
  }
}

void inspect_rows(const Chunk& chunk) {
  inspect_bounds(chunk, 0, 1);
  for (int32_t row = 0; row < chunk.rows; ++row) {
    const LiveRow live = chunk.live_row(row);
    chunk.describe_row(row, live);
    inspect_length(chunk, row, live);
    if (is_unscored(chunk, live))
      inspect_unscored(chunk, live, *chunk.pages_of(live.request), 0, 1);
  }
}

void pad_scores(const Chunk& chunk, const CpuContext& context) {
  const int32_t width = chunk.inputs.width();
  context.parallel_for(chunk.rows, kSmallestPadding / max(width, 1) + 1,
                       [&](int64_t begin, int64_t end) {
                         for (int32_t row = begin; row < end; ++row)
                           chunk.pad_scores(row, {0, width}, 0, 1);
                       });
}

}  // namespace

void score(const Chunk& chunk, const CpuContext& context) {
  inspect_rows(chunk);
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
  if (chunk.pads_scores) pad_scores(chunk, context);
}

}  // namespace dsa::indexer::cpu
