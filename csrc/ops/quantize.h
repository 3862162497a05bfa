// The ops that quantise the indexer's queries, and that fill the two caches.
#pragma once

#include "ops/argument.h"

namespace dsa::ops {

void quantize_indexer_queries(const Tensor& q, const Tensor& weights, bool hadamard,
                              bool power_of_two, const OptionalTensor& out,
                              const OptionalTensor& out_weights);
void store_indexer_keys(const Tensor& keys, const Tensor& cache, const Tensor& slots, bool hadamard,
                        bool power_of_two, bool fnuz, bool tiled);
void store_attention_keys(const Tensor& keys, const Tensor& cache, const Tensor& slots,
                          bool power_of_two);

}  // namespace dsa::ops
