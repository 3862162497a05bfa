// The op of sparse attention.
#pragma once

#include "ops/argument.h"

namespace dsa::ops {

void sparse_attention(const Tensor& q, const Tensor& cache, const Tensor& slots, double scale,
                      const OptionalTensor& q_rope, const OptionalTensor& lengths,
                      const OptionalTensor& sink, const OptionalTensor& out,
                      const OptionalTensor& lse, bool before_conversion);

}  // namespace dsa::ops
