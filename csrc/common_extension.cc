// The extension's entry for CUDA, the CPU and the emulator.
#include "common_extension.h"

#include "ops/registry.h"

DSA_EXPORT const char* dsa_kernels_platform() {
  return dsa::kPlatform == dsa::Platform::kCuda ? "cuda" : "cpu";
}

// The library of torch's that knows the current stream.
const char* const dsa::ops::kTorchGpuLibrary = "libtorch_cuda.so";
