// What one row selects from and where its winners go: the rules that every backend shares.
#pragma once

#include "kernels/topk/topk.h"

namespace dsa::topk {

// The request that holds a row. Out of range if there is none.
DSA_HOST_DEVICE int32_t request_of(const Params& params, int32_t row) {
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

// Row r looks at request r, and at its part of those beyond the rows.
DSA_HOST_DEVICE bool may_descend_at(const Params& params, int32_t row) {
  if (row >= params.table_rows) return false;
  const int32_t* bounds = params.cu_seqlens_q + row;
  return (load_constant(bounds) > load_constant(bounds + 1)) | (params.table_rows > params.rows);
}

DSA_HOST_DEVICE int32_t given_length(const Params& params, int32_t row) {
  return params.lengths ? load_constant(params.lengths + row) : params.width;
}

// The last page that a table may name. A negative one is larger, as it is compared unsigned.
DSA_HOST_DEVICE uint32_t last_page(const Params& params) {
  return min<uint32_t>(params.cache_pages - 1, INT32_MAX >> params.page_bits);
}

// A row after its device-side values have been cut to what the tensors hold.
struct Row {
  int32_t index;
  int32_t start;
  int32_t length;  // At most k means that every position wins.
  int32_t table_row;
  int32_t offset;
  bool may_have_fault;  // A quick test, which is rarely true of a right row that has work.

  Row() = default;
  DSA_HOST_DEVICE Row(const Params& params, int32_t row)
      : Row(params, row, given_length(params, row)) {}

  // The length is used last, so that all else overlaps its load.
  DSA_HOST_DEVICE Row(const Params& params, int32_t row, int32_t given)
      : index(row), table_row(row), may_have_fault(false) {
    start = params.starts ? load_constant(params.starts + row) : 0;
    offset = params.offsets ? load_constant(params.offsets + row) : 0;
    if (params.row_to_batch) table_row = load_constant(params.row_to_batch + row);
    if (params.cu_seqlens_q) {
      may_have_fault = may_descend_at(params, row);
      table_row = request_of(params, row);
    }
    const bool has_table =
        static_cast<uint32_t>(table_row) < static_cast<uint32_t>(params.table_rows);
    const int32_t covered = !params.is_paged ? INT32_MAX : has_table ? params.table_covers : 0;
    const int32_t usable = start < 0 ? 0 : covered, held = params.width - max(start, 0);
    length = min(given, usable);
    if (length > (params.allows_dummy_scores ? params.k : 0)) length = min(length, held);
    length = max(length, 0);
    may_have_fault |= (given > length) | has_odd_offset();
  }

  // Any other offset is right for every length.
  DSA_HOST_DEVICE bool has_odd_offset() const {
    return static_cast<uint32_t>(offset) > uint32_t{INT32_MAX - kMaxWidth};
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

  static DSA_HOST_DEVICE int32_t slot_of(uint32_t page, int page_bits, uint32_t position) {
    return page << page_bits | (position & ((1u << page_bits) - 1));
  }

  // 0 without a table.
  DSA_HOST_DEVICE uint32_t page_of(const Params& params, int32_t position) const {
    return params.is_paged ? pages(params)[position >> params.page_bits] : 0;
  }

  DSA_HOST_DEVICE int32_t map(const Params& params, int32_t position, uint32_t page) const {
    if (!params.is_paged) return plus_offset(position);
    if (params.cache_pages > 0 && page > last_page(params)) return -1;
    return slot_of(page, params.page_bits, position);
  }

  // The position for a column, given the selection's. Where the forced tail has lost ties, all the
  // winners are NaNs, and the last of them make way.
  DSA_HOST_DEVICE int32_t with_forced_tail(const Params& params, int column,
                                           int32_t position) const {
    const int from_end = params.k - column;
    return from_end <= params.forced_tail ? max(position, length - from_end) : position;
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
