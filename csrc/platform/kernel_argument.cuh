// A kernel's argument, as a function that seldom runs sees it.
#pragma once

#include "platform/device.cuh"

namespace dsa {

// `first` must be the start of the kernel's argument. AMD inlines a DSA_DEVICE_RARE function, and
// would keep all that it needs in scalar registers, which then spill. So there it is read anew.
template <class First>
DSA_DEVICE const First& read_anew([[maybe_unused]] const First& first) {
#if defined(__HIP_DEVICE_COMPILE__)
  auto* argument = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(argument));
  return *(const First*)argument;
#else
  return first;
#endif
}

}  // namespace dsa
