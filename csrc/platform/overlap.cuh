// Keeps a short kernel's address arithmetic ahead of its wait for the kernel before it.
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

}  // namespace dsa
