// Top-k on the GPU.
#include "kernels/topk/row.h"
#include "platform/runtime.cuh"

namespace dsa::topk {
namespace {

constexpr int kThreads = 64;

// One block a row: finds the k-th key bit by bit, then writes the winners in order.
template <class Score>
DSA_KERNEL(kThreads, 1)
void topk_bisect(const Params params) {
  wait_for_prior_kernels();
  if (warp_index() > 0) return;
  const Row row(params, blockIdx.x);
  const Score* scores = row.scores<Score>(params);
  const auto key = [&](int i) {
    return row.length > params.k ? order_key(to_float(scores[i])) : 0;
  };
  const auto count_from = [&](uint64_t lowest) {
    uint32_t count = 0;
    for (int i = lane_index(); i < row.length; i += kWarpSize) count += key(i) >= lowest;
    return static_cast<int>(warp_sum(count));
  };
  uint64_t cut = 0;
  for (uint64_t bit = 1u << 31; bit; bit /= 2) {
    if (count_from(cut | bit) >= params.k) cut |= bit;
  }
  int ties = params.k - count_from(cut + 1);
  if (lane_index() > 0) return;
  int slot = 0;
  for (int i = 0; i < row.length; ++i) {
    if (key(i) > cut || (key(i) == cut && ties-- > 0))
      row.write(params, slot++, i, row.map(params, i));
  }
  for (; slot < params.k; ++slot) row.write(params, slot, -1, -1);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) {
    launch<topk_bisect<Score>>({.grid = dim3(params.rows), .block = kThreads}, gpu, params);
  });
}

}  // namespace dsa::topk
