// The top-k kernels without clusters. Each finds its block's row, selects, and writes the winners.
#pragma once

#include "kernels/topk/assign_parts.cuh"
#include "kernels/topk/grouped.cuh"
#include "kernels/topk/sort.cuh"
#include "kernels/topk/values.cuh"

namespace dsa::topk {

static_assert(Workspace::kLeastBytes >= kSortSharedBytes);

// One block for each row.
template <class Score>
DSA_KERNEL(kThreads, kTuning.blocks_per_multiprocessor)
void topk_single(const DSA_IN_PLACE Launch<WholeRows<Score>> launch) {
  const Workspace workspace{kWorkspaceOffset};
  workspace.clear_histogram();
  wait_for_prior_kernels();
  select::SingleBlock single;
  run_row(launch, workspace, Row(launch.job.params, blockIdx.x), single,
          gridDim.x >= kTuning.coarse_sample_rows);
}

template <class Score>
struct ShortLaunch {
  WholeRows<Score> job;
  bool follows_long_rows;  // Otherwise every row is short.
};

// One block for each of many short rows. With half the registers, twice the blocks overlap.
template <class Score>
DSA_KERNEL(kThreads, kTuning.short_blocks_per_multiprocessor)
void topk_short(const DSA_IN_PLACE ShortLaunch<Score> launch) {
  const WholeRows<Score>& job = launch.job;
  const bool follows = kHasClusters && launch.follows_long_rows;
  const Workspace workspace{kWorkspaceOffset};
  workspace.clear_histogram();
  follows ? start_beside_prior_kernel() : wait_for_prior_kernels();
  if (!follows || is_short(job.params, blockIdx.x)) {
    const Row row(job.params, blockIdx.x);
    const auto selection = select::select_short_row(workspace, job.source(row), job.params.k);
    release_next_kernel();
    job.write(row, selection);
  }
  if (follows) end_after_prior_kernel();
}

struct PartsLaunch {
  Split split;
  int buffer_capacity;
  bool parts_start_first;
};

// Without clusters: a block for each short row, and for each part of a long one.
template <class Score>
DSA_KERNEL(kThreads, kTuning.blocks_per_multiprocessor)
void topk_parts(const DSA_IN_PLACE PartsLaunch launch) {
  const Split& split = launch.split;
  const Workspace workspace{kWorkspaceOffset};
  workspace.clear_histogram();
  wait_for_prior_kernels();
  const PartAssignment own = assign_part(split, launch.parts_start_first, workspace);
  if (own.row < 0) return;
  select::SingleBlock single;
  const Launch<Part<Score>> part{{split, split.params, own.parts, own.index},
                                 launch.buffer_capacity};
  run_row(part, workspace, Row(split.params, own.row), single,
          split.params.rows >= kTuning.coarse_sample_rows);
}

// The launch after it, with a block for each row. It also does what would need a third.
DSA_KERNEL(kThreads, kTuning.blocks_per_multiprocessor)
void topk_merge(const DSA_IN_PLACE Launch<Merge> launch) {
  const Params& params = launch.job.params;
  const Workspace workspace{kWorkspaceOffset};
  workspace.clear_histogram();
  wait_for_prior_kernels();
  if (launch.job.parts_of(blockIdx.x).count > 1) {
    select::SingleBlock single;
    run_row(launch, workspace, Row(params, blockIdx.x), single, /*is_sample_coarse=*/false);
  }
  if (!params.out_values && !params.sort_by_value) return;
  __syncthreads();
  params.sort_by_value ? sort_row<kThreads>(params, blockIdx.x) : write_values(params, blockIdx.x);
}

}  // namespace dsa::topk
