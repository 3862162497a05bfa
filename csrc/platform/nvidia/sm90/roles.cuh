// What a block needs to give its warps different jobs.
#pragma once

#include "platform/pipeline.cuh"

namespace dsa {

// True in one lane of a whole warp. The compiler then knows that the copies need no loop over
// lanes.
DSA_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

}  // namespace dsa
