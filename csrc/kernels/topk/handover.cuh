// The job (jobs.cuh) for scores that are handed over: see Handover in topk.h.
#pragma once

#include "kernels/topk/jobs.cuh"

namespace dsa::topk {

// It reads nothing that the kernel ahead writes, until it reads the scores.
struct HandedRows : WholeRows<float> {
  // A warp finds a row's request with this many loads in each lane, all at once.
  static constexpr int kBoundsPerLane = 4;
  static constexpr int kMostBounds = kBoundsPerLane * kWarpSize;

  Handover handover;

  // By whole warps. The kernel ahead notes the faults of lengths and requests.
  DSA_DEVICE Row row(int32_t index, int32_t length) const {
    Row row{};
    row.index = index;
    row.offset = params.offsets ? params.offsets[index] : 0;
    row.table_row = request_of(handover.first_row + index);
    if (row.table_row >= 0 && row.table_row < handover.requests) {
      row.length = max(min(length, params.width), 0);
      row.may_have_fault = row.has_odd_offset();
    }
    return row;
  }

  // A block's own slice, after its selection. L2 would otherwise write those scores to memory when
  // the next kernels need its room.
  DSA_DEVICE void discard(const Row& row, const Slice<float>& slice) const {
    constexpr int kLineScores = Handover::kLineBytes / sizeof(float);
    static_assert(select::kSliceAlignment % kLineScores == 0, "no line is in two slices");
    if (row.length <= params.k || Handover::outgrows_cache(params.rows, row.length)) return;
#pragma unroll 1
    for (int at = slice.begin + thread_index() * kLineScores; at < slice.end;
         at += kThreads * kLineScores) {
      discard_line(slice.scores + at);
    }
  }

 private:
  DSA_DEVICE int32_t request_of(int32_t row_of_call) const {
    if (!handover.cu_seqlens_q) return row_of_call;
    int passed = 0;
#pragma unroll
    for (int i = 0; i < kBoundsPerLane; ++i) {
      const int at = i * kWarpSize + lane_index();
      passed += (at <= handover.requests ? handover.cu_seqlens_q[at] : INT32_MAX) <= row_of_call;
    }
    return warp_sum(passed) - 1;
  }
};

}  // namespace dsa::topk
