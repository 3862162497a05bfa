// The extension's entry for ROCm.
#include "common_extension.h"
#include "ops/registry.h"

DSA_EXPORT const char* dsa_kernels_platform() { return "rocm"; }
DSA_EXPORT int dsa_kernels_hip_major_version() { return dsa::hip_major_version(); }

// The library of torch's that knows the current stream.
const char* const dsa::ops::kTorchGpuLibrary = "libtorch_hip.so";
