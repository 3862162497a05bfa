// Top-k's op, and the call that upstream's ops share with it.
#pragma once

#include "ops/context.h"

namespace dsa::ops {

// Each op passes some of these, under its own names.
struct TopkCall {
  Argument scores = {};
  Argument lengths = {};
  Argument starts = {};
  Argument out = {};  // Without it, the call is only checked.
  Argument out_positions = {};
  Argument out_values = {};
  Argument offsets = {};
  Argument table = {};
  Argument table_rows = {};
  Argument cu_seqlens_q = {};
  int64_t page_size = 1;
  bool sort_output = false;
  IndexForms index_forms = IndexForms::kDenseInt32;
  Faults faults = Faults::kReported;
};

void select_top(const TopkCall& call);

// For an op whose winners go to `out`. Returns k.
int32_t require_k_columns(const Argument& out);

void topk(const Tensor& scores, const OptionalTensor& out, const OptionalTensor& lengths,
          const OptionalTensor& starts, const OptionalTensor& offsets,
          const OptionalTensor& page_table, int64_t page_size, const OptionalTensor& table_rows,
          const OptionalTensor& out_positions, const OptionalTensor& out_values,
          const OptionalTensor& cu_seqlens_q, bool defers_faults, bool before_conversion);

}  // namespace dsa::ops
