// The kernel whose blocks share rows in clusters, and the work on a row that all kernels have in
// common.
#pragma once

#include <cstddef>

#include "kernels/topk/handover.cuh"
#include "kernels/topk/launch_plan.cuh"
#include "kernels/topk/schedule.cuh"
#include "platform/overlap.cuh"
#include "select/select.cuh"
#include "targets.h"

namespace dsa::topk {

// A block's shared memory starts with the selection's workspace. In a launch with clusters, this
// takes the end of it.
struct alignas(16) ClusterMemory {
  select::GroupExchange exchange;
  RowsByClass rows_by_class;
};

inline constexpr int kWorkspaceOffset = 0;
inline constexpr int kClusterMemoryOffset = kTuning.paired_shared_bytes - sizeof(ClusterMemory);

static_assert(SGL_TOPK_DYNAMIC_SMEM_BYTES >= Workspace::kLeastBytes);
static_assert(kClusterMemoryOffset >= Workspace::kLeastBytes && kClusterMemoryOffset % 16 == 0);
static_assert(kMaxK <= select::kMaxK);
static_assert(kClusterTuning.single_block_length >= kMaxK, "a row of at most k gets one block");

template <class Job>
struct Launch {
  Job job;
  int buffer_capacity;

  int cluster_bits = 0;
  Duty duty = Duty::kClusterForEachRow;
  int schedules = 0;
  int most_stragglers = 0;     // Of a schedule.
  int prefetched_entries = 0;  // Of the page table, by each block.
};

// Whether blocks find their rows before they wait for the kernel ahead.
template <class Job>
inline constexpr bool kStartsEarly = Is<Job, HandedRows>;

template <class Job>
DSA_DEVICE Row row_of(const Job& job, int index, int32_t given_length) {
  if constexpr (kStartsEarly<Job>) return job.row(index, given_length);
  return Row(job.params, index, given_length);
}

template <class Job, select::BlockGroup Group>
DSA_DEVICE void run_row(const Launch<Job>& launch, Workspace workspace, const Row& row,
                        Group& group, bool is_sample_coarse) {
  const Job& job = launch.job;
  const int k = job.params.k;
  const auto source = job.source(row);
  if constexpr (Group::kCanShare) {
    // Blocks are assigned before the length is known, or before it is cut to what the tensors hold.
    group.size_bits = min(group.size_bits, best_group_bits(source.length()));
    if (launch.cluster_bits > 0) cluster_wait();  // Here it overlaps the wait for the length.
    if (group.member >= group.size()) return;
  }
  if (kStartsEarly<Job> && takes_every_row(launch.duty)) wait_for_prior_kernels();
  const auto selection =
      select::select_row(workspace, source, group, k, {launch.buffer_capacity, is_sample_coarse});
  release_next_kernel();
  job.write(row, selection);
  if constexpr (kStartsEarly<Job>) {
    job.discard(row, source.slice(group.member, source.stride_among(group.size_bits)));
  }
}

// Whether a row is a direct slice at any alignment.
DSA_DEVICE bool is_short(const Params& params, int row) {
  return uncut_length(params, row) <= select::kMaxCandidates - 8;
}

// A layer's other kernels evict the lengths and the page table. A block asks for those of the row
// that it would have if every row were short.
DSA_DEVICE void prefetch_row(const Params& params, int row, int member, int entries) {
  constexpr int kPerPrefetch = 64 / sizeof(int32_t);
  if (row >= params.rows) return;
  if (params.lengths && thread_index() == 0 && member == 0 && row % 8 == 0) {
    prefetch(params.lengths + row);
  }
  if (row >= params.table_rows) return;
  const int32_t* own = params.table + row * params.table_stride + member * entries;
#pragma unroll 1
  for (int i = thread_index() * kPerPrefetch; i < entries; i += kThreads * kPerPrefetch) {
    prefetch(own + i);
  }
}

// The length's load is the first of a chain, so it starts as soon as the row is known.
struct OwnRow : Assignment {
  int32_t length;
};

// In a launch with clusters. All that needs no global memory overlaps the end of the kernel before.
template <class Job>
DSA_DEVICE OwnRow join_cluster(const Launch<Job>& launch, int in_cluster, ClusterMemory& memory) {
  const Params& params = launch.job.params;
  const int block = blockIdx.x, cluster = block >> launch.cluster_bits;
  const bool is_scheduled = launch.duty != Duty::kClusterForEachRow;
  if constexpr (!kStartsEarly<Job>) {
    prefetch_row(params, is_scheduled ? block + blockIdx.z * gridDim.x : cluster,
                 is_scheduled ? 0 : in_cluster, launch.prefetched_entries);
  }
  memory.rows_by_class.clear();
  memory.exchange.open();
  __syncthreads();
  cluster_arrive();
  kStartsEarly<Job> ? start_beside_prior_kernel() : wait_for_prior_kernels();
  if (!is_scheduled)
    return {{cluster, launch.cluster_bits, in_cluster}, given_length(params, cluster)};
  if (launch.duty == Duty::kStragglers) {
    if (kStartsEarly<Job>) wait_for_prior_kernels();  // For the next launch too, which cannot.
    release_next_kernel();
  }
  const Assignment own =
      schedule_block(params, launch.cluster_bits, launch.most_stragglers, memory.rows_by_class);
  return {own, given_length(params, max(own.row, 0))};
}

// In a launch that runs beside the stragglers'. A block has the row of its own index, unless
// another launch takes that.
template <class Job>
DSA_DEVICE OwnRow follow_stragglers(const Launch<Job>& launch, Workspace workspace) {
  const Params& params = launch.job.params;
  const int row = blockIdx.x;
  start_beside_prior_kernel();
  const bool leaves_short_rows = launch.duty == Duty::kOtherLongRows;
  if (leaves_short_rows) release_next_kernel();
  const bool is_taken =
      (leaves_short_rows && is_short(params, row)) ||
      is_straggler(params, row, launch.schedules, launch.most_stragglers, workspace);
  return {{is_taken ? -1 : row, 0, 0}, given_length(params, row)};
}

// A block group for each row, in clusters.
//
// It also takes the rows that are not stragglers, with no clusters. A launch that starts this early
// does not get its code prefetched, and the stragglers' launch has just fetched this kernel's.
template <class Job>
DSA_KERNEL(kThreads, kTuning.blocks_per_multiprocessor)
void topk_grouped(const DSA_IN_PLACE Launch<Job> launch) {
  const Workspace workspace{kWorkspaceOffset};
  auto& memory = *reinterpret_cast<ClusterMemory*>(shared_memory() + kClusterMemoryOffset);
  const int in_cluster = blockIdx.x & ((1 << launch.cluster_bits) - 1);
  workspace.clear_histogram();

  const bool follows = follows_stragglers(launch.duty);
  const OwnRow own =
      follows ? follow_stragglers(launch, workspace) : join_cluster(launch, in_cluster, memory);
  if (own.row >= 0) {
    select::ClusterGroup group{kClusterMemoryOffset + int{offsetof(ClusterMemory, exchange)},
                               own.group_bits, own.member, in_cluster - own.member};
    run_row(launch, workspace, row_of(launch.job, own.row, own.length), group,
            /*is_sample_coarse=*/false);
  } else if (launch.cluster_bits > 0) {
    cluster_wait();
  }
  if (follows) end_after_prior_kernel();
}

}  // namespace dsa::topk
