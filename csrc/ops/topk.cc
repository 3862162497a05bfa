#include "ops/topk.h"

#include <bit>

#include "kernels/topk/topk.h"
#include "ops/context.h"

namespace dsa::ops {
namespace {

// The one internal call. Every op is an adapter that passes some of it, under the op's own names.
struct TopkCall {
  Argument scores = {};
  Argument lengths = {};
  Argument starts = {};
  Argument out = {};
  Argument out_positions = {};
  Argument out_values = {};
  Argument offsets = {};
  Argument table = {};
  Argument row_to_batch = {};
  Argument cu_seqlens_q = {};
  int64_t page_size = 1;
  bool sort_output = false;
};

void require_int32_like(const Argument& argument, int64_t dimensions, const Argument& scores) {
  argument.require_device_of(scores);
  argument.require_dimensions(dimensions);
  argument.require_int32();
}

// Python's `topk` takes int64 vectors, but leaves one of the wrong shape unconverted. The shape is
// checked before the dtype, so that the error then names the real fault.
void require_int32_for_each_row(const Argument& argument, int64_t dimensions,
                                const Argument& scores) {
  if (argument->dim() == dimensions && argument->size(0) != scores->size(0)) {
    refuse(argument.name(), " must have size ", scores->size(0), " in dimension 0, like ",
           scores.name(), ", but has shape ", argument.shape());
  }
  require_int32_like(argument, dimensions, scores);
}

const int32_t* row_vector(const Argument& vector, const Argument& scores) {
  if (!vector) return nullptr;
  require_int32_for_each_row(vector, 1, scores);
  vector.require_contiguous();
  return static_cast<const int32_t*>(vector->const_data_ptr());
}

void require_rows_apart(const Argument& out) {
  out.require_unit_inner_stride();
  if (out->size(0) <= 1 || out->stride(0) >= out->size(1)) return;
  refuse(out.name(), " must not repeat elements, as it is written, but has shape ", out.shape(),
         " and strides ", out.strides());
}

void require_shape_of_out(const Argument& other, const TopkCall& call) {
  const int64_t shape[] = {call.scores->size(0), call.out->size(1)};
  if (other->sizes().equals(shape)) return;
  refuse(other.name(), " must have the shape of ", call.out.name(), ", ", listed(shape),
         ", but has ", other.shape());
}

void require_k_columns(const Argument& out) {
  if (out->size(1) >= 1 && out->size(1) <= ::dsa::topk::kMaxK) return;
  refuse(out.name(), " must have from 1 to ", ::dsa::topk::kMaxK, " columns (k), but has shape ",
         out.shape());
}

::dsa::topk::Output<int32_t> output(const Argument& out, const Argument& scores) {
  require_int32_for_each_row(out, 2, scores);
  require_k_columns(out);
  require_rows_apart(out);
  return {static_cast<int32_t*>(out->mutable_data_ptr()), out->stride(0)};
}

void read_scores(const Argument& scores, ::dsa::topk::Params& params) {
  params.score_type = scores.float_type();
  scores.require_dimensions(2);
  scores.require_unit_inner_stride();
  if (scores->size(0) > ::dsa::topk::kMaxRows || scores->size(1) > ::dsa::topk::kMaxWidth) {
    refuse(scores.name(), " must have at most ", ::dsa::topk::kMaxRows, " rows and ",
           ::dsa::topk::kMaxWidth, " columns, but has shape ", scores.shape());
  }
  params.scores = scores->const_data_ptr();
  params.score_stride = scores->stride(0);
  params.rows = static_cast<int32_t>(scores->size(0));
  params.width = static_cast<int32_t>(scores->size(1));
}

// A function that would allocate a large `out` gives it no rows if another argument is wrong. So
// `out` is checked last, and the error names that other argument.
void read_outputs(const TopkCall& call, ::dsa::topk::Params& params) {
  call.out.require_dimensions(2);
  require_k_columns(call.out);
  if (call.out_positions) {
    params.out_positions = output(call.out_positions, call.scores);
    require_shape_of_out(call.out_positions, call);
  }
  if (const Argument& values = call.out_values) {
    values.require_device_of(call.scores);
    values.require_dtype_of(call.scores);
    require_shape_of_out(values, call);
    require_rows_apart(values);
    params.out_values = {static_cast<char*>(values->mutable_data_ptr()),
                         values->stride(0) * size_of(params.score_type)};
  }
  params.out = output(call.out, call.scores);
  params.k = static_cast<int32_t>(call.out->size(1));
  params.longest_uncut = call.lengths && !call.out_values ? params.k : 0;
}

// Which table row serves a score row.
void read_table_rows(const TopkCall& call, ::dsa::topk::Params& params) {
  params.row_to_batch = row_vector(call.row_to_batch, call.scores);
  if (call.row_to_batch) return;
  if (!call.cu_seqlens_q) {
    if (params.table_rows >= params.rows) return;
    refuse(call.table.name(), " must have a row for each of the ", params.rows, " rows of ",
           call.scores.name(), ", but has shape ", call.table.shape());
  }
  const Argument& bounds = call.cu_seqlens_q;
  require_int32_like(bounds, 1, call.scores);
  bounds.require_contiguous();
  if (bounds->size(0) != call.table->size(0) + 1) {
    refuse(bounds.name(), " must have one entry more than the ", call.table->size(0), " rows of ",
           call.table.name(), ", but has shape ", bounds.shape());
  }
  const bool is_decode = !call.starts && params.table_rows == params.rows;
  if (!is_decode) params.cu_seqlens_q = static_cast<const int32_t*>(bounds->const_data_ptr());
}

void read_table(const TopkCall& call, ::dsa::topk::Params& params) {
  const int64_t page_size = call.page_size;
  if (page_size < 1 || page_size > ::dsa::topk::kMaxWidth || (page_size & (page_size - 1)) != 0) {
    refuse("page_size must be a power of two from 1 to ", ::dsa::topk::kMaxWidth, ", but is ",
           page_size);
  }
  const Argument& table = call.table;
  require_int32_like(table, 2, call.scores);
  table.require_unit_inner_stride();
  params.is_paged = true;
  params.table = static_cast<const int32_t*>(table->const_data_ptr());
  params.table_stride = table->stride(0);
  params.table_rows = static_cast<int32_t>(min<int64_t>(table->size(0), INT32_MAX));
  params.table_covers = static_cast<int32_t>(
      min<int64_t>(min<int64_t>(table->size(1), INT32_MAX) * page_size, INT32_MAX));
  params.page_bits = std::countr_zero(static_cast<uint64_t>(page_size));
  read_table_rows(call, params);
}

void run(const TopkCall& call) {
  ::dsa::topk::Params params;
  read_scores(call.scores, params);
  params.lengths = row_vector(call.lengths, call.scores);
  params.starts = row_vector(call.starts, call.scores);
  params.offsets = row_vector(call.offsets, call.scores);
  if (call.table) {
    read_table(call, params);
  } else if (call.row_to_batch) {
    refuse(call.row_to_batch.name(), " must be None when ", call.table.name(), " is None");
  }
  read_outputs(call, params);
  // With positions beside them, slots are sorted by position, which is the usual order.
  params.sort_by_value = call.sort_output && !call.out_positions;
  if (params.rows > 0) run_on_device_of(*call.scores, params);
}

}  // namespace

void topk(const Tensor& scores, const Tensor& out, const OptionalTensor& lengths,
          const OptionalTensor& starts) {
  run({.scores = {"scores", scores},
       .lengths = {"lengths", lengths},
       .starts = {"starts", starts},
       .out = {"out", out}});
}

void general_topk(const Tensor& scores, const Tensor& out, const OptionalTensor& lengths,
                  const OptionalTensor& starts, const OptionalTensor& offsets,
                  const OptionalTensor& page_table, int64_t page_size,
                  const OptionalTensor& table_rows, const OptionalTensor& out_positions,
                  const OptionalTensor& out_values) {
  if (page_table && offsets) refuse("offsets must be None when page_table is given");
  if (!page_table && page_size != 1) {
    refuse("page_size must be 1 when page_table is None, but is ", page_size);
  }
  run({.scores = {"scores", scores},
       .lengths = {"lengths", lengths},
       .starts = {"starts", starts},
       .out = {"out", out},
       .out_positions = {"out_positions", out_positions},
       .out_values = {"out_values", out_values},
       .offsets = {"offsets", offsets},
       .table = {"page_table", page_table},
       .row_to_batch = {"table_rows", table_rows},
       .page_size = page_size});
}

void fast_topk(const Tensor& score, const Tensor& indices, const Tensor& lengths,
               const OptionalTensor& row_starts) {
  run({.scores = {"score", score},
       .lengths = {"lengths", lengths},
       .starts = {"row_starts", row_starts},
       .out = {"indices", indices}});
}

void fast_topk_transform_fused(const Tensor& score, const Tensor& lengths,
                               const Tensor& dst_page_table, const Tensor& src_page_table,
                               const Tensor& cu_seqlens_q, const OptionalTensor& row_starts) {
  run({.scores = {"score", score},
       .lengths = {"lengths", lengths},
       .starts = {"row_starts", row_starts},
       .out = {"dst_page_table", dst_page_table},
       .table = {"src_page_table", src_page_table},
       .cu_seqlens_q = {"cu_seqlens_q", cu_seqlens_q}});
}

void fast_topk_transform_ragged_fused(const Tensor& score, const Tensor& lengths,
                                      const Tensor& topk_indices_ragged,
                                      const Tensor& topk_indices_offset,
                                      const OptionalTensor& row_starts) {
  run({.scores = {"score", score},
       .lengths = {"lengths", lengths},
       .starts = {"row_starts", row_starts},
       .out = {"topk_indices_ragged", topk_indices_ragged},
       .offsets = {"topk_indices_offset", topk_indices_offset}});
}

void deepseek_v4_topk_transform_512(const Tensor& scores, const Tensor& seq_lens,
                                    const Tensor& page_table, const Tensor& page_indices,
                                    int64_t page_size, const OptionalTensor& raw_indices,
                                    bool sort_output) {
  run({.scores = {"scores", scores},
       .lengths = {"seq_lens", seq_lens},
       .out = {"page_indices", page_indices},
       .out_positions = {"raw_indices", raw_indices},
       .table = {"page_table", page_table},
       .page_size = page_size,
       .sort_output = sort_output});
}

void paged_topk(const Tensor& scores, const Tensor& seq_lens, const OptionalTensor& page_tables,
                const Tensor& out_page_indices, int64_t page_size,
                const OptionalTensor& out_raw_indices, const OptionalTensor& row_starts,
                const OptionalTensor& row_to_batch) {
  run({.scores = {"scores", scores},
       .lengths = {"seq_lens", seq_lens},
       .starts = {"row_starts", row_starts},
       .out = {"out_page_indices", out_page_indices},
       .out_positions = {"out_raw_indices", out_raw_indices},
       .table = {"page_tables", page_tables},
       .row_to_batch = {"row_to_batch", row_to_batch},
       .page_size = page_size});
}

void ragged_topk(const Tensor& scores, const Tensor& seq_lens, const Tensor& out_offsets,
                 const Tensor& out_indices, const OptionalTensor& row_starts) {
  run({.scores = {"scores", scores},
       .lengths = {"seq_lens", seq_lens},
       .starts = {"row_starts", row_starts},
       .out = {"out_indices", out_indices},
       .offsets = {"out_offsets", out_offsets}});
}

}  // namespace dsa::ops
