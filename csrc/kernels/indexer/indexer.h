// The indexer: scores the keys of a paged FP8 cache against each query, and selects the best.
//
//   score[r, s] = scale[s] * sum over h of weights[r, h] * max(q[r, h] . key[s], 0)
//
// On one kind of device, a score's bits depend on its query, weights and key alone.
#pragma once

#include "kernels/topk/topk.h"

namespace dsa::indexer {

inline constexpr int kHeadSize = 128;
inline constexpr int kPageBits = 6;
inline constexpr int kPageKeys = 1 << kPageBits;
// A page holds its keys in e4m3, one after another, and then an fp32 scale for each.
inline constexpr int kScalesOffset = kPageKeys * kHeadSize;
inline constexpr int kPageBytes = kScalesOffset + kPageKeys * sizeof(float);

inline constexpr int kMaxRows = topk::kMaxRows;
inline constexpr int kMaxRequests = 1 << 21;
inline constexpr int kMaxTablePages = topk::kMaxWidth / kPageKeys;
inline constexpr int kAlignment = 16;  // Of q, the weights and each page, in bytes.

struct Inputs {
  const uint8_t* q = nullptr;      // [rows, heads, kHeadSize] in e4m3
  const float* weights = nullptr;  // [rows, heads]
  int32_t rows = 0;
  int32_t heads = 0;  // 32 or 64

  const uint8_t* cache = nullptr;  // A page outside it counts as zeros.
  int64_t page_stride = 0;
  int32_t cache_pages = 0;

  const int32_t* table = nullptr;  // [requests, table_pages]
  int64_t table_stride = 0;
  int32_t requests = 0;
  int32_t table_pages = 0;

  const int32_t* lengths = nullptr;       // [rows]
  const int32_t* cu_seqlens_q = nullptr;  // [requests + 1], or null if row r is request r

  // So many of each row's first and last keys score +inf.
  int32_t sink_tokens = 0;
  int32_t local_tokens = 0;

  DSA_HOST_DEVICE int32_t width() const { return table_pages * kPageKeys; }
};

// A call writes `scores` if k is 0, and otherwise `winners`.
struct Params {
  Inputs inputs;
  topk::Output<float> scores;  // [rows, width]

  int32_t k = 0;
  topk::Output<int32_t> winners;
  bool writes_slots = false;
  const int32_t* offsets = nullptr;  // [rows] or null: added to each position
};

void run_cpu(const Params& params, const CpuContext& cpu);
// Refuses a GPU that has no scorer, even for a call with no rows.
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::indexer
