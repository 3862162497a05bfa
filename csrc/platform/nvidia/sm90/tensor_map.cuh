// Describes a tensor to the copy engine, on the host.
#pragma once

#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "platform/nvidia/sm90/tensor_box.h"
#include "platform/runtime.cuh"

namespace dsa {

// The runtime finds the driver's function, so that the library need not link the driver.
inline CUtensorMap map_of(const TensorBox& tensor, const GpuContext& gpu) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    if (!function) throw std::runtime_error("dsa_kernels: the driver lacks cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1};
  CUtensorMap map;
  const auto fill_map = [&] {
    return encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, const_cast<void*>(tensor.data),
                  tensor.sizes, tensor.strides, tensor.box, kEveryElement,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = fill_map();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    // A new thread has no context until the runtime gives it one.
    cudaSetDevice(gpu.device.index);
    status = fill_map();
  }
  if (status == CUDA_SUCCESS) return map;
  throw std::runtime_error("dsa_kernels: describing a tensor failed with the driver's error " +
                           std::to_string(status));
}

}  // namespace dsa
