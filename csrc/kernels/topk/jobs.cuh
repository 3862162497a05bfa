// A job says what a launch selects from, and where the winners go:
//
//   params, Score            the call, and the type of the source's scores
//   source(row)              the scores to select from
//   write(row, selection)    called by every thread
//
// The jobs of a split row are in split.cuh, and the indexer's is in handover.cuh.
#pragma once

#include "kernels/topk/row.h"
#include "select/select.cuh"

namespace dsa::topk {

using select::kThreads;
using select::Selection;
using select::Slice;
using select::Winners;
using select::Workspace;

inline constexpr int kColumnsPerThread = kMaxK / kThreads;

// Stage by stage and without branches, so that a thread's lookups are all in flight together.
template <int kColumns, class PositionOf>
DSA_DEVICE void write_columns(const Params& params, const Row& row, const Winners& winners,
                              PositionOf position_of) {
  int32_t positions[kColumns], mapped[kColumns];
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    positions[i] = position_of(min(thread_index() + i * kThreads, winners.count - 1));
  }
  if (params.is_paged) {
    const int32_t* pages = computed_once(row.pages(params));
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      mapped[i] = Row::look_up(pages, params.page_bits, positions[i]);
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
}

template <class PositionOf>
DSA_DEVICE void write_positions(const Params& params, const Row& row, const Winners& winners,
                                PositionOf position_of) {
  if (thread_index() >= winners.count) return;
  // A member of a block group usually has few of the winners.
  if (winners.count <= 2 * kThreads) return write_columns<2>(params, row, winners, position_of);
  write_columns<kColumnsPerThread>(params, row, winners, position_of);
}

template <class Element>
struct WholeRows {
  using Score = Element;
  Params params;

  DSA_DEVICE Slice<Score> source(const Row& row) const {
    return {computed_once(row.scores<Score>(params)), 0, row.length};
  }

  DSA_DEVICE void write(const Row& row, const Selection<Score>& selection) const {
    write_positions(params, row, selection, [&](int i) { return selection.position(i); });
#pragma unroll 1
    for (int column = row.length + thread_index(); column < params.k; column += kThreads) {
      row.write(params, column, -1, -1);
    }
  }
};

}  // namespace dsa::topk
