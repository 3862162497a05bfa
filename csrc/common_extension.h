// What either entry tells the Python loader about GPUs.
#pragma once

#include "ops/registry.h"
#include "platform/target.h"

// The top-k budget of a target, or 0 if there is no such target.
DSA_EXPORT int dsa_kernels_topk_shared_bytes(const char* name) {
  const dsa::Target* target = dsa::find_target(name);
  return target ? target->topk_shared_bytes : 0;
}

// Stores the top-k budget that a device gets. Returns null, or why the ops cannot run on it.
DSA_EXPORT const char* dsa_kernels_query_device([[maybe_unused]] int index,
                                                [[maybe_unused]] int* topk_shared_bytes) {
  return dsa::ops::error_of([&] {
    if constexpr (dsa::kPlatform == dsa::Platform::kCpu) {
      dsa::ops::refuse_gpus();
    } else {
      *topk_shared_bytes = dsa::query_device(index).topk_shared_bytes;
    }
  });
}

// Returns null, or why the ops cannot run under this machine's GPU driver. It starts no GPU.
DSA_EXPORT const char* dsa_kernels_query_driver() {
  return dsa::ops::error_of([] {
    if constexpr (dsa::kPlatform == dsa::Platform::kCuda) dsa::require_recent_driver();
  });
}
