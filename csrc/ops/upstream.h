// The ops with upstream's names and arguments. Each passes them on to a family's own call.
#pragma once

#include "ops/argument.h"

namespace dsa::ops {

void fast_topk(const Tensor& score, const Tensor& indices, const Tensor& lengths,
               const OptionalTensor& row_starts);
void fast_topk_transform_fused(const Tensor& score, const Tensor& lengths,
                               const Tensor& dst_page_table, const Tensor& src_page_table,
                               const Tensor& cu_seqlens_q, const OptionalTensor& row_starts);
void fast_topk_transform_ragged_fused(const Tensor& score, const Tensor& lengths,
                                      const Tensor& topk_indices_ragged,
                                      const Tensor& topk_indices_offset,
                                      const OptionalTensor& row_starts);
void deepseek_v4_topk_transform_512(const Tensor& scores, const Tensor& seq_lens,
                                    const Tensor& page_table, const Tensor& page_indices,
                                    int64_t page_size, const OptionalTensor& raw_indices,
                                    bool sort_output);
void rotary_embedding(const Tensor& positions, const Tensor& query, const OptionalTensor& key,
                      int64_t head_size, const Tensor& cos_sin_cache, bool is_neox);
void apply_rope_pos_ids_cos_sin_cache(const Tensor& q, const Tensor& k, const Tensor& q_rope,
                                      const Tensor& k_rope, const Tensor& cos_sin_cache,
                                      const Tensor& pos_ids, bool interleave, bool enable_pdl,
                                      const OptionalTensor& v, const OptionalTensor& k_buffer,
                                      const OptionalTensor& v_buffer,
                                      const OptionalTensor& kv_cache_loc);

}  // namespace dsa::ops
