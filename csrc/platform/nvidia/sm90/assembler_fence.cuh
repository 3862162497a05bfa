// Holds the assembler to an order of instructions. It changes only speed.
#pragma once

#include "platform/device.cuh"

namespace dsa {

// PTX has no such fence, but ptxas moves no arithmetic across the release of the next kernel.
// NVIDIA does not promise that, so a test must check the order that results. The block must already
// have released that kernel: PTX defines a second release to have no effect.
DSA_DEVICE void fence_the_assembler() { release_next_kernel(); }

}  // namespace dsa
