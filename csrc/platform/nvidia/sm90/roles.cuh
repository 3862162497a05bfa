// What a block needs to give its warps different jobs.
#pragma once

#include "platform/device.cuh"

namespace dsa {

// True in one lane of a whole warp. The compiler then knows that the copies need no loop over
// lanes.
DSA_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Each thread of a warpgroup, which must call it whole, then has `kRegisters`. Taking waits until
// other warpgroups have given up enough.
template <int kRegisters>
DSA_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DSA_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A barrier for some of a block's warps. __syncthreads() has number 0.
template <int kBarrier, int kThreads>
DSA_DEVICE void sync_some_threads() {
  asm volatile("bar.sync %0, %1;" ::"n"(kBarrier), "n"(kThreads) : "memory");
}

}  // namespace dsa
