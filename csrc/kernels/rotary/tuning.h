// How the GPU rotation is cut up. Nothing here changes a result.
#pragma once

#include "kernels/rotary/rotary.h"

namespace dsa::rotary {

inline constexpr int kThreads = 128;
// Four fp32 cosines are one 16-byte load, and so are four interleaved 16-bit pairs.
inline constexpr int kVectorPairs = 4;
inline constexpr int kMaxHeadsPerThread = 4;

// A few tokens cost the latency of position, angles and store in turn, so they spread over as many
// threads as they can. Many tokens need more bytes in flight, and share angles among heads.
inline int heads_per_thread(int64_t threads_at_one_head, const DeviceInfo& device) {
  constexpr int64_t kResidentThreads = 1024;
  const int64_t waves = ceil_div(threads_at_one_head, device.multiprocessors * kResidentThreads);
  return waves <= 1 ? 1 : waves == 2 ? 2 : kMaxHeadsPerThread;
}

}  // namespace dsa::rotary
