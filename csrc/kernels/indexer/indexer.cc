// The indexer on any device: scores a chunk of rows, selects from it, and goes on to the next.
#include "kernels/indexer/indexer.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/indexer/schedule.h"
#include "platform/implementation.h"

namespace dsa::indexer {
namespace {

// The most that a selection's scores may take. With top-k's own scratch it stays under 512 MiB.
constexpr int64_t kGpuScoreBytes = int64_t{496} << 20;
constexpr int64_t kCpuScoreBytes = int64_t{64} << 20;
static_assert(kSpanKeys * sizeof(float) % topk::Handover::kLineBytes == 0);

// torch's allocator keeps a block of each size that it is asked for, and a prefill's calls each
// need a little more than the last. In these sizes, all together are 1.5 times the largest.
int64_t size_class_of(int64_t score_bytes) {
  int64_t size = kGpuScoreBytes;
  while (size / 3 >= max<int64_t>(score_bytes, 1)) size /= 3;
  return size;
}

// A selection's rows of scores are whole spans, and so whole lines.
int32_t spans_of_a_row(const Inputs& inputs) { return ceil_div(inputs.width(), kSpanKeys); }

// Chunks are about equal, and hold whole tiles where they can.
int32_t rows_of_a_chunk(const Params& params, int64_t most_score_bytes) {
  const Inputs& inputs = params.inputs;
  const int32_t most_spans =
      params.k > 0 ? most_score_bytes / (kSpanKeys * sizeof(float)) : kMaxChunkSpans;
  const int32_t most = std::clamp(most_spans / max(spans_of_a_row(inputs), 1), 1, kMaxChunkRows);
  if (inputs.rows <= most) return inputs.rows;
  const int32_t tile_rows = min(most, most_tile_rows(inputs.heads));
  const int32_t tiles = ceil_div(inputs.rows, tile_rows);
  return ceil_div(tiles, ceil_div(tiles, most / tile_rows)) * tile_rows;
}

topk::Params selection_of(const Params& params, const Chunk& chunk) {
  topk::Params selection;
  selection.scores = chunk.scores.data;
  selection.score_stride = chunk.scores.stride;
  selection.rows = chunk.rows;
  selection.width = params.inputs.width();
  selection.k = params.k;
  selection.lengths = chunk.cut_lengths;
  selection.allows_dummy_scores = true;
  selection.forced_tail = params.inputs.local_tokens;
  selection.faults = params.faults.from_row(chunk.first_row);
  selection.out = {params.winners.row(chunk.first_row), params.winners.stride};
  if (params.positions) {
    selection.out_positions = {params.positions.row(chunk.first_row), params.positions.stride};
  }
  selection.offsets = params.offsets ? params.offsets + chunk.first_row : nullptr;
  if (params.writes_slots) {
    selection.is_paged = true;
    selection.table = params.inputs.table;
    selection.table_stride = params.inputs.table_stride;
    selection.table_rows = params.inputs.requests;
    selection.table_covers = params.inputs.width();
    selection.page_bits = params.inputs.layout.key_bits;
    selection.cache_pages = params.inputs.cache.count;
    selection.row_to_batch = chunk.row_requests;
  }
  return selection;
}

template <class Allocate, class Score, class Select>
void run_in_chunks(const Params& params, int64_t device_score_bytes, Allocate allocate, Score score,
                   Select select) {
  const Inputs& inputs = params.inputs;
  if (inputs.rows == 0) return;
  const int64_t most_score_bytes = min(device_score_bytes, params.scratch_bytes);
  const int32_t most_rows = rows_of_a_chunk(params, most_score_bytes);
  Chunk chunk{.inputs = inputs,
              .scores = {},
              .pads_scores = params.pads_scores,
              .faults = params.faults,
              .longest_unscored = params.k};
  if (params.k > 0) {
    const int32_t stride = spans_of_a_row(inputs) * kSpanKeys;
    const int64_t needed = int64_t{most_rows} * stride * sizeof(float);
    const int64_t score_bytes = max(needed, min(size_class_of(needed), most_score_bytes));
    void* scratch = allocate(score_bytes + most_rows * 2 * sizeof(int32_t));
    chunk.scores = {static_cast<float*>(scratch), stride};
    chunk.cut_lengths = reinterpret_cast<int32_t*>(chunk.scores.row(most_rows));
    chunk.row_requests = chunk.cut_lengths + most_rows;
  }
  for (; chunk.first_row < inputs.rows; chunk.first_row += most_rows) {
    chunk.rows = min(most_rows, inputs.rows - chunk.first_row);
    if (params.k == 0) chunk.scores = {params.scores.row(chunk.first_row), params.scores.stride};
    score(chunk);
    if (params.k > 0) select(chunk, selection_of(params, chunk));
  }
}

// Gives each chunk's top-k the scratch of the one before, so that it does not add up over a call.
class RecyclingGpu final : public GpuContext {
 public:
  explicit RecyclingGpu(GpuContext& gpu) : GpuContext(gpu), gpu_(gpu) {}

  void* scratch(size_t bytes) override {
    const auto fits = [&](const Block& block) { return block.is_free && block.bytes >= bytes; };
    const auto block = std::ranges::find_if(blocks_, fits);
    if (block == blocks_.end()) return blocks_.emplace_back(Block{gpu_.scratch(bytes), bytes}).data;
    block->is_free = false;
    return block->data;
  }

  void recycle() {
    for (Block& block : blocks_) block.is_free = true;
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
    bool is_free = false;
  };

  GpuContext& gpu_;
  std::vector<Block> blocks_;
};

auto scorer_for(const Inputs& inputs, const DeviceInfo& device) {
  if (inputs.is_fnuz != (device.fp8_products == Fp8Products::kE4m3Fnuz)) {
    const auto name = [](bool is_fnuz) { return is_fnuz ? "float8_e4m3fnuz" : "float8_e4m3fn"; };
    refuse("q must have dtype ", name(!inputs.is_fnuz), " on ", device.architecture,
           ", as must the keys, but has ", name(inputs.is_fnuz));
  }
  const auto own = DSA_IMPLEMENTATION(indexer, sm90, sm90::score);
  const auto portable = DSA_IMPLEMENTATION(indexer, portable, portable::score);
  return sm90::has_form(inputs) && !device.scores_portably
             ? choose("the indexer", device, {own, portable})
             : choose("the indexer", device, {portable});
}

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  std::unique_ptr<char[]> scratch;
  run_in_chunks(
      params, kCpuScoreBytes,
      [&](size_t bytes) -> void* {
        scratch.reset(new char[bytes]);
        return scratch.get();
      },
      [&](const Chunk& chunk) { cpu::score(chunk, cpu); },
      [&](const Chunk&, const topk::Params& selection) { topk::run_cpu(selection, cpu); });
}

void run_gpu(const Params& params, GpuContext& gpu) {
  const auto score = scorer_for(params.inputs, gpu.device);
  if constexpr (kPlatform != Platform::kCpu) {  // That build has no top-k for GPUs to link.
    RecyclingGpu for_topk(gpu);
    run_in_chunks(
        params, kGpuScoreBytes, [&](size_t bytes) { return gpu.scratch(bytes); },
        [&](const Chunk& chunk) {
          score(chunk, gpu);
          if (chunk.pads_scores) portable::pad(chunk, gpu);
        },
        [&](const Chunk& chunk, const topk::Params& selection) {
          const Inputs& inputs = chunk.inputs;
          const topk::Handover handover{inputs.lengths + chunk.first_row, inputs.cu_seqlens_q,
                                        inputs.requests, chunk.first_row};
          topk::run_gpu(selection, handover, for_topk);
          for_topk.recycle();
        });
  }
}

}  // namespace dsa::indexer
