// The extension's entry for ROCm.
#include "common_extension.h"
#include "ops/registry.h"

DSA_EXPORT const char* dsa_kernels_platform() { return "rocm"; }

// The library of torch's that knows the current stream.
const char* const dsa::ops::kTorchGpuLibrary = "libtorch_hip.so";
