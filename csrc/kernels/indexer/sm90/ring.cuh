// Rings of buffers in shared memory, which the copy engine fills and the teams read.
#pragma once

#include <cuda.h>

#include "platform/device.cuh"

namespace dsa::indexer::sm90 {

// True in one lane of a whole warp. The compiler then knows that the copies need no loop over
// lanes.
DSA_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// A place in a ring. The loader and each reading warp keep their own, and pass every buffer.
template <int kBuffers>
struct RingCursor {
  int index = 0;
  uint32_t lap_parity = 0;

  DSA_DEVICE void advance() {
    if (++index == kBuffers) index = 0, lap_parity ^= 1;
  }
};

// A reading warp releases a buffer by one lane, which is faster, or by all of them. racecheck needs
// all where the lanes read what copy_bytes() wrote.
template <int kBuffers, bool kIsReleasedByLanes = false>
class RingBarriers {
 public:
  using Cursor = RingCursor<kBuffers>;

  // By the lanes of one warp, ahead of a block-wide barrier.
  DSA_DEVICE void open(int reading_warps) {
    if (lane_index() < kBuffers)
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;\n"
          "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&filled_[lane_index()])),
          "r"(shared_address(&emptied_[lane_index()])),
          "r"(reading_warps * (kIsReleasedByLanes ? kWarpSize : 1))
          : "memory");
  }

  // In the first lap it does not wait.
  DSA_DEVICE void wait_until_empty(Cursor at) { wait(emptied_[at.index], at.lap_parity ^ 1); }

  // By one lane. Returns the barrier that the copies must name.
  DSA_DEVICE uint32_t expect(Cursor at, int bytes) {
    expect_bytes(filled_[at.index], bytes);
    return shared_address(&filled_[at.index]);
  }

  DSA_DEVICE void wait_until_filled(Cursor at) { wait(filled_[at.index], at.lap_parity); }

  // By all lanes of a reading warp.
  DSA_DEVICE void release(Cursor at) {
    warp_sync();
    if (kIsReleasedByLanes || is_elected())
      asm volatile(
          "mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&emptied_[at.index]))
          : "memory");
  }

 private:
  static DSA_DEVICE void wait(TransactionBarrier& barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(&barrier)),
        "r"(parity)
        : "memory");
  }

  TransactionBarrier filled_[kBuffers];
  TransactionBarrier emptied_[kBuffers];
};

// Orders the accesses to shared memory that this thread has seen before the copy engine's later
// ones.
DSA_DEVICE void hand_over_to_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DSA_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Data that is read once should leave L2 before the scores, which top-k is about to read.
DSA_DEVICE uint64_t cache_policy(bool may_stay) {
  uint64_t leave, stay;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(leave));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(stay));
  return may_stay ? stay : leave;
}

// Copies the box of a TensorBox (layout.h) that starts at `item`. What lies outside the tensor is
// not accessed, and arrives as zeros.
DSA_DEVICE void copy_box(void* shared, const CUtensorMap& map, int32_t item, uint32_t barrier,
                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {0, 0, %2, 0}], [%3], %4;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(item), "r"(barrier), "l"(policy)
      : "memory");
}

// Brings such a box into L2. One outside the tensor is harmless, but can cost over a microsecond.
DSA_DEVICE void prefetch_box(const CUtensorMap& map, int32_t item) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {0, 0, %1, 0}];" ::"l"(&map),
               "r"(item));
}

DSA_DEVICE void copy_bytes(void* shared, const void* global, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(barrier)
      : "memory");
}

}  // namespace dsa::indexer::sm90
