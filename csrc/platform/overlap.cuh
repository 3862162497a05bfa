// Ways for a kernel to overlap more of the one before it.
#pragma once

#include "platform/device.cuh"

namespace dsa {

// wait_for_prior_kernels(), once `addresses` have been computed. The assembler would otherwise
// lift the wait above arithmetic that can overlap the prior kernel. It cannot know that no address
// has every bit set, so it must test them first.
template <class... Pointees>
DSA_DEVICE void wait_for_prior_kernels_with(Pointees*... addresses) {
  if ((reinterpret_cast<uintptr_t>(addresses) & ...) != UINTPTR_MAX) wait_for_prior_kernels();
}

// A kernel calls these two, first and last, in place of wait_for_prior_kernels() to run beside the
// one before it. That one must release it only after its own wait, so that their inputs are ready,
// and neither may touch what the other writes. A block that later calls wait_for_prior_kernels()
// may touch anything from then on. If one always does, the second call is not needed.
DSA_DEVICE void start_beside_prior_kernel() { drop_cached_lines(); }

// The next kernel waits for this one alone, so this one must not end first.
DSA_DEVICE void end_after_prior_kernel() {
  if (blockIdx.x == gridDim.x - 1) wait_for_prior_kernels();
}

}  // namespace dsa
