// A job says what a launch selects from, and where the winners go:
//
//   params, Score            the call, and the type of the source's scores
//   source(row)              the scores to select from
//   write(row, selection)    called by every thread
//
// A kernel's argument starts with `params`, for read_anew().
// The jobs of a split row are in split.cuh, and the indexer's is in handover.cuh.
#pragma once

#include "kernels/topk/faults.h"
#include "platform/kernel_argument.cuh"
#include "select/select.cuh"

namespace dsa::topk {

using select::kThreads;
using select::Selection;
using select::Slice;
using select::Winners;
using select::Workspace;

inline constexpr int kColumnsPerThread = kMaxK / kThreads;

// Stage by stage and without branches, so that a thread's lookups are all in flight together.
// Returns the largest page that it met.
template <int kColumns, class PositionOf>
DSA_DEVICE uint32_t write_columns(const Params& params, const Row& row, const Winners& winners,
                                  PositionOf position_of) {
  int32_t positions[kColumns], mapped[kColumns];
  uint32_t largest_page = 0;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    positions[i] = position_of(min(thread_index() + i * kThreads, winners.count - 1));
  }
  if (params.is_paged) {
    const int32_t* pages = computed_once(row.pages(params));
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const uint32_t page = pages[static_cast<uint32_t>(positions[i]) >> params.page_bits];
      mapped[i] = Row::slot_of(page, params.page_bits, positions[i]);
      largest_page = max(largest_page, page);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) mapped[i] = row.plus_offset(positions[i]);
  }
  const int first = winners.before + thread_index();
  const int left = winners.count - thread_index();
  const auto store = [&](int32_t* out, const int32_t (&values)[kColumns]) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (i * kThreads < left) out[i * kThreads] = values[i];
    }
  };
  if (params.out_positions)
    store(computed_once(params.out_positions.row(row.index) + first), positions);
  store(computed_once(params.out.row(row.index) + first), mapped);
  return largest_page;
}

// What few rows need: it notes faults, and goes over the columns that this thread has just written.
// It reads the row again, so that the selection need not keep what only this uses.
template <class PositionOf>
DSA_DEVICE_RARE void amend_row(const Params& argument, int row_index, Winners winners,
                               PositionOf position_of, uint32_t largest_page) {
  const Params& params = read_anew(argument);
  const Row row(params, row_index);
  if (row.may_have_fault) note_faults(params, row, thread_index(), kThreads);
  const bool has_wrong_page = largest_page > last_page(params);
  if (has_wrong_page) note_wrong_page(params, row, largest_page);
#pragma unroll 1
  for (int i = thread_index(); i < winners.count; i += kThreads) {
    const int column = winners.before + i;
    if (!has_wrong_page && column < params.k - params.forced_tail) continue;
    const int32_t position = row.with_forced_tail(params, column, position_of(i));
    row.write(params, column, position, row.map(params, position, row.page_of(params, position)));
  }
}

template <class PositionOf>
DSA_DEVICE void write_positions(const Params& params, const Row& row, const Winners& winners,
                                PositionOf position_of) {
  uint32_t largest_page = 0;
  if (thread_index() < winners.count) {
    // A member of a block group usually has few of the winners.
    largest_page = winners.count <= 2 * kThreads
                       ? write_columns<2>(params, row, winners, position_of)
                       : write_columns<kColumnsPerThread>(params, row, winners, position_of);
  }
  // One branch for all that a long and right row skips.
  const bool is_amended = row.may_have_fault | (largest_page > last_page(params));
  if (is_amended | (row.length < params.k) | (params.forced_tail > 0)) [[unlikely]] {
#pragma unroll 1
    for (int column = row.length + thread_index(); column < params.k; column += kThreads) {
      row.write(params, column, -1, -1);
    }
    if (is_amended || (params.forced_tail > 0 && row.length > params.k)) {
      amend_row(params, row.index, winners, position_of, largest_page);
    }
  }
}

template <class Score>
DSA_DEVICE void write_row(const Params& params, const Row& row, const Selection<Score>& selection) {
  write_positions(params, row, selection, [selection](int i) { return selection.position(i); });
}

template <class Element>
struct WholeRows {
  using Score = Element;
  Params params;

  DSA_DEVICE Slice<Score> source(const Row& row) const {
    return {computed_once(row.scores<Score>(params)), 0, row.length};
  }

  DSA_DEVICE void write(const Row& row, const Selection<Score>& selection) const {
    write_row(params, row, selection);
  }
};

}  // namespace dsa::topk
