// Prints what platform/runtime.cu makes of an NVIDIA GPU, or its refusal:
//
//   fake_nvidia_gpu MAJOR MINOR BLOCK_SHARED_KIB IS_INTEGRATED
//
// The library holds its own CUDA runtime, which nothing can replace. So this compiles the source
// again, as for CUDA 12.8, and answers its one question.
#include <cstdlib>
#include <iostream>

cudaDeviceProp fake_gpu;

#undef CUDART_VERSION
#define CUDART_VERSION 12080
#undef cudaGetDeviceProperties
#define cudaGetDeviceProperties(properties, index) (*(properties) = fake_gpu, cudaSuccess)
#include "platform/implementation.h"
#include "platform/runtime.cu"

void entry() {}

int main(int, char** arguments) try {
  fake_gpu.major = std::atoi(arguments[1]);
  fake_gpu.minor = std::atoi(arguments[2]);
  fake_gpu.sharedMemPerBlockOptin = std::atoi(arguments[3]) * 1024;
  fake_gpu.reservedSharedMemPerBlock = 1024;
  fake_gpu.integrated = std::atoi(arguments[4]);
  const dsa::DeviceInfo& device = dsa::query_device(0);
  std::cout << device.target << ", " << device.topk_shared_bytes / 1024 << " of "
            << device.multiprocessor_shared_bytes / 1024 << " KiB";
  if (device.max_cluster_blocks > 1) std::cout << ", clusters";
  if (device.has_dependent_launch) std::cout << ", dependent launch";
  if (dsa::Implementation<void()>{entry, {"sm90a"}}.runs_on(device)) std::cout << ", sm90a";
} catch (const std::runtime_error& refusal) {
  std::cout << refusal.what();
}
