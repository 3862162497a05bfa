// Runs a kernel family's parameters on the device of a tensor.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "platform/context.h"
#include "platform/refusal.h"

namespace dsa::ops {

extern const char* const kTorchGpuLibrary;

// Makes every GPU look no more capable than this, so that tests and benchmarks can run the paths
// of other GPUs. 0 lifts a limit.
void limit_devices(int max_cluster_blocks, int topk_shared_bytes);

class TorchCpu final : public CpuContext {
 public:
  int threads() const override;
  void parallel_for(int64_t count, int64_t grain, const RangeTask& task) const override;
};

// While it lives, the device is current. Its stream is torch's current one there.
class TorchGpu final : public GpuContext {
 public:
  explicit TorchGpu(int index);
  void* scratch(size_t bytes) override;

 private:
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  // torch's allocator hands a freed block only to later work on the same stream.
  std::vector<torch::stable::Tensor> scratch_;
};

inline constexpr int kCpuDevice = -1;  // torch's index for it. GPUs count from 0.

[[noreturn]] inline void refuse_gpus() {
  refuse("this wheel has only the CPU backend. For tensors on a GPU, install a wheel built for it ",
         "(docs/building.md).");
}

// Calls the `run_cpu` or `run_gpu` that the kernel family declares beside `Params`.
template <class Params>
void run_on_device(int index, const Params& params) {
  if (kPlatform != Platform::kEmulator && index == kCpuDevice) return run_cpu(params, TorchCpu());
  if constexpr (kPlatform == Platform::kCpu) {
    refuse_gpus();
  } else {
    TorchGpu gpu(index);
    run_gpu(params, gpu);
  }
}

template <class Params>
void run_on_device_of(const torch::stable::Tensor& tensor, const Params& params) {
  run_on_device(tensor.is_cpu() ? kCpuDevice : tensor.get_device_index(), params);
}

}  // namespace dsa::ops
