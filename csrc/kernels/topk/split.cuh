// Two launches, for sharing a row among blocks where there are no clusters. The first selects k in
// each part of a long row, and the second selects among those, which lie in position order like a
// row of their own.
#pragma once

#include "kernels/topk/jobs.cuh"
#include "kernels/topk/tuning.h"

namespace dsa::topk {

// The emulator counts the blocks that select in a part. The selection's rare paths count from 0.
inline constexpr int kPartEvent = 15;

// The parts of one row, numbered among those of all rows. Each leaves its k winners in the scratch.
struct RowParts {
  int first;
  int count;
};

struct Split {
  Params params;
  int total_parts;
  float* scores;        // [total_parts, k]
  int32_t* positions;   // [total_parts, k]
  RowParts* row_parts;  // [rows], from the first launch. A count of 1 needs no merge.
};

// Part `index` of a row. One that turns out short is finished whole by the block of part 0.
template <class Element>
struct Part {
  using Score = Element;
  const Split& split;
  const Params& params;
  RowParts parts;
  int index;

  DSA_DEVICE bool is_split(const Row& row) const {
    return parts.count > 1 && row.length >= kTuning.split_length;
  }

  DSA_DEVICE Slice<Score> source(const Row& row) const {
    const int stride =
        is_split(row) ? select::slice_stride(ceil_div(row.length, parts.count)) : row.length;
    return WholeRows<Score>{params}.source(row).slice(index, stride);
  }

  DSA_DEVICE void write(const Row& row, const Selection<Score>& selection) const {
    if (index == 0 && thread_index() == 0) {
      split.row_parts[row.index] = {parts.first, is_split(row) ? parts.count : 1};
    }
    if (!is_split(row)) {
      if (index == 0) write_row(params, row, selection);
      return;
    }
    count_event(kPartEvent);
    if (thread_index() >= selection.count) return;
    float scores[kColumnsPerThread];
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i)
      scores[i] = selection.score(min(thread_index() + i * kThreads, selection.count - 1));
    keep_loads_above();
    const int first = (parts.first + index) * params.k;
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const int winner = thread_index() + i * kThreads;
      if (winner >= selection.count) break;
      split.scores[first + winner] = scores[i];
      split.positions[first + winner] = selection.position(winner);
    }
  }
};

struct Merge : Split {
  using Score = float;

  DSA_DEVICE RowParts parts_of(int row) const {
    return {load_constant(&row_parts[row].first), load_constant(&row_parts[row].count)};
  }

  DSA_DEVICE Slice<float> source(const Row& row) const {
    const RowParts parts = parts_of(row.index);
    return {scores + parts.first * params.k, 0, parts.count > 1 ? parts.count * params.k : 0};
  }

  DSA_DEVICE void write(const Row& row, const Selection<float>& selection) const {
    const int32_t* original = positions + parts_of(row.index).first * params.k;
    write_positions(params, row, selection, [=](int i) { return original[selection.position(i)]; });
  }
};

}  // namespace dsa::topk
