// Scoring on any GPU: a block for each multiprocessor. docs/indexer-algorithm.md walks through it.
#include "kernels/indexer/portable/warp_rows.cuh"
#include "platform/runtime.cuh"

namespace dsa::indexer::portable {

// A block's shared memory has the ring of each warp, and then the line.
template <class Shape>
constexpr int shared_bytes_for(int rows) {
  return Shape::kWarps * Shape::Ring::kSharedBytes + Line<Shape>::bytes_for(rows);
}

template <class Shape>
DSA_DEVICE void* ring_memory(int warp) {
  return shared_memory() + warp * Shape::Ring::kSharedBytes;
}

// The part of a team's `member`: some of the tile's rows, and some of the segment's spans.
template <DotForm kForm, class Shape>
DSA_DEVICE void score_segment(const Chunk& chunk, const Line<Shape>& line, const Segment& segment,
                              int member) {
  const Tile& tile = segment.tile;
  const int row_bits = Shape::row_warp_bits(tile);
  const int rows_before = (member & ((1 << row_bits) - 1)) * Shape::kWarpRows;
  const WarpRows<Shape> rows(chunk, line, tile.first_row + rows_before,
                             tile.first_row + tile.rows - 1);
  const SpanRange range{.first_key = segment.first_key() + (member >> row_bits) * kSpanKeys,
                        .end_key = min(segment.end_key(), rows.longest()),
                        .stride = kTeamWarps * kSpanKeys >> row_bits};
  if (rows_before >= tile.rows || range.first_key >= range.end_key) return;

  KeyStream<Shape> keys(chunk, tile.request, range, ring_memory<Shape>(warp_index()));
  const WarpScorer<kForm, Shape> scorer(chunk, rows.rows());
  keys.start();
  bool has_noted = false;  // Or a cache in the wrong layout would flood the bus to the host.
#pragma unroll 1
  do {
    keys.begin_span();
    rows.store(keys.first_key(), scorer.score_span(keys));
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held) {
      if (keys.scale(held) < 0 || !chunk.inputs.cache.has(keys.page())) [[unlikely]] {
        if (has_noted || keys.first_key() + own_key(held) >= range.end_key) continue;
        inspect_page(chunk, tile.request, keys.page());
        if (keys.scale(held) < 0) note_scale(chunk, keys.page(), keys.scale(held));
        has_noted = true;
      }
    }
    keys.end_span();
  } while (keys.has_span());
  keys.stop();
}

template <DotForm kForm, class Shape>
DSA_KERNEL(Line<Shape>::kThreads, 1)
void indexer_score(const Chunk chunk) {
  if constexpr (kCanMultiply<kForm>) {
    Line<Shape> line(chunk, ring_memory<Shape>(Shape::kWarps));
    wait_for_prior_kernels();
    release_next_kernel();
    line.lay_out();

    const int warp = read_lane(warp_index(), 0), team = warp / kTeamWarps;
    // A team's first members may get a span more than the others, so each scheduler has its turn.
    const int member = (warp + team) % kTeamWarps;
    // The shares of a small batch go to different multiprocessors.
    const int worker = team * gridDim.x + blockIdx.x, workers = Shape::kTeams * gridDim.x;
    // The last shares are the shortest, and often empty.
    const int inspector = workers - 1 - worker;
    const int inspectors = min<int>(ceil_div<uint32_t>(chunk.rows, kInspectedRows), workers);
    if (inspector < inspectors) {
      inspect_rows(chunk, inspector * kTeamWarps + member, inspectors * kTeamWarps);
    }
    line.for_each_segment(worker, workers, [&](const Segment& segment) {
      score_segment<kForm>(chunk, line, segment, member);
    });
  }
}

namespace {

template <DotForm kForm, class Shape>
void launch_scoring(const Chunk& chunk, const GpuContext& gpu) {
  constexpr int kLeastOfAnyTarget = (kArchitecture == Architecture::kCdna ? 64 : 99) * 1024;
  static_assert(shared_bytes_for<Shape>(kMaxChunkRows) <= kLeastOfAnyTarget);
  const LaunchShape shape{.grid = dim3(gpu.device.multiprocessors),
                          .block = dim3(Line<Shape>::kThreads),
                          .shared_bytes = shared_bytes_for<Shape>(chunk.rows)};
  launch<indexer_score<kForm, Shape>>(shape, gpu, chunk);
}

// A warp multiplies for all the rows that it can hold, so a batch of single rows takes one each.
template <DotForm kForm, int kHeads>
void launch_for_rows(const Chunk& chunk, const GpuContext& gpu) {
  chunk.inputs.rows > chunk.inputs.requests
      ? launch_scoring<kForm, Shape<kHeads, most_warp_rows(kHeads)>>(chunk, gpu)
      : launch_scoring<kForm, Shape<kHeads, 1>>(chunk, gpu);
}

template <DotForm kForm>
void launch_for_heads(const Chunk& chunk, const GpuContext& gpu) {
  if (chunk.inputs.heads == 64) return launch_for_rows<kForm, 64>(chunk, gpu);
  if (chunk.inputs.heads == 32) return launch_for_rows<kForm, 32>(chunk, gpu);
  launch_for_rows<kForm, kLeastHeads>(chunk, gpu);
}

}  // namespace

void score(const Chunk& chunk, const GpuContext& gpu) {
  if constexpr (kPlatform == Platform::kCuda) {
    if (gpu.device.fp8_products == Fp8Products::kWidened) {
      return launch_for_heads<DotForm::kWidened>(chunk, gpu);
    }
  }
  launch_for_heads<DotForm::kFp8>(chunk, gpu);
}

}  // namespace dsa::indexer::portable
