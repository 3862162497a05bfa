// Exact per-row top-k.
//
// A row's scores rank as a stable descending sort does: NaN of either sign above +inf, -0 equal to
// +0, ties to the lower position. The first k are written in ascending position, each mapped
// through a page table or an offset, and -1 fills the rest.
#pragma once

#include "platform/context.h"
#include "platform/faults.h"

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

  // A row of at most k has no choice to make. With this it is not cut to what `scores` holds.
  bool allows_dummy_scores = false;
  // So many of a row's last positions win, at most k. The caller has made their scores NaN, and
  // this gives them the tie with earlier NaNs. The call has no `out_values`.
  int32_t forced_tail = 0;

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
  // If it is not 0, a winner gets -1 where its page is outside the cache or its slot passes int32.
  // Otherwise such a slot wraps.
  int32_t cache_pages = 0;
  // At most one of these names a row's table row; with neither, it is the row's own index.
  const int32_t* row_to_batch = nullptr;  // [rows]
  const int32_t* cu_seqlens_q = nullptr;  // [table_rows + 1]

  // Optional: the winners' scores, padded with -inf. Its stride is in bytes. It rules out
  // `allows_dummy_scores` and `sort_by_value`.
  Output<char> out_values;

  FaultSink faults;
};

// Scores in scratch, which the kernel just ahead is still writing and which nothing reads
// afterwards. A selection from them can start beside that kernel, and leaves them undefined.
//
// That kernel releases the next only after its own wait. The scores are fp32, and each row of them
// is whole lines. The call has no starts, values or sorting.
struct Handover {
  static constexpr int kLineBytes = 128;

  // These give what `Params::lengths` and `row_to_batch` will, which that kernel writes. A row that
  // no request holds is empty.
  const int32_t* lengths;       // [rows], not yet cut to the width
  const int32_t* cu_seqlens_q;  // [requests + 1], or null if each row is a request
  int32_t requests;
  int32_t first_row;  // As `cu_seqlens_q` and the page table count.

  // Whether the scores are too many to wait in L2, if all rows are about as long as this one. On an
  // H100, keeping them there pays at 32 MiB and costs at 64.
  static DSA_HOST_DEVICE bool outgrows_cache(int32_t rows, int32_t length) {
    return int64_t{rows} * length * int{sizeof(float)} > 48 << 20;
  }
};

void run_cpu(const Params& params, const CpuContext& cpu);
void run_gpu(const Params& params, GpuContext& gpu);
void run_gpu(const Params& params, const Handover& handover, GpuContext& gpu);

}  // namespace dsa::topk
