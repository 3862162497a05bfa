// Stands in for libamdhip64 and libtorch_hip, so that a ROCm library's own host code plans each
// launch. If a library fails to load for want of a HIP function, add it to hip.cc.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdint>

// What gpu.py gives the stand-in. native.py mirrors it.
struct Host {
  void* torch_cpu;  // The library.
  // The running op has asked for the address of a tensor.
  void (*hand_out)(uint64_t begin, uint64_t end, bool is_writable);
  void (*end_op)();
  void* (*allocate_mapped)(size_t bytes);
  bool (*launch)(const char* kernel, const dim3* grid, const dim3* block, void** arguments,
                 size_t lds);
  bool is_gpu;  // While it is set, CPU tensors pass as GPU 0's.
  bool is_capturing;
  int cus, lds_bytes;
  char target[16];
};

extern "C" Host host;
