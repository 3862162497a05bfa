// Top-k on the GPU: the launches. docs/topk-algorithm.md walks through the kernel.
#include <bit>

#include "kernels/topk/kernel.cuh"
#include "platform/runtime.cuh"

namespace dsa::topk {
namespace {

LaunchShape shape_of(const LaunchPlan& plan) {
  const int size = plan.cluster_blocks;
  const dim3 grid =
      plan.schedules > 0 ? dim3(plan.schedules * size, 1, plan.blocks / size) : dim3(plan.blocks);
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

int prefetched_entries(const Params& params, const LaunchPlan& plan) {
  // Which rows of a larger table are used is known only on the device.
  const bool uses_few_rows =
      (params.row_to_batch || params.cu_seqlens_q) && params.table_rows > params.rows;
  if (uses_few_rows || plan.total_parts > 0 || plan.duty == Duty::kStragglers) return 0;
  const int of_row = min(kClusterTuning.prefetched_table_entries / params.rows,
                         params.table_covers >> params.page_bits);
  return plan.duty == Duty::kClusterForEachRow ? of_row / plan.cluster_blocks : of_row;
}

template <class Job>
Launch<Job> arguments_of(const Job& job, const LaunchPlan& plan) {
  const int workspace_bytes = plan.cluster_blocks > 1 ? kClusterMemoryOffset : plan.shared_bytes;
  return {.job = job,
          .buffer_capacity = Workspace::buffer_capacity(workspace_bytes),
          .cluster_bits = std::countr_zero(static_cast<unsigned>(plan.cluster_blocks)),
          .duty = plan.duty,
          .schedules = plan.schedules,
          .most_stragglers = plan.duty == Duty::kStragglers ? plan.blocks / 2 : 0,
          .prefetched_entries = prefetched_entries(job.params, plan)};
}

template <class Job>
void launch_grouped(const Job& job, const LaunchPlan& plan, const GpuContext& gpu) {
  if constexpr (kHasClusters) {
    LaunchShape shape = shape_of(plan);
    shape.overtakes_other_streams = std::is_same_v<Job, HandedRows>;  // To start beside the scorer.
    launch<topk_grouped<Job>>(shape, gpu, arguments_of(job, plan));
  }
}

// Whether there are more rows than can run at once without the lean kernel.
bool wants_lean_kernel(const Params& params, const DeviceInfo& device) {
  return params.rows > device.multiprocessors * kTuning.blocks_per_multiprocessor;
}

template <class Score>
void launch_short(const ShortLaunch<Score>& arguments, const GpuContext& gpu) {
  launch<topk_short<Score>>(shape_of({arguments.job.params.rows, 1, Workspace::kDirectBytes}), gpu,
                            arguments);
}

// The rows that the launch of `stragglers` leaves.
template <class Job>
void launch_other_rows(const Job& job, const LaunchPlan& stragglers, const GpuContext& gpu) {
  if constexpr (kHasClusters) {
    const bool is_lean = wants_lean_kernel(job.params, gpu.device);
    auto arguments = arguments_of(job, stragglers);
    arguments.cluster_bits = 0;
    arguments.duty = is_lean ? Duty::kOtherLongRows : Duty::kOtherRows;
    launch<topk_grouped<Job>>(shape_of({job.params.rows, 1, stragglers.shared_bytes}), gpu,
                              arguments);
    if (is_lean) launch_short<typename Job::Score>({job, /*follows_long_rows=*/true}, gpu);
  }
}

// Whether every window is a direct slice, counting from the aligned address at or before its start.
bool all_rows_are_short(const Params& params) {
  const int score_bytes = size_of(params.score_type);
  const auto offsets =
      reinterpret_cast<uintptr_t>(params.scores) | params.score_stride * score_bytes;
  const int lead = offsets % sizeof(Bytes16) == 0 ? 0 : sizeof(Bytes16) / score_bytes - 1;
  return lead + params.width <= select::kMaxCandidates;
}

Split split_of(const Params& params, int total_parts, GpuContext& gpu) {
  const size_t entries = size_t{1} * total_parts * params.k;
  auto* scores = static_cast<float*>(
      gpu.scratch(entries * (sizeof(float) + sizeof(int32_t)) + params.rows * sizeof(RowParts)));
  auto* positions = reinterpret_cast<int32_t*>(scores + entries);
  return {params, total_parts, scores, positions, reinterpret_cast<RowParts*>(positions + entries)};
}

// Returns whether it has also written the values, or sorted, where the call asks for that.
template <class Score>
bool select_rows(const Params& params, GpuContext& gpu) {
  const WholeRows<Score> whole_rows{params};
  if (wants_lean_kernel(params, gpu.device) && all_rows_are_short(params)) {
    launch_short<Score>({whole_rows, /*follows_long_rows=*/false}, gpu);
    return false;
  }
  const LaunchPlan plan = plan_job<WholeRows<Score>>(params, gpu);
  if (plan.total_parts == 0) {
    plan.cluster_blocks > 1
        ? launch_grouped(whole_rows, plan, gpu)
        : launch<topk_single<Score>>(shape_of(plan), gpu, arguments_of(whole_rows, plan));
    if (plan.duty == Duty::kStragglers) launch_other_rows(whole_rows, plan, gpu);
    return false;
  }
  const Split split = split_of(params, plan.total_parts, gpu);
  launch<topk_parts<Score>>(
      shape_of({plan.total_parts + plan.blocks, 1, plan.shared_bytes}), gpu,
      {split, Workspace::buffer_capacity(plan.shared_bytes), plan.parts_start_first});
  launch<topk_merge>(shape_of(plan), gpu, arguments_of(Merge{split}, plan));
  return true;
}

// Where the launch that copies the values finds the winners' positions.
Output<int32_t> place_for_positions(const Params& params, GpuContext& gpu) {
  if (!params.is_paged && !params.offsets) return params.out;
  // torch's allocator keeps a block of each size that growing calls ask for, so there are few.
  const size_t bytes = std::bit_ceil(sizeof(int32_t) * params.rows * params.k);
  return {static_cast<int32_t*>(gpu.scratch(bytes)), params.k};
}

template <class Score>
void run(Params params, GpuContext& gpu) {
  if (params.out_values && !params.out_positions) {
    params.out_positions = place_for_positions(params, gpu);
  }
  if (select_rows<Score>(params, gpu)) return;
  if (params.out_values) {
    const dim3 grid(params.rows, ceil_div(params.k, kThreads));
    launch<topk_values<Score>>({grid, dim3(kThreads)}, gpu, params);
  } else if (params.sort_by_value) {
    launch<topk_sort_by_value>({dim3(params.rows), dim3(kSortThreads), kSortSharedBytes}, gpu,
                               params);
  }
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) { run<Score>(params, gpu); });
}

// Only topk_grouped on whole rows can take a handover.
void run_gpu(const Params& params, [[maybe_unused]] const Handover& handover, GpuContext& gpu) {
  if constexpr (kHasClusters) {
    const bool has_many_bounds =
        handover.cu_seqlens_q && handover.requests >= HandedRows::kMostBounds;
    if (has_many_bounds || wants_lean_kernel(params, gpu.device)) return run_gpu(params, gpu);
    const LaunchPlan plan = plan_job<HandedRows>(params, gpu);
    if (plan.cluster_blocks > 1) {
      HandedRows job{{params}, handover};
      job.params.lengths = handover.lengths;
      launch_grouped(job, plan, gpu);
      if (plan.duty == Duty::kStragglers) launch_other_rows(job, plan, gpu);
      return;
    }
  }
  run_gpu(params, gpu);
}

}  // namespace dsa::topk
