// platform/runtime.cuh for the emulator. It refuses the launches that a GPU would.
#include "platform/runtime.cuh"

#include <stdexcept>

#include "targets.h"

namespace dsa {

// While a test has set this, it is told of each launch, and no kernel runs.
using LaunchSpy = void (*)(void (*call)(const void*), int cluster_blocks, int grid_y, int grid_z);
static LaunchSpy launch_spy = nullptr;

// An H100 at 32 lanes and an MI355X at 64, with few multiprocessors so that small batches reach
// every strategy.
const DeviceInfo& query_device(int) {
  static const DeviceInfo device{.index = 0,
                                 .architecture = "emulator",
                                 .target = "emulator",
                                 .multiprocessors = 44,
                                 .multiprocessor_shared_bytes = (kHasClusters ? 226 : 160) * 1024,
                                 .topk_shared_bytes = kHasClusters
                                                          ? SGL_TOPK_DYNAMIC_SMEM_BYTES_SM90
                                                          : SGL_TOPK_DYNAMIC_SMEM_BYTES_GFX950,
                                 .max_cluster_blocks = kHasClusters ? 16 : 1,
                                 .has_dependent_launch = false,
                                 .fp8_products = Fp8Products::kE4m3,
                                 .scores_portably = false};
  return device;
}

void* allocate_mapped_host_memory(size_t bytes) { return operator new(bytes); }
bool is_capturing(void*) { return false; }
void wait_for_stream(void*) {}

int resident_clusters(KernelHandle&, const LaunchShape& shape, const GpuContext& gpu) {
  if (shape.cluster_blocks > gpu.device.max_cluster_blocks) return 0;
  return gpu.device.multiprocessors / shape.cluster_blocks * 2;  // Two blocks to a multiprocessor.
}

void launch(KernelHandle& kernel, const LaunchShape& shape, const GpuContext& gpu,
            const void* params) {
  const dim3 grid = shape.grid;
  const unsigned threads = shape.block.x * shape.block.y * shape.block.z;
  // HIP counts a grid's threads in 32 bits.
  const bool grid_fits = grid.x >= 1 && uint64_t{grid.x} * shape.block.x <= UINT32_MAX &&
                         grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535;
  if (!grid_fits || threads < 1 || threads > 1024 ||
      shape.shared_bytes > gpu.device.topk_shared_bytes ||
      shape.cluster_blocks > gpu.device.max_cluster_blocks || grid.x % shape.cluster_blocks) {
    throw std::runtime_error("dsa_kernels emulator: a GPU would refuse this launch");
  }
  if (launch_spy) return launch_spy(kernel.call, shape.cluster_blocks, grid.y, grid.z);
  emulator::run_grid(kernel.call, params, grid, shape.block, shape.shared_bytes,
                     shape.cluster_blocks);
}

}  // namespace dsa

extern "C" __attribute__((visibility("default"))) int* dsa_kernels_event_counts() {
  return dsa::emulator::event_counts.data();
}

extern "C" __attribute__((visibility("default"))) void dsa_kernels_spy_on_launches(
    dsa::LaunchSpy spy) {
  dsa::launch_spy = spy;
}
