// Top-k on the GPU: the launches. docs/topk-algorithm.md walks through the kernel.
#include <bit>

#include "kernels/topk/kernel.cuh"
#include "kernels/topk/launch_plan.h"
#include "kernels/topk/sort.cuh"
#include "kernels/topk/values.cuh"
#include "platform/runtime.cuh"

namespace dsa::topk {
namespace {

LaunchShape shape_of(const LaunchPlan& plan) {
  const int size = plan.cluster_blocks;
  const dim3 grid = plan.schedules > 0 ? dim3(plan.schedules * size, 1, plan.blocks / size)
                                       : dim3(plan.blocks, plan.parts);
  return {grid, dim3(kThreads), plan.shared_bytes, size};
}

template <class Job>
LaunchPlan plan_job(const Params& params, const GpuContext& gpu) {
  return plan_launch(params, gpu.device, [&]([[maybe_unused]] int size) {
    if constexpr (kHasClusters) {
      return resident_clusters(kernel_handle<topk_grouped<Job>>(),
                               shape_of({size, size, kTuning.paired_shared_bytes}), gpu);
    }
    return 0;
  });
}

template <class Job>
void launch_job(const Job& job, const LaunchPlan& plan, const GpuContext& gpu) {
  const bool has_clusters = plan.cluster_blocks > 1;
  const int workspace_bytes = has_clusters ? kClusterMemoryOffset : plan.shared_bytes;
  const Launch<Job> arguments{
      .job = job,
      .buffer_capacity = Workspace::buffer_capacity(workspace_bytes),
      .cluster_bits = std::countr_zero(static_cast<unsigned>(plan.cluster_blocks)),
      .cluster_for_each_row = plan.schedules == 0,
      .resident_blocks = plan.resident_blocks};
  if constexpr (kHasClusters) {
    if (has_clusters) return launch<topk_grouped<Job>>(shape_of(plan), gpu, arguments);
  }
  launch<topk_single<Job>>(shape_of(plan), gpu, arguments);
}

// Whether every window is a direct slice, counting from the aligned address at or before its start.
bool all_rows_are_short(const Params& params) {
  const int score_bytes = size_of(params.score_type);
  const auto offsets =
      reinterpret_cast<uintptr_t>(params.scores) | params.score_stride * score_bytes;
  const int lead = offsets % sizeof(Bytes16) == 0 ? 0 : sizeof(Bytes16) / score_bytes - 1;
  return lead + params.width <= select::kMaxCandidates;
}

template <class Score>
void select_rows(const Params& params, GpuContext& gpu) {
  if (params.rows > gpu.device.multiprocessors * kTuning.blocks_per_multiprocessor &&
      all_rows_are_short(params)) {
    return launch<topk_short<Score>>(shape_of({params.rows, 1, Workspace::kDirectBytes}), gpu,
                                     {params});
  }
  const LaunchPlan plan = plan_job<WholeRows<Score>>(params, gpu);
  if (plan.parts == 1) return launch_job(WholeRows<Score>{params}, plan, gpu);

  const int from_length =
      plan.cluster_blocks > 1 ? kClusterTuning.multi_cluster_length : kTuning.split_length;
  const size_t entries = size_t{1} * params.rows * plan.parts * params.k;
  auto* scores = static_cast<float*>(gpu.scratch(entries * (sizeof(float) + sizeof(int32_t))));
  const Split split{params, plan.parts, from_length, scores,
                    reinterpret_cast<int32_t*>(scores + entries)};
  launch_job(Parts<Score>{split}, plan, gpu);
  launch_job(Merge{split}, {plan.blocks, plan.cluster_blocks, plan.shared_bytes}, gpu);
}

template <class Score>
void select_with_values(Params params, GpuContext& gpu) {
  if (!params.out_positions) {
    const size_t bytes = sizeof(int32_t) * params.rows * params.k;
    params.out_positions = {static_cast<int32_t*>(gpu.scratch(bytes)), params.k};
  }
  select_rows<Score>(params, gpu);
  const dim3 grid(params.rows, ceil_div(params.k, kThreads));
  launch<topk_values<Score>>({grid, dim3(kThreads)}, gpu, params);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) {
    params.out_values ? select_with_values<Score>(params, gpu) : select_rows<Score>(params, gpu);
  });
  if (params.sort_by_value) {
    launch<topk_sort_by_value>({dim3(params.rows), dim3(kThreads), kSortSharedBytes}, gpu, params);
  }
}

}  // namespace dsa::topk
