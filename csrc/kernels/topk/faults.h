// Finds the wrong values that a Row was made from, on every backend. A row with no length, or with
// a table row of -1, or that no request holds, is padding: nothing else of it matters.
#pragma once

#include "kernels/topk/row.h"

namespace dsa::topk {

// The least int32 stands for an int64 that does not fit.
DSA_HOST_DEVICE bool is_offset_wrong(const Row& row) {
  if (row.length == 0) return false;
  if (row.offset >= 0) return row.length - 1 > INT32_MAX - row.offset;
  return row.offset == INT32_MIN || row.offset + row.length > -1;
}

struct RowFault {
  Fault fault = Fault::kNone;
  int32_t value = 0;
  int32_t limit = 0;
};

DSA_HOST_DEVICE RowFault fault_of(const Params& params, const Row& row) {
  const int32_t asked =
      params.lengths ? given_length(params, row.index) : params.width - max(row.start, 0);
  if (params.lengths && asked <= 0) return {};
  if (params.is_paged && (row.table_row < 0 || row.table_row >= params.table_rows)) {
    if (!params.row_to_batch || row.table_row == -1) return {};
    return {Fault::kTableRow, row.table_row, params.table_rows};
  }
  if (row.start < 0) return {Fault::kStart, row.start, params.width};
  if (row.length == asked) {
    if (!is_offset_wrong(row)) return {};
    return {Fault::kOffset, row.offset, row.length};
  }
  if (params.is_paged && asked > params.table_covers) {
    return {Fault::kLengthPastTable, asked, params.table_covers};
  }
  if (row.start > params.width) return {Fault::kStart, row.start, params.width};
  return {Fault::kLengthPastScores, asked, params.width};
}

// For a row that `may_have_fault`, as one of `workers`.
DSA_HOST_DEVICE void note_faults(const Params& params, const Row& row, int worker, int workers) {
  if (params.cu_seqlens_q) {
    note_descents(params.faults, params.cu_seqlens_q, params.table_rows,
                  row.index + worker * params.rows, workers * params.rows);
  }
  const auto [fault, value, limit] = fault_of(params, row);
  if (worker == 0 && fault != Fault::kNone) params.faults.note(fault, row.index, value, limit);
}

// For a winner's page that is above last_page().
DSA_HOST_DEVICE void note_wrong_page(const Params& params, const Row& row, uint32_t page) {
  const bool is_outside =
      params.cache_pages > 0 && page >= static_cast<uint32_t>(params.cache_pages);
  params.faults.note(is_outside ? Fault::kPageOutsideCache : Fault::kPagePastInt32, row.table_row,
                     static_cast<int32_t>(page),
                     is_outside ? params.cache_pages : last_page(params) + 1);
}

}  // namespace dsa::topk
