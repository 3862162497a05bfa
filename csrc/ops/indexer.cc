#include "ops/indexer.h"

#include <algorithm>

#include "kernels/indexer/indexer.h"
#include "ops/caches.h"
#include "ops/overlap.h"
#include "ops/topk.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::indexer;

constexpr int kHeadCounts[] = {8, 16, 32, 64};

struct IndexerCall {
  Argument q, weights, cache, table, lengths, cu_seqlens_q, offsets, out, out_positions;
  IndexForms index_forms;

  IndexerCall(const Tensor& q, const Tensor& weights, const Tensor& cache, const Tensor& page_table,
              const Tensor& lengths, const OptionalTensor& cu_seqlens_q, const OptionalTensor& out,
              bool before_conversion)
      : q("q", q),
        weights("weights", weights),
        cache("cache", cache),
        table("page_table", page_table),
        lengths("lengths", lengths),
        cu_seqlens_q("cu_seqlens_q", cu_seqlens_q),
        out("out", out, Access::kWrite),
        index_forms(ops::index_forms(before_conversion, out)) {}
};

const int32_t* index_vector(const Argument& vector, int64_t size, const char* meaning,
                            const IndexerCall& call) {
  if (!vector) return nullptr;
  vector.require_device_of(call.q);
  vector.require_shape({size}, meaning);
  vector.require_indices(call.index_forms);
  return vector.data<int32_t>();
}

void read_queries(const Argument& q, const Argument& weights, Inputs& inputs) {
  inputs.is_fnuz = q.is_fnuz();
  const auto has_heads = [&](int heads) { return q.size(1) == heads; };
  if (q.dim() != 3 || std::ranges::none_of(kHeadCounts, has_heads) || q.size(2) != kHeadSize) {
    refuse("q must have shape [rows, 8, 16, 32 or 64, ", kHeadSize, "], but has ", q.shape());
  }
  if (q.size(0) > kMaxRows) {
    refuse("q must have at most ", kMaxRows, " rows, but has shape ", q.shape());
  }
  inputs.rows = static_cast<int32_t>(q.size(0));
  inputs.heads = static_cast<int32_t>(q.size(1));
  weights.require_device_of(q);
  weights.require_shape({inputs.rows, inputs.heads}, "q's rows and heads");
  weights.require_dtype(ScalarType::Float);
}

void read_table(const IndexerCall& call, Inputs& inputs) {
  const Argument& table = call.table;
  table.require_device_of(call.q);
  table.require_dimensions(2);
  const int most_columns = ::dsa::topk::kMaxWidth / inputs.layout.keys();
  if (table.size(0) > kMaxRequests || table.size(1) > most_columns) {
    refuse("page_table must have at most ", kMaxRequests, " rows and ", most_columns,
           " columns, but has shape ", table.shape());
  }
  table.require_indices(call.index_forms);
  inputs.table = table.data<int32_t>();
  inputs.table_stride = table.stride(0);
  inputs.requests = static_cast<int32_t>(table.size(0));
  inputs.table_pages = static_cast<int32_t>(table.size(1));
  inputs.cu_seqlens_q =
      index_vector(call.cu_seqlens_q, inputs.requests + 1, "one more than page_table's rows", call);
  if (!call.cu_seqlens_q && inputs.requests < inputs.rows) {
    refuse("page_table must have a row for each of the ", inputs.rows,
           " rows of q when cu_seqlens_q is None, but has shape ", table.shape());
  }
}

Inputs read_inputs(const IndexerCall& call, bool tiled) {
  Inputs inputs;
  read_queries(call.q, call.weights, inputs);
  call.cache.require_device_of(call.q);
  const auto [pages, layout] = read_indexer_cache(call.cache, tiled);
  inputs.cache = {pages.first, pages.stride, pages.count};
  inputs.layout = layout;
  read_table(call, inputs);
  inputs.lengths = index_vector(call.lengths, inputs.rows, "q's rows", call);
  return inputs;
}

void require_not_negative(const char* name, int64_t count) {
  if (count < 0) refuse(name, " must be at least 0, but is ", count);
}

void read_forced_tokens(int64_t sink_tokens, int64_t local_tokens, int32_t k, Inputs& inputs) {
  require_not_negative("sink_tokens", sink_tokens);
  require_not_negative("local_tokens", local_tokens);
  if (sink_tokens > k - local_tokens) {
    refuse("sink_tokens and local_tokens must together be at most k = ", k, ", but are ",
           sink_tokens, " and ", local_tokens);
  }
  inputs.sink_tokens = static_cast<int32_t>(sink_tokens);
  inputs.local_tokens = static_cast<int32_t>(local_tokens);
}

template <class Element>
::dsa::topk::Output<Element> output(const Argument& out, const Argument& q, ScalarType type,
                                    int64_t columns, const char* meaning) {
  if (!out) return {};
  out.require_device_of(q);
  out.require_shape({q.size(0), columns}, meaning);
  out.require_dtype(type);
  out.require_dense_rows_apart();
  return {out.data<Element>(), out.stride(0)};
}

void run(const IndexerCall& call, Params& params) {
  require_apart(call.q, call.weights, call.cache, call.table, call.lengths, call.cu_seqlens_q,
                call.offsets, call.out, call.out_positions);
  if (!call.out) params.inputs.rows = 0;
  on_device_of(call.q, [&](auto& device) {
    if (params.inputs.rows == 0) return device.run(params);  // It may still refuse the device.
    const Dense q(call.q, kAlignment), weights(call.weights, kAlignment);
    params.inputs.q = q.data<uint8_t>();
    params.inputs.weights = weights.data<float>();
    device.run(params);
  });
}

}  // namespace

void indexer_scores(const Tensor& q, const Tensor& weights, const Tensor& cache,
                    const Tensor& page_table, const Tensor& lengths,
                    const OptionalTensor& cu_seqlens_q, const OptionalTensor& out, bool pads,
                    bool tiled, bool before_conversion) {
  const IndexerCall call(q, weights, cache, page_table, lengths, cu_seqlens_q, out,
                         before_conversion);
  Params params;
  params.inputs = read_inputs(call, tiled);
  params.pads_scores = pads;
  params.scores = output<float>(call.out, call.q, ScalarType::Float, params.inputs.width(),
                                "q's rows, and a page's keys for each column of page_table");
  run(call, params);
}

void indexer_topk(const Tensor& q, const Tensor& weights, const Tensor& cache,
                  const Tensor& page_table, const Tensor& lengths,
                  const OptionalTensor& cu_seqlens_q, const OptionalTensor& offsets, bool slots,
                  int64_t sink_tokens, int64_t local_tokens, const OptionalTensor& out,
                  std::optional<int64_t> scratch_bytes, bool tiled,
                  const OptionalTensor& out_positions, bool before_conversion) {
  IndexerCall call(q, weights, cache, page_table, lengths, cu_seqlens_q, out, before_conversion);
  call.offsets = {"offsets", offsets};
  call.out_positions = {"out_positions", out_positions, Access::kWrite};
  Params params;
  params.inputs = read_inputs(call, tiled);
  params.scratch_bytes = scratch_bytes.value_or(INT64_MAX);
  require_not_negative("scratch_bytes", params.scratch_bytes);
  if (slots && offsets) refuse("offsets must be None when slots is True");
  params.offsets = index_vector(call.offsets, params.inputs.rows, "q's rows", call);
  params.writes_slots = slots;
  if (call.out) {
    call.out.require_dimensions(2);
    params.k = require_k_columns(call.out);
    params.winners =
        output<int32_t>(call.out, call.q, ScalarType::Int, params.k, "q's rows, and k");
    params.positions =
        output<int32_t>(call.out_positions, call.q, ScalarType::Int, params.k, "q's rows, and k");
  }
  read_forced_tokens(sink_tokens, local_tokens, call.out ? params.k : ::dsa::topk::kMaxK,
                     params.inputs);
  run(call, params);
}

}  // namespace dsa::ops
