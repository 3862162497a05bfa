// Runs a kernel family's parameters on the device of a tensor.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "ops/argument.h"
#include "ops/faults.h"
#include "platform/context.h"
#include "platform/refusal.h"

namespace dsa::ops {

extern const char* const kTorchGpuLibrary;

// Makes every GPU look no more capable than this, so that tests and benchmarks can run the paths
// of other GPUs. 0 lifts a limit.
void limit_devices(int max_cluster_blocks, int topk_shared_bytes);

// Makes the indexer on sm90 run the portable kernel, with the products of another target, for the
// same purpose. None undoes that.
void score_portably(std::optional<Fp8Products> products);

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

[[noreturn]] inline void refuse_gpus() {
  refuse("this wheel has only the CPU backend. For tensors on a GPU, install a wheel built for it ",
         "(docs/building.md).");
}

// A function that must not raise yet, as before a collective, leaves faults to its next op.
enum class Faults { kReported, kLeftToNextCall };

// Reports the fault that a kernel of an earlier call has noted, unless `stream` is capturing.
void report_earlier_fault(void* stream);
// The same for the current stream of the current GPU.
void report_earlier_fault();

// Calls the `run_cpu` or `run_gpu` that a kernel family declares beside its `Params`.
template <class Context>
struct Device {
  Context& context;
  FaultSink faults;

  // `first_row` is the call's row at which these parameters start.
  template <class Params>
  void run(Params params, int64_t first_row = 0) {
    params.faults = faults.from_row(first_row);
    if constexpr (std::is_same_v<Context, TorchCpu>) {
      run_cpu(params, context);
    } else {
      run_gpu(params, context);
    }
  }
};

// Calls `work` with the tensor's Device, or refuses a GPU that this build cannot run on. An op does
// so once, after its checks, even if it has nothing to run.
template <class Work>
void on_device_of(const Argument& tensor, Faults faults, Work work) {
  const bool reports = faults == Faults::kReported;
  if (kPlatform != Platform::kEmulator && tensor.device() == kCpuDevice) {
    if (reports && has_gpu_fault()) report_earlier_fault();
    TorchCpu cpu;
    Device<TorchCpu> device{cpu, cpu_fault_sink()};
    work(device);
    if (reports) report_cpu_fault();
  } else if constexpr (kPlatform == Platform::kCpu) {
    refuse_gpus();
  } else {
    TorchGpu gpu(tensor.device());
    if (reports && has_gpu_fault()) report_earlier_fault(gpu.stream);
    Device<TorchGpu> device{gpu, gpu_fault_sink(tensor.device())};
    work(device);
    if (reports && fault_mode() == FaultMode::kWait && !is_capturing(gpu.stream)) {
      wait_for_stream(gpu.stream);
      report_gpu_fault(/*is_of_this_call=*/true);
    }
  }
}

template <class Work>
void on_device_of(const Argument& tensor, Work work) {
  on_device_of(tensor, Faults::kReported, work);
}

}  // namespace dsa::ops
