// Exact per-row top-k.
//
// A row's scores rank as a stable descending sort does: NaN of either sign above +inf, -0 equal to
// +0, ties to the lower position. The first k are written in ascending position, each mapped
// through a page table or an offset, and -1 fills the rest.
#pragma once

#include "platform/context.h"
#include "platform/scalar.h"

namespace dsa::topk {

inline constexpr int kMaxK = 2048;
inline constexpr int kMaxWidth = 1 << 24;
inline constexpr int kMaxRows = 1 << 21;  // HIP counts a grid's threads in 32 bits.

// `[rows, k]`. Rows do not overlap.
template <class Element>
struct Output {
  Element* data = nullptr;
  int64_t stride = 0;

  DSA_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  DSA_HOST_DEVICE Element* row(int32_t index) const { return data + index * stride; }
};

struct Params {
  const void* scores = nullptr;  // [rows, width]
  int64_t score_stride = 0;
  FloatType score_type = FloatType::kFloat32;
  int32_t rows = 0;
  int32_t width = 0;
  int32_t k = 0;
  const int32_t* lengths = nullptr;  // [rows], or null for all from the start
  const int32_t* starts = nullptr;   // [rows], or null for 0

  // A row up to this length is not cut to what `scores` holds. It is at most k: such a row has no
  // choice to make, so its scores may be a dummy.
  int32_t longest_uncut = 0;

  Output<int32_t> out;
  Output<int32_t> out_positions;     // Optional: the positions before mapping.
  const int32_t* offsets = nullptr;  // [rows] or null: added to each position
  bool sort_by_value = false;        // Order `out` by what it holds, with -1 last.

  bool is_paged = false;
  const int32_t* table = nullptr;  // [table_rows, pages]
  int64_t table_stride = 0;
  int32_t table_rows = 0;
  int32_t table_covers = 0;  // pages << page_bits
  int32_t page_bits = 0;
  // At most one of these names a row's table row; with neither, it is the row's own index.
  const int32_t* row_to_batch = nullptr;  // [rows]
  const int32_t* cu_seqlens_q = nullptr;  // [table_rows + 1]

  // Optional: the winners' scores, padded with -inf. Its stride is in bytes. It needs a
  // `longest_uncut` of 0, and no `sort_by_value`.
  Output<char> out_values;
};

void run_cpu(const Params& params, const CpuContext& cpu);
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::topk
