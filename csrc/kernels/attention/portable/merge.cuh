// The second launch, where rows were split. It joins the parts of each head of each row.
//
// A part that a row lacks joins as one without keys, so that all loads are in flight at once.
#pragma once

#include "kernels/attention/portable/block.cuh"

namespace dsa::attention::portable {

inline constexpr int kMergeElements = 4;  // For each thread.
inline constexpr int kMergeThreads = Key::kLatentSize / kMergeElements;
inline constexpr int kMergeWarps = kMergeThreads / kWarpSize;
inline constexpr int kPartsAtOnce = kBranchLeaves;

using MergedSums = Adjacent<float, kMergeElements>;

struct Merged {
  Softmax softmax;
  MergedSums sums = {};

  DSA_DEVICE void join(const Merged& next) {
    const Join join = softmax.join(next.softmax);
#pragma unroll
    for (int i = 0; i < kMergeElements; ++i) sums.at[i] = join(sums.at[i], next.sums.at[i]);
  }

  // Joins kPartsAtOnce parts, or `count` if that is fewer.
  DSA_DEVICE void join(const Part* parts, int count, int element) {
    Merged loaded[kPartsAtOnce];
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      if (i < count) loaded[i] = {parts[i].softmax, MergedSums::from(parts[i].sums + element)};
    }
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) join(loaded[i]);
  }

  DSA_DEVICE void write_output(const Params& call, int row, int head, int element) const {
    const float normaliser = softmax.normaliser(call, head);
#pragma unroll
    for (int i = 0; i < kMergeElements; i += 2) {
      finish(call.out.at(row, head) + element + i, sums.at[i], sums.at[i + 1], normaliser);
    }
    if (element == 0 && call.lse.data) *call.lse.at(row, head) = softmax.log_sum();
  }
};

// The grid is rows by heads.
DSA_KERNEL(kMergeThreads, 12)
void merge_branches(const Launch launch) {
  const int row = blockIdx.x, head = blockIdx.y, element = threadIdx.x * kMergeElements;
  const Part* parts = launch.parts_of(row, head);
  wait_for_prior_kernels();
  release_next_kernel();

  const int branches = ceil_div(leaves_in(launch.call.length(row)), kBranchLeaves);
  Merged whole;
#pragma unroll 1
  for (int first = 0; first < branches; first += kPartsAtOnce) {
    whole.join(parts + first, branches - first, element);
  }
  whole.write_output(launch.call, row, head, element);
}

struct Branches {
  MergedSums sums[kRowLeaves / kBranchLeaves][kWarpSize];
  Softmax softmax[kRowLeaves / kBranchLeaves];
};

// Only small batches leave leaves, so this is built for latency. A block takes a quarter of a
// head's elements, which is the grid's third dimension, and its warps join branches side by side.
DSA_KERNEL(kMergeThreads, 12)
void merge_leaves(const Launch launch) {
  const int row = blockIdx.x, head = blockIdx.y;
  const int element = (blockIdx.z * kWarpSize + lane_index()) * kMergeElements;
  const Part* parts = launch.parts_of(row, head);
  auto& branches = *reinterpret_cast<Branches*>(shared_memory());
  wait_for_prior_kernels();
  release_next_kernel();

  const int leaves = leaves_in(launch.call.length(row));
#pragma unroll 1
  for (int i = warp_index(); i * kBranchLeaves < leaves; i += kMergeWarps) {
    Merged branch;
    branch.join(parts + i * kBranchLeaves, leaves - i * kBranchLeaves, element);
    branches.sums[i][lane_index()] = branch.sums;
    if (lane_index() == 0) branches.softmax[i] = branch.softmax;
  }
  __syncthreads();
  if (warp_index() > 0) return;

  Merged whole;
#pragma unroll 4
  for (int i = 0; i * kBranchLeaves < leaves; ++i) {
    whole.join({branches.softmax[i], branches.sums[i][lane_index()]});
  }
  whole.write_output(launch.call, row, head, element);
}

}  // namespace dsa::attention::portable
