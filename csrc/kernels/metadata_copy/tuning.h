// How the GPU copy is cut up. Nothing here changes a result.
#pragma once

#include "kernels/metadata_copy/metadata_copy.h"

namespace dsa::metadata_copy {

inline constexpr int kThreads = 256;
// A team copies one piece of one row. It is less than a block so that narrow tables fill blocks,
// and a whole number of warps on every GPU so that no warp diverges.
inline constexpr int kTeamThreads = 64;
inline constexpr int kTeamsPerBlock = kThreads / kTeamThreads;
inline constexpr int kVectorColumns = 4;  // 16 bytes.
inline constexpr int kMaxVectorsPerThread = 4;

// A small copy takes one trip to memory, so it spreads over as many threads as it can. One that
// would not be resident at once needs more bytes in flight for each thread instead.
inline int piece_columns(int64_t elements, const DeviceInfo& device) {
  constexpr int64_t kResidentThreads = 1024;
  const bool is_small = elements <= device.multiprocessors * kResidentThreads * kVectorColumns;
  return kTeamThreads * kVectorColumns * (is_small ? 1 : kMaxVectorsPerThread);
}

}  // namespace dsa::metadata_copy
