// The metadata copy's op.
#pragma once

#include <vector>

#include "ops/argument.h"

namespace dsa::ops {

// A size that is absent is the source's own.
void copy_metadata(const Tensor& cache_seqlens, const Tensor& cu_seqlens_k,
                   const Tensor& page_table, const Tensor& dsa_cache_seqlens,
                   const Tensor& dsa_cu_seqlens_k, const OptionalTensor& seqlens_expanded,
                   const OptionalTensor& real_page_table, const OptionalTensor& flashmla_num_splits,
                   const OptionalTensor& flashmla_metadata, const std::vector<Tensor>& destinations,
                   const OptionalTensor& live_lengths, int64_t page_size,
                   std::optional<int64_t> requests, std::optional<int64_t> queries,
                   std::optional<int64_t> table_rows, std::optional<int64_t> table_columns);

}  // namespace dsa::ops
