// How a call's rows are divided among blocks. No plan changes a bit of the result.
//
// A row's keys, without the slots that are skipped, form a tree. Each 128 are a leaf, which is
// summed alone. Four leaves are joined, in order, into a branch, and the branches into the row. So
// a block may take a whole row, or else some leaves or branches. It then leaves each of those in
// scratch, as a part, and a second launch makes the same joins that one block would have made.
#pragma once

#include "kernels/attention/attention.h"

namespace dsa::attention::portable {

inline constexpr int kLeafKeys = 128;
inline constexpr int kBranchLeaves = 4;
inline constexpr int kRowLeaves = kMaxColumns / kLeafKeys;

// The heads that are the columns of one matrix product. A block takes one such tile, or two.
inline constexpr int kTileHeads = 8;

// A row of no columns still has a leaf, which is empty.
DSA_HOST_DEVICE constexpr int leaves_in(int columns) {
  return max(ceil_div(columns, kLeafKeys), 1);
}

struct Plan {
  int block_heads;
  int part_leaves;  // 1, kBranchLeaves, or kRowLeaves where nothing goes to scratch.
  int span_leaves;  // What a block takes at a time: a whole number of parts.

  DSA_HOST_DEVICE bool splits_rows() const { return part_leaves != kRowLeaves; }
  int parts(int columns) const { return ceil_div(leaves_in(columns), part_leaves); }
  int head_blocks(const Params& call) const { return ceil_div(call.heads, block_heads); }
  int spans(const Params& call) const {
    return call.rows * head_blocks(call) * ceil_div(leaves_in(call.columns), span_leaves);
  }
  int64_t part_count(const Params& call) const {
    return splits_rows() ? int64_t{call.rows} * call.heads * parts(call.columns) : 0;
  }
};

// Times on an H100, in nanoseconds. They change only speed.
struct Costs {
  static constexpr int kLeaf[] = {2050, 2850};  // For one tile of heads, and for two.
  static constexpr int kSpan = 1000;            // Reading the queries.
  static constexpr int kMerge = 1500;           // The second launch.
  static constexpr double kPart = 1.2;          // One head's part, written and read.
};

// 2 KiB each. Splitting pays only for a few rows, which stay far below this.
inline constexpr int64_t kMaxParts = 64 * 1024;

inline double estimated_time(const Plan& plan, const Params& call, int blocks) {
  const int leaves = min(plan.span_leaves, leaves_in(call.columns));
  const int span = Costs::kSpan + leaves * Costs::kLeaf[plan.block_heads / kTileHeads - 1];
  return double(span) * ceil_div(plan.spans(call), blocks) + plan.splits_rows() * Costs::kMerge +
         plan.part_count(call) * Costs::kPart;
}

inline Plan choose_plan(const Params& call, int blocks) {
  Plan best{kTileHeads, kRowLeaves, kRowLeaves};
  const auto consider = [&](const Plan& plan) {
    if (plan.part_count(call) > kMaxParts) return;
    if (estimated_time(plan, call, blocks) < estimated_time(best, call, blocks)) best = plan;
  };
  for (const int heads : {kTileHeads, 2 * kTileHeads}) {
    consider({heads, kRowLeaves, kRowLeaves});
    for (const int leaves : {16, 8, 4}) consider({heads, kBranchLeaves, leaves});
    for (const int leaves : {3, 2, 1}) consider({heads, 1, leaves});
  }
  return best;
}

}  // namespace dsa::attention::portable
