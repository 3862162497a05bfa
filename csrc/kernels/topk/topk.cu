// Top-k on the GPU: the launches. docs/topk-algorithm.md walks through the kernel.
#include <bit>

#include "kernels/topk/kernel.cuh"
#include "kernels/topk/plan.h"
#include "kernels/topk/sort.cuh"
#include "platform/runtime.cuh"

namespace dsa::topk {
namespace {

LaunchShape shape_of(const Layout& layout) {
  const int size = layout.cluster_blocks;
  const dim3 grid = layout.deals > 0 ? dim3(layout.deals * size, 1, layout.blocks / size)
                                     : dim3(layout.blocks, layout.parts);
  return {grid, dim3(kThreads), layout.shared_bytes, size};
}

template <class Job>
Layout plan_job(int rows, int width, const GpuContext& gpu) {
  return plan(rows, width, gpu.device, [&]([[maybe_unused]] int size) {
    if constexpr (kHasClusters) {
      return resident_clusters(kernel_handle<topk_teams<Job>>(),
                               shape_of({size, size, kPairedSharedBytes}), gpu);
    }
    return 0;
  });
}

template <class Job>
void launch_job(const Job& job, const Layout& layout, const GpuContext& gpu) {
  const bool has_teams = layout.cluster_blocks > 1;
  const int pool_bytes = (has_teams ? kTeamSharedOffset : layout.shared_bytes) - sizeof(Shared);
  const Launch<Job> arguments{
      .job = job,
      .survivor_capacity = min(pool_bytes / kBytesPerSurvivor / 32 * 32, kMaxItems),
      .cluster_bits = std::countr_zero(static_cast<unsigned>(layout.cluster_blocks)),
      .cluster_for_each_row = layout.deals == 0};
  if constexpr (kHasClusters) {
    if (has_teams) return launch<topk_teams<Job>>(shape_of(layout), gpu, arguments);
  }
  launch<topk_solo<Job>>(shape_of(layout), gpu, arguments);
}

// Whether every window is resident, counting from the aligned address at or before its start.
bool all_rows_are_short(const Params& params) {
  const int score_bytes = size_of(params.score_type);
  const auto offsets =
      reinterpret_cast<uintptr_t>(params.scores) | params.score_stride * score_bytes;
  const int lead = offsets % sizeof(Bytes16) == 0 ? 0 : sizeof(Bytes16) / score_bytes - 1;
  return lead + params.width <= kMaxItems;
}

template <class Score>
void select_rows(const Params& params, GpuContext& gpu) {
  if (params.rows > gpu.device.multiprocessors * kBlocksPerMultiprocessor &&
      all_rows_are_short(params)) {
    return launch<topk_short<Score>>(shape_of({params.rows, 1, sizeof(Shared) + kMaxItems}), gpu,
                                     {params});
  }
  const Layout layout = plan_job<WholeRows<Score>>(params.rows, params.width, gpu);
  if (layout.parts == 1) return launch_job(WholeRows<Score>{params}, layout, gpu);

  const int from_length = layout.cluster_blocks > 1 ? kClusterSplitLength : kSplitLength;
  const size_t entries = size_t{1} * params.rows * layout.parts * params.k;
  auto* scores = static_cast<float*>(gpu.scratch(entries * (sizeof(float) + sizeof(int32_t))));
  const Split split{params, layout.parts, from_length, scores,
                    reinterpret_cast<int32_t*>(scores + entries)};
  launch_job(Parts<Score>{split}, layout, gpu);
  launch_job(Merge{split}, {layout.blocks, layout.cluster_blocks, layout.shared_bytes}, gpu);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) { select_rows<Score>(params, gpu); });
  if (params.sort_by_value) {
    launch<topk_sort_by_value>({dim3(params.rows), dim3(kThreads), kSortSharedBytes}, gpu, params);
  }
}

}  // namespace dsa::topk
