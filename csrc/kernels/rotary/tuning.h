// How the GPU rotation is cut up. Nothing here changes a result.
#pragma once

#include "kernels/rotary/rotary.h"

namespace dsa::rotary {

inline constexpr int kThreads = 128;
inline constexpr int kBlocksPerMultiprocessor = 1024 / kThreads;
// Four fp32 cosines are one 16-byte load, and so are four interleaved 16-bit pairs.
inline constexpr int kVectorPairs = 4;
inline constexpr int kManyHeads = 4;

// A few tokens cost the latency of position, angles and store in turn, so each thread takes one
// head. Many tokens need more bytes in flight, and share angles among a thread's heads.
inline bool wants_many_heads(int64_t elements, const DeviceInfo& device) {
  return elements > int64_t{device.multiprocessors} * 1024 * 2 * kVectorPairs;
}

}  // namespace dsa::rotary
