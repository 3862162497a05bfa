// The copy engine (TMA), from device code. A copy counts its bytes at a barrier of ring.cuh.
#pragma once

#include <cuda.h>

#include "platform/pipeline.cuh"

namespace dsa {

DSA_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Data that may not stay is the first to leave L2.
DSA_DEVICE uint64_t cache_policy(bool may_stay) {
  uint64_t leave, stay;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(leave));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(stay));
  return may_stay ? stay : leave;
}

// Copies the box of a TensorBox (tensor_box.h) that starts at `item`. What lies outside the tensor
// is not accessed, and arrives as zeros.
DSA_DEVICE void copy_box(void* shared, const CUtensorMap& map, int32_t item,
                         TransactionBarrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {0, 0, %2, 0}], [%3], %4;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(item), "r"(shared_address(&barrier)), "l"(policy)
      : "memory");
}

// Brings such a box into L2. One outside the tensor is harmless, but can cost over a microsecond.
DSA_DEVICE void prefetch_box(const CUtensorMap& map, int32_t item) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {0, 0, %1, 0}];" ::"l"(&map),
               "r"(item));
}

}  // namespace dsa
