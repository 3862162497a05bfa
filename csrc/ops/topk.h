// The top-k ops of ops/schemas.def: one selection with different output mappings.
#pragma once

#include "ops/tensor.h"

namespace dsa::ops {

void topk(const Tensor& scores, const Tensor& out, const OptionalTensor& lengths,
          const OptionalTensor& starts);
void general_topk(const Tensor& scores, const Tensor& out, const OptionalTensor& lengths,
                  const OptionalTensor& starts, const OptionalTensor& offsets,
                  const OptionalTensor& page_table, int64_t page_size,
                  const OptionalTensor& table_rows, const OptionalTensor& out_positions,
                  const OptionalTensor& out_values);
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
void paged_topk(const Tensor& scores, const Tensor& seq_lens, const OptionalTensor& page_tables,
                const Tensor& out_page_indices, int64_t page_size,
                const OptionalTensor& out_raw_indices, const OptionalTensor& row_starts,
                const OptionalTensor& row_to_batch);
void ragged_topk(const Tensor& scores, const Tensor& seq_lens, const Tensor& out_offsets,
                 const Tensor& out_indices, const OptionalTensor& row_starts);

}  // namespace dsa::ops
