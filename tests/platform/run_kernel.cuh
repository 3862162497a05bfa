// Gives a kernel of one warp a name in C, by which a test runs it on two arrays.
#pragma once

#include "platform/device.cuh"

namespace dsa {

struct Arrays {
  const void* in;
  void* out;
};

template <auto kKernel>
int run(Arrays arrays) {
  constexpr int kSharedBytes = kWarpSize * sizeof(Bytes16);
#if defined(DSA_PLATFORM_EMULATOR)
  const auto call = [](const void* arrays) { kKernel(*static_cast<const Arrays*>(arrays)); };
  emulator::run_grid(call, &arrays, 1, kWarpSize, kSharedBytes, 1);
  return 0;
#else
  void* arguments[] = {&arrays};
  return cudaLaunchKernel(kKernel, 1, kWarpSize, arguments, kSharedBytes) ||
         cudaDeviceSynchronize();
#endif
}

#define EXPORT(name, ...) \
  extern "C" int name(const void* in, void* out) { return run<__VA_ARGS__>({in, out}); }

}  // namespace dsa
