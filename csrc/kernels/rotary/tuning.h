// How the GPU rotation is cut up. A value that could change a result does not compile.
#pragma once

#include "kernels/rotary/rotary.h"

namespace dsa::rotary {

inline constexpr int kThreads = 128;
// At most 64 registers a thread, which four heads of any type fit.
inline constexpr int kBlocksPerMultiprocessor = 8;
// Four fp32 cosines are one 16-byte load, and so are four interleaved 16-bit pairs.
inline constexpr int kVectorPairs = 4;
inline constexpr int kManyHeads = 4;

static_assert(kVectorPairs == 4, "runs and half runs are aligned as single accesses");
static_assert(kManyHeads >= 1 && kThreads >= 1 && kThreads <= 1024);

// What one thread takes, where the tensors are aligned for vectors.
enum class ThreadWork {
  // While multiprocessors would stand idle. The time is then the latency of position, angles and
  // store in turn, so each thread should add as little work to it as it can.
  kHalfVector,
  kVector,  // While every block is resident at once.
  // Beyond that the rate at which blocks start would set the time. Several heads also put more
  // bytes in flight and share their angles.
  kVectorOfManyHeads,
};

inline ThreadWork choose_thread_work(int64_t pairs, const DeviceInfo& device) {
  const int64_t threads = int64_t{device.multiprocessors} * kThreads;
  if (pairs <= threads * kVectorPairs / 2) return ThreadWork::kHalfVector;
  if (pairs <= threads * kBlocksPerMultiprocessor * kVectorPairs) return ThreadWork::kVector;
  return ThreadWork::kVectorOfManyHeads;
}

}  // namespace dsa::rotary
