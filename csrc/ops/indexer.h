// The indexer's ops.
#pragma once

#include "ops/argument.h"

namespace dsa::ops {

void indexer_scores(const Tensor& q, const Tensor& weights, const Tensor& cache,
                    const Tensor& page_table, const Tensor& lengths,
                    const OptionalTensor& cu_seqlens_q, const OptionalTensor& out, bool pads,
                    bool tiled, bool before_conversion);
void indexer_topk(const Tensor& q, const Tensor& weights, const Tensor& cache,
                  const Tensor& page_table, const Tensor& lengths,
                  const OptionalTensor& cu_seqlens_q, const OptionalTensor& offsets, bool slots,
                  int64_t sink_tokens, int64_t local_tokens, const OptionalTensor& out,
                  std::optional<int64_t> scratch_bytes, bool tiled,
                  const OptionalTensor& out_positions, bool before_conversion);

}  // namespace dsa::ops
