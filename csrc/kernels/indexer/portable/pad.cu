// Writes -inf past the length of each row of scores.
#include "kernels/indexer/chunk.h"
#include "platform/runtime.cuh"

namespace dsa::indexer::portable {

inline constexpr int kPaddingThreads = 256;
inline constexpr int kPaddedKeys = 32 * kPaddingThreads;  // By each block.

// The grid has the rows along x. It follows the scoring, which may write past a length.
DSA_KERNEL(kPaddingThreads, 8)
void indexer_pad(const Chunk chunk) {
  wait_for_prior_kernels();
  release_next_kernel();
  const int32_t begin = blockIdx.y * kPaddedKeys;
  chunk.pad_scores(blockIdx.x, {begin, min(begin + kPaddedKeys, chunk.inputs.width())},
                   thread_index(), kPaddingThreads);
}

void pad(const Chunk& chunk, const GpuContext& gpu) {
  const dim3 grid(chunk.rows, ceil_div(chunk.inputs.width(), kPaddedKeys));
  if (grid.y > 0) launch<indexer_pad>({grid, dim3(kPaddingThreads)}, gpu, chunk);
}

}  // namespace dsa::indexer::portable
