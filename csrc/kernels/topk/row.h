// What one row selects from and where its winners go: the rules that every backend shares.
#pragma once

#include "kernels/topk/topk.h"

namespace dsa::topk {

// The table row that serves a score row. Out of range if there is none.
DSA_HOST_DEVICE int32_t table_row_of(const Params& params, int32_t row) {
  if (params.row_to_batch) return load_constant(params.row_to_batch + row);
  if (!params.cu_seqlens_q) return row;
  int32_t bounds_passed = 0;  // Ends as the number of entries that are <= row.
  for (int64_t count = int64_t{params.table_rows} + 1; count > 0;) {
    const int32_t half = static_cast<int32_t>(count / 2);
    if (load_constant(&params.cu_seqlens_q[bounds_passed + half]) <= row) {
      bounds_passed += half + 1;
      count -= half + 1;
    } else {
      count = half;
    }
  }
  return bounds_passed - 1;
}

// A row after its device-side values have been cut to what the tensors hold.
struct Row {
  int32_t index;
  int32_t start;
  int32_t length;  // At most k means that every position wins.
  int32_t table_row;
  int32_t offset;

  Row() = default;
  DSA_HOST_DEVICE Row(const Params& params, int32_t row) : index(row), table_row(0) {
    start = params.starts ? load_constant(params.starts + row) : 0;
    length = params.lengths ? load_constant(params.lengths + row) : INT32_MAX;
    offset = params.offsets ? load_constant(params.offsets + row) : 0;
    if (params.is_paged) {
      table_row = table_row_of(params, row);
      const bool has_table = table_row >= 0 && table_row < params.table_rows;
      length = min(length, has_table ? params.table_covers : 0);
    }
    if (start < 0) length = 0;
    if (length > params.longest_uncut) length = min(length, params.width - start);
    length = max(length, 0);
  }

  template <class Score>
  DSA_HOST_DEVICE const Score* scores(const Params& params) const {
    return static_cast<const Score*>(params.scores) + index * params.score_stride + start;
  }

  DSA_HOST_DEVICE const int32_t* pages(const Params& params) const {
    return params.table + table_row * params.table_stride;
  }

  // Unsigned arithmetic: a wild table entry or offset wraps, the same way on every backend.
  DSA_HOST_DEVICE int32_t plus_offset(uint32_t position) const { return position + offset; }

  static DSA_HOST_DEVICE int32_t look_up(const int32_t* pages, int page_bits, uint32_t position) {
    const uint32_t page = pages[position >> page_bits];
    return page << page_bits | (position & ((1u << page_bits) - 1));
  }

  DSA_HOST_DEVICE int32_t map(const Params& params, int32_t position) const {
    return params.is_paged ? look_up(pages(params), params.page_bits, position)
                           : plus_offset(position);
  }

  DSA_HOST_DEVICE void write(const Params& params, int column, int32_t position,
                             int32_t mapped) const {
    params.out.row(index)[column] = mapped;
    if (params.out_positions) params.out_positions.row(index)[column] = position;
  }

  template <class Score>
  DSA_HOST_DEVICE void write_value(const Params& params, int column, int32_t position) const {
    reinterpret_cast<Score*>(params.out_values.row(index))[column] =
        position < 0 ? round_to<Score>(-__builtin_inff()) : scores<Score>(params)[position];
  }
};

}  // namespace dsa::topk
