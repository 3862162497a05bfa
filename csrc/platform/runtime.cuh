// Launching a kernel. Every kernel takes one parameter struct by value.
#pragma once

#include "platform/context.h"
#include "platform/device.cuh"

namespace dsa {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  int cluster_blocks = 1;  // Consecutive in grid.x.
  // A multiprocessor divides its on-chip memory between shared memory and L1 for the blocks that it
  // starts with. With this it takes all the shared memory, so that the next kernel's can join them.
  bool leaves_room_for_next = false;
  // The GPU places blocks in the order of their launches, so a kernel of another stream that waits
  // for room holds back even those that would fit. With this they have the highest priority.
  bool overtakes_other_streams = false;
};

// A kernel as the runtime sees it, with what it has been granted on each device.
struct KernelHandle {
  static constexpr int kMaxDevices = 64;

  const void* entry;
  void (*call)(const void* params);  // The emulator's way in.
  int shared_bytes_granted[kMaxDevices] = {};
};

// Both throw on failure. The context's device must be current.
void launch(KernelHandle& kernel, const LaunchShape& shape, const GpuContext& gpu,
            const void* params);
// How many clusters of this shape can run at once on the stream; 0 if it cannot place one.
int resident_clusters(KernelHandle& kernel, const LaunchShape& shape, const GpuContext& gpu);

template <class Params>
Params params_of(void (*kernel)(Params));

template <auto kKernel>
KernelHandle& kernel_handle() {
#if defined(DSA_PLATFORM_EMULATOR)
  using Params = decltype(params_of(kKernel));
  static KernelHandle handle{nullptr,
                             [](const void* p) { kKernel(*static_cast<const Params*>(p)); }};
#else
  static KernelHandle handle{reinterpret_cast<const void*>(kKernel), nullptr};
#endif
  return handle;
}

// The launch is dependent where the device allows: see wait_for_prior_kernels().
template <auto kKernel>
void launch(const LaunchShape& shape, const GpuContext& gpu,
            const decltype(params_of(kKernel))& params) {
  launch(kernel_handle<kKernel>(), shape, gpu, &params);
}

}  // namespace dsa
