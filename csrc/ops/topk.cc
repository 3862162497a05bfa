#include "ops/topk.h"

#include <bit>

#include "kernels/topk/topk.h"
#include "ops/overlap.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::topk;

void require_an_entry_for_each_row(const Argument& argument, int64_t dimensions,
                                   const Argument& scores) {
  argument.require_device_of(scores);
  argument.require_dimensions(dimensions);
  if (argument.size(0) == scores.size(0)) return;
  refuse(argument.name(), " must have size ", scores.size(0), " in dimension 0, like ",
         scores.name(), ", but has shape ", argument.shape());
}

const int32_t* row_vector(const Argument& vector, const TopkCall& call) {
  if (!vector) return nullptr;
  require_an_entry_for_each_row(vector, 1, call.scores);
  vector.require_indices(call.index_forms);
  return vector.data<int32_t>();
}

void read_scores(const Argument& scores, Params& params) {
  params.score_type = scores.float_type();
  scores.require_dimensions(2);
  scores.require_unit_inner_stride();
  if (scores.size(0) > kMaxRows || scores.size(1) > kMaxWidth) {
    refuse(scores.name(), " must have at most ", kMaxRows, " rows and ", kMaxWidth,
           " columns, but has shape ", scores.shape());
  }
  params.scores = scores.data();
  params.score_stride = scores.stride(0);
  params.rows = static_cast<int32_t>(scores.size(0));
  params.width = static_cast<int32_t>(scores.size(1));
}

void require_output(const Argument& output, const TopkCall& call) {
  require_an_entry_for_each_row(output, 2, call.scores);
  require_k_columns(output);
  if (call.out && output.size(1) != call.out.size(1)) {
    refuse(output.name(), " must have the shape of ", call.out.name(), ", ", call.out.shape(),
           ", but has ", output.shape());
  }
  output.require_dense_rows_apart();
}

Output<int32_t> index_output(const Argument& output, const TopkCall& call) {
  if (!output) return {};
  require_output(output, call);
  output.require_dtype(ScalarType::Int);
  return {output.data<int32_t>(), output.stride(0)};
}

void read_outputs(const TopkCall& call, Params& params) {
  params.out = index_output(call.out, call);
  params.out_positions = index_output(call.out_positions, call);
  if (const Argument& values = call.out_values) {
    require_output(values, call);
    values.require_dtype_of(call.scores);
    params.out_values = {values.data(), values.stride(0) * size_of(params.score_type)};
  }
  params.k = call.out ? static_cast<int32_t>(call.out.size(1)) : 0;
  params.allows_dummy_scores = call.lengths && !call.out_values;
  // With positions beside them, slots are sorted by position, which is the usual order.
  params.sort_by_value = call.sort_output && !call.out_positions;
}

// Which table row serves a score row.
void read_table_rows(const TopkCall& call, Params& params) {
  const Argument& bounds = call.cu_seqlens_q;
  if (call.table_rows && bounds) {
    refuse(bounds.name(), " must be None when ", call.table_rows.name(), " is given");
  }
  params.row_to_batch = row_vector(call.table_rows, call);
  if (!bounds) {
    if (call.table_rows || params.table_rows >= params.rows) return;
    refuse(call.table.name(), " must have a row for each of the ", params.rows, " rows of ",
           call.scores.name(), ", but has shape ", call.table.shape());
  }
  bounds.require_device_of(call.scores);
  bounds.require_dimensions(1);
  bounds.require_indices(call.index_forms);
  if (bounds.size(0) != call.table.size(0) + 1) {
    refuse(bounds.name(), " must have one entry more than the ", call.table.size(0), " rows of ",
           call.table.name(), ", but has shape ", bounds.shape());
  }
  const bool is_decode = !call.starts && params.table_rows == params.rows;
  if (!is_decode) params.cu_seqlens_q = bounds.data<int32_t>();
}

void read_table(const TopkCall& call, Params& params) {
  const Argument& table = call.table;
  const int64_t page_size = call.page_size;
  if (call.offsets) refuse(call.offsets.name(), " must be None when ", table.name(), " is given");
  if (page_size < 1 || page_size > kMaxWidth || (page_size & (page_size - 1)) != 0) {
    refuse("page_size must be a power of two from 1 to ", kMaxWidth, ", but is ", page_size);
  }
  table.require_device_of(call.scores);
  table.require_dimensions(2);
  table.require_indices(call.index_forms);
  params.is_paged = true;
  params.table = table.data<int32_t>();
  params.table_stride = table.stride(0);
  params.table_rows = static_cast<int32_t>(min<int64_t>(table.size(0), INT32_MAX));
  params.table_covers = static_cast<int32_t>(
      min<int64_t>(min<int64_t>(table.size(1), INT32_MAX) * page_size, INT32_MAX));
  params.page_bits = std::countr_zero(static_cast<uint64_t>(page_size));
  read_table_rows(call, params);
}

void require_nothing_of_a_table(const TopkCall& call) {
  for (const Argument* rows : {&call.table_rows, &call.cu_seqlens_q}) {
    if (*rows) refuse(rows->name(), " must be None when ", call.table.name(), " is None");
  }
  if (call.page_size != 1) {
    refuse("page_size must be 1 when ", call.table.name(), " is None, but is ", call.page_size);
  }
}

}  // namespace

int32_t require_k_columns(const Argument& out) {
  if (out.size(1) >= 1 && out.size(1) <= kMaxK) return static_cast<int32_t>(out.size(1));
  refuse(out.name(), " must have from 1 to ", kMaxK, " columns (k), but has shape ", out.shape());
}

void select_top(const TopkCall& call) {
  Params params;
  read_scores(call.scores, params);
  params.lengths = row_vector(call.lengths, call);
  params.starts = row_vector(call.starts, call);
  params.offsets = row_vector(call.offsets, call);
  call.table ? read_table(call, params) : require_nothing_of_a_table(call);
  read_outputs(call, params);
  require_apart(call.scores, call.lengths, call.starts, call.offsets, call.table, call.table_rows,
                call.cu_seqlens_q, call.out, call.out_positions, call.out_values);
  on_device_of(call.scores, call.faults, [&](auto& device) {
    if (call.out && params.rows > 0) device.run(params);
  });
}

void topk(const Tensor& scores, const OptionalTensor& out, const OptionalTensor& lengths,
          const OptionalTensor& starts, const OptionalTensor& offsets,
          const OptionalTensor& page_table, int64_t page_size, const OptionalTensor& table_rows,
          const OptionalTensor& out_positions, const OptionalTensor& out_values,
          const OptionalTensor& cu_seqlens_q, bool defers_faults, bool before_conversion) {
  select_top({.scores = {"scores", scores},
              .lengths = {"lengths", lengths},
              .starts = {"starts", starts},
              .out = {"out", out, Access::kWrite},
              .out_positions = {"out_positions", out_positions, Access::kWrite},
              .out_values = {"out_values", out_values, Access::kWrite},
              .offsets = {"offsets", offsets},
              .table = {"page_table", page_table},
              .table_rows = {"table_rows", table_rows},
              .cu_seqlens_q = {"cu_seqlens_q", cu_seqlens_q},
              .page_size = page_size,
              .index_forms = index_forms(before_conversion, out),
              .faults = defers_faults ? Faults::kLeftToNextCall : Faults::kReported});
}

}  // namespace dsa::ops
