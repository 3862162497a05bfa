// The rotary ops of ops/schemas.def: one kernel family under upstream's three signatures.
#pragma once

#include "ops/tensor.h"

namespace dsa::ops {

void rotary_embedding(const Tensor& positions, const Tensor& query, const OptionalTensor& key,
                      int64_t head_size, const Tensor& cos_sin_cache, bool is_neox);
void apply_rope_pos_ids_cos_sin_cache(const Tensor& q, const Tensor& k, const Tensor& q_rope,
                                      const Tensor& k_rope, const Tensor& cos_sin_cache,
                                      const Tensor& pos_ids, bool interleave, bool enable_pdl,
                                      const OptionalTensor& v, const OptionalTensor& k_buffer,
                                      const OptionalTensor& v_buffer,
                                      const OptionalTensor& kv_cache_loc);
void apply_rope_inplace(const Tensor& q, const Tensor& k, const Tensor& cos_sin_cache,
                        const Tensor& positions, bool is_neox, int64_t rope_dim,
                        const OptionalTensor& value, const OptionalTensor& k_buffer,
                        const OptionalTensor& v_buffer, const OptionalTensor& cache_loc);

}  // namespace dsa::ops
