// The indexer: scores the keys of a paged FP8 cache against each query, and selects the best.
//
//   score[r, s] = scale[s] * sum over h of weights[r, h] * max(q[r, h] . key[s], 0)
//
// On one kind of device, a score's bits depend on its query, weights and key alone.
#pragma once

#include "cache/indexer_layout.h"
#include "cache/pages.h"
#include "kernels/topk/topk.h"

namespace dsa::indexer {

using Layout = cache::IndexerLayout;
inline constexpr int kHeadSize = Layout::kHeadSize;

inline constexpr int kMaxRows = topk::kMaxRows;
inline constexpr int kMaxRequests = 1 << 21;
inline constexpr int kAlignment = 16;  // Of q, the weights and each page, in bytes.

struct Inputs {
  const uint8_t* q = nullptr;      // [rows, heads, kHeadSize] in FP8
  const float* weights = nullptr;  // [rows, heads]
  int32_t rows = 0;
  int32_t heads = 0;     // 8, 16, 32 or 64
  bool is_fnuz = false;  // Whether q and the keys are e4m3fnuz, and not e4m3fn.

  cache::Pages<const uint8_t> cache;  // A page outside it counts as zeros.
  Layout layout = {};

  const int32_t* table = nullptr;  // [requests, table_pages]
  int64_t table_stride = 0;
  int32_t requests = 0;
  int32_t table_pages = 0;

  const int32_t* lengths = nullptr;       // [rows]
  const int32_t* cu_seqlens_q = nullptr;  // [requests + 1], or null if row r is request r

  // So many of each row's first and last keys win, whatever they score. Together at most k.
  int32_t sink_tokens = 0;
  int32_t local_tokens = 0;

  DSA_HOST_DEVICE int32_t width() const { return table_pages << layout.key_bits; }
};

// A call writes `scores` if k is 0, and otherwise `winners`.
struct Params {
  Inputs inputs;
  topk::Output<float> scores;  // [rows, width]
  bool pads_scores = false;    // With -inf past each length, where they are otherwise unspecified.

  int32_t k = 0;
  topk::Output<int32_t> winners;
  topk::Output<int32_t> positions;  // Optional: the winners before slots or offsets.
  bool writes_slots = false;
  const int32_t* offsets = nullptr;  // [rows] or null: added to each position
  // The most that the scores in scratch may take, unless one row's are more.
  int64_t scratch_bytes = INT64_MAX;

  FaultSink faults;
};

void run_cpu(const Params& params, const CpuContext& cpu);
// Refuses the FP8 type that the GPU lacks, even for a call with no rows.
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::indexer
