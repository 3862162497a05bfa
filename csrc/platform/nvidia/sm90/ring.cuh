// Rings of buffers in shared memory, which the copy engine fills and other warps read.
#pragma once

#include "platform/nvidia/sm90/roles.cuh"
#include "platform/pipeline.cuh"

namespace dsa {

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
  DSA_DEVICE void wait_until_empty(Cursor at) { wait_at(emptied_[at.index], at.lap_parity ^ 1); }

  // By one lane. Returns the barrier that the copies must name.
  DSA_DEVICE TransactionBarrier& expect(Cursor at, int bytes) {
    expect_bytes(filled_[at.index], bytes);
    return filled_[at.index];
  }

  DSA_DEVICE void wait_until_filled(Cursor at) { wait_at(filled_[at.index], at.lap_parity); }

  // By all lanes of a reading warp.
  DSA_DEVICE void release(Cursor at) {
    warp_sync();
    if (kIsReleasedByLanes || is_elected()) arrive_at(emptied_[at.index]);
  }

 private:
  TransactionBarrier filled_[kBuffers];
  TransactionBarrier emptied_[kBuffers];
};

}  // namespace dsa
