// The indexer's ops of ops/schemas.def. Without `out`, each only checks its other arguments and
// the device, so that a caller can learn of a refusal before it allocates or reads anything.
#pragma once

#include "ops/tensor.h"

namespace dsa::ops {

void indexer_scores(const Tensor& q, const Tensor& weights, const Tensor& cache,
                    const Tensor& page_table, const Tensor& lengths,
                    const OptionalTensor& cu_seqlens_q, const OptionalTensor& out);
void indexer_topk(const Tensor& q, const Tensor& weights, const Tensor& cache,
                  const Tensor& page_table, const Tensor& lengths,
                  const OptionalTensor& cu_seqlens_q, const OptionalTensor& offsets, bool slots,
                  int64_t sink_tokens, int64_t local_tokens, const OptionalTensor& out);

}  // namespace dsa::ops
