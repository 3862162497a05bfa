#include "ops/context.h"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <atomic>
#include <string_view>

namespace dsa::ops {
namespace {

std::atomic<int> cluster_limit;
std::atomic<int> shared_limit;
std::atomic<std::optional<Fp8Products>> portable_products;

}  // namespace

void limit_devices(int max_cluster_blocks, int topk_shared_bytes) {
  cluster_limit = max_cluster_blocks;
  shared_limit = topk_shared_bytes;
}

void score_portably(std::optional<Fp8Products> products) { portable_products = products; }

int TorchCpu::threads() const { return static_cast<int>(torch::stable::get_num_threads()); }

void TorchCpu::parallel_for(int64_t count, int64_t grain, const RangeTask& task) const {
  torch::stable::parallel_for(0, count, grain, task);
}

#if !defined(DSA_PLATFORM_CPU)
namespace {

int limited(int value, int limit) { return limit > 0 ? std::min(value, limit) : value; }

// torch loads its GPU library locally, so the linker cannot bind this function for us.
void* current_stream(int device) {
  using Getter = AOTITorchError (*)(int32_t, void**);
  static const auto getter = [] {
    void* library = dlopen(kTorchGpuLibrary, RTLD_NOW | RTLD_NOLOAD);
    void* symbol = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    STD_TORCH_CHECK(symbol, "dsa_kernels: torch has not loaded ", kTorchGpuLibrary);
    return reinterpret_cast<Getter>(symbol);
  }();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(getter(device, &stream));
  return stream;
}

}  // namespace

TorchGpu::TorchGpu(int index) {
  stream = nullptr;
  if (kPlatform != Platform::kEmulator) {
    guard_.emplace(index);
    stream = current_stream(index);
  }
  device = query_device(index);
  device.max_cluster_blocks = limited(device.max_cluster_blocks, cluster_limit);
  device.topk_shared_bytes = limited(device.topk_shared_bytes, shared_limit);
  // Only sm90 has code for both kinds of product.
  if (const auto products = portable_products.load();
      products && std::string_view(device.target) == "sm90") {
    device.fp8_products = *products;
    device.scores_portably = true;
  }
}

void* TorchGpu::scratch(size_t bytes) {
  const int64_t size = static_cast<int64_t>(bytes);
  const int64_t stride = 1;
  const bool is_cpu = kPlatform == Platform::kEmulator;
  AtenTensorHandle tensor = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
      1, &size, &stride, aoti_torch_dtype_uint8(),
      is_cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda(), device.index,
      &tensor));
  scratch_.emplace_back(tensor);
  return scratch_.back().mutable_data_ptr();
}

void report_earlier_fault(void* stream) {
  if (!is_capturing(stream)) report_gpu_fault(/*is_of_this_call=*/false);
}

void report_earlier_fault() {
  using torch::stable::accelerator::getCurrentDeviceIndex;
  report_earlier_fault(kPlatform == Platform::kEmulator ? nullptr
                                                        : current_stream(getCurrentDeviceIndex()));
}
#else
void report_earlier_fault() {}
#endif

}  // namespace dsa::ops
