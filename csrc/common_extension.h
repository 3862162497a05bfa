// What either entry tells the Python loader about GPUs.
#pragma once

#include <exception>
#include <string>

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
#if defined(DSA_PLATFORM_CPU)
  return "dsa_kernels: this wheel has only the CPU backend";
#else
  try {
    *topk_shared_bytes = dsa::query_device(index).topk_shared_bytes;
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    return (message = error.what()).c_str();
  }
#endif
}
