// Sparse attention on the layer of matrix instructions. docs/attention-algorithm.md walks through
// it.
#include "kernels/attention/attention.h"
#include "platform/refusal.h"

#if DSA_EMULATOR_LANES == 64

void dsa::attention::portable::attend(const Params&, GpuContext&) {
  refuse("sparse attention does not run on AMD's GPUs, which 64 lanes stand for.");
}

#else

#include "kernels/attention/portable/merge.cuh"
#include "kernels/attention/portable/work.cuh"
#include "platform/runtime.cuh"

namespace dsa::attention::portable {
namespace {

// Each thread starts with 168. With two tiles, a worker's queries and its three levels of sums take
// that many alone.
constexpr int kLoaderRegisters = 40, kWorkerRegisters = 232;

template <Form kForm, int kTiles>
DSA_KERNEL(kThreads, 1)
void attend_kernel(const Launch launch) {
  if constexpr (kCanRun<kForm>) {
    auto& memory = *reinterpret_cast<BlockMemory<kForm, kTiles>*>(shared_memory());
    if (threadIdx.x < memory.kBuffers) {
      open_barrier(memory.filled[threadIdx.x], kLoaders);
      open_barrier(memory.emptied[threadIdx.x], kWorkers);
    }
    __syncthreads();
    wait_for_prior_kernels();
    // The merge's blocks have no room beside these, and would crowd onto the idle multiprocessors.
    if (!launch.plan.splits_rows()) release_next_kernel();
    if (threadIdx.x < kWorkers) {
      if constexpr (kTiles > 1) take_registers<kWorkerRegisters>();
      work(launch, memory);
    } else {
      if constexpr (kTiles > 1) give_up_registers<kLoaderRegisters>();
      load(launch, memory);
    }
  }
}

template <Form kForm, int kTiles>
void launch_blocks(const Launch& arguments, const GpuContext& gpu) {
  const int blocks = min(arguments.spans, gpu.device.multiprocessors);
  launch<attend_kernel<kForm, kTiles> >(
      {dim3(blocks), kThreads, sizeof(BlockMemory<kForm, kTiles>)}, gpu, arguments);
}

template <Form kForm>
void follow(const Plan& plan, const Params& call, GpuContext& gpu) {
  void* parts = plan.splits_rows() ? gpu.scratch(plan.part_count(call) * sizeof(Part)) : nullptr;
  const Launch arguments{call,
                         plan,
                         Divisor::of(plan.head_blocks(call)),
                         Divisor::of(call.rows),
                         plan.spans(call),
                         plan.parts(call.columns),
                         static_cast<Part*>(parts)};
  if (plan.block_heads == kTileHeads) {
    launch_blocks<kForm, 1>(arguments, gpu);
  } else {
    launch_blocks<kForm, 2>(arguments, gpu);
  }
  if (plan.part_leaves == 1) {
    const dim3 grid(call.rows, call.heads, kMergeWarps);
    launch<merge_leaves>({grid, kMergeThreads, sizeof(Branches)}, gpu, arguments);
  } else if (plan.splits_rows()) {
    launch<merge_branches>({dim3(call.rows, call.heads), kMergeThreads}, gpu, arguments);
  }
}

}  // namespace

void attend(const Params& call, GpuContext& gpu) {
  if (call.rows == 0) return;
  const DeviceInfo& device = gpu.device;
  const Plan plan = choose_plan(call, device.multiprocessors);
  // The copy engine came with clusters. sm120 has both, but no room for two buffers.
  if (device.max_cluster_blocks > 1 &&
      device.multiprocessor_shared_bytes >= int{sizeof(BlockMemory<Form::kSm90, 2>)}) {
    follow<Form::kSm90>(plan, call, gpu);
  } else {
    follow<Form::kSm80>(plan, call, gpu);
  }
}

}  // namespace dsa::attention::portable

#endif
