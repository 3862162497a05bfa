#include "ops/indexer.h"

#include "kernels/indexer/indexer.h"
#include "ops/context.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::indexer;

void require_dtype(const Argument& argument, ScalarType type) {
  if (argument->scalar_type() == type) return;
  refuse(argument.name(), " must have dtype ", dtype_name(type), ", but has ", argument.dtype());
}

// `meaning` says where the sizes come from. The shape is checked before the dtype, because Python
// leaves an int64 tensor of the wrong shape unconverted.
void require_form(const Argument& argument, const Argument& q, ScalarType type,
                  const std::initializer_list<int64_t>& shape, const char* meaning) {
  argument.require_device_of(q);
  if (!argument->sizes().equals(shape)) {
    refuse(argument.name(), " must have shape ", listed(shape), " (", meaning, "), but has ",
           argument.shape());
  }
  require_dtype(argument, type);
}

template <class Element>
const Element* aligned_data(const Argument& argument) {
  const void* data = argument->const_data_ptr();
  if (const auto excess = reinterpret_cast<uintptr_t>(data) % kAlignment) {
    refuse(argument.name(), " must start at a multiple of ", kAlignment, " bytes, but starts ",
           excess, " past one");
  }
  return static_cast<const Element*>(data);
}

const int32_t* int32_vector(const Argument& vector, const Argument& q, int64_t size,
                            const char* meaning) {
  if (!vector) return nullptr;
  require_form(vector, q, ScalarType::Int, {size}, meaning);
  vector.require_contiguous();
  return static_cast<const int32_t*>(vector->const_data_ptr());
}

void read_queries(const Argument& q, const Argument& weights, Inputs& inputs) {
  require_dtype(q, ScalarType::Float8_e4m3fn);
  if (q->dim() != 3 || (q->size(1) != 32 && q->size(1) != 64) || q->size(2) != kHeadSize) {
    refuse("q must have shape [rows, 32 or 64, ", kHeadSize, "], but has ", q.shape());
  }
  if (q->size(0) > kMaxRows) {
    refuse("q must have at most ", kMaxRows, " rows, but has shape ", q.shape());
  }
  inputs.rows = static_cast<int32_t>(q->size(0));
  inputs.heads = static_cast<int32_t>(q->size(1));
  require_form(weights, q, ScalarType::Float, {inputs.rows, inputs.heads}, "q's rows and heads");
  q.require_contiguous();
  weights.require_contiguous();
  inputs.q = aligned_data<uint8_t>(q);
  inputs.weights = aligned_data<float>(weights);
}

void read_cache(const Argument& cache, const Argument& q, Inputs& inputs) {
  constexpr int kKeyBytes = kPageBytes / kPageKeys;
  cache.require_device_of(q);
  require_dtype(cache, ScalarType::Byte);
  const int64_t pages = cache->dim() > 0 ? cache->size(0) : 0;
  const bool is_flat = cache->sizes().equals({pages, kPageBytes});
  if (!is_flat && !cache->sizes().equals({pages, kPageKeys, 1, kKeyBytes})) {
    refuse("cache must have shape [pages, ", kPageBytes, "] or [pages, ", kPageKeys, ", 1, ",
           kKeyBytes, "], but has ", cache.shape());
  }
  if (pages < 1 || pages > INT32_MAX) {
    refuse("cache must have from 1 to ", INT32_MAX, " pages, but has shape ", cache.shape());
  }
  const int64_t stride = pages > 1 ? cache->stride(0) : kPageBytes;
  const bool pages_are_dense = cache->stride(-1) == 1 && (is_flat || cache->stride(1) == kKeyBytes);
  if (!pages_are_dense || stride < kPageBytes || stride % kAlignment != 0) {
    refuse("cache must have contiguous pages that do not overlap, a multiple of ", kAlignment,
           " bytes apart, but has strides ", cache.strides());
  }
  inputs.cache = {aligned_data<Page>(cache), stride, static_cast<int32_t>(pages)};
}

void read_table(const Argument& table, const Argument& bounds, const Argument& q, Inputs& inputs) {
  table.require_device_of(q);
  table.require_dimensions(2);
  if (table->size(0) > kMaxRequests || table->size(1) > kMaxTablePages) {
    refuse("page_table must have at most ", kMaxRequests, " rows and ", kMaxTablePages,
           " columns, but has shape ", table.shape());
  }
  table.require_int32();
  table.require_unit_inner_stride();
  inputs.table = static_cast<const int32_t*>(table->const_data_ptr());
  inputs.table_stride = table->stride(0);
  inputs.requests = static_cast<int32_t>(table->size(0));
  inputs.table_pages = static_cast<int32_t>(table->size(1));
  inputs.cu_seqlens_q =
      int32_vector(bounds, q, inputs.requests + 1, "one more than page_table's rows");
  if (!bounds && inputs.requests < inputs.rows) {
    refuse("page_table must have a row for each of the ", inputs.rows,
           " rows of q when cu_seqlens_q is None, but has shape ", table.shape());
  }
}

Inputs read_inputs(const Argument& q, const Tensor& weights, const Tensor& cache,
                   const Tensor& page_table, const Tensor& lengths,
                   const OptionalTensor& cu_seqlens_q) {
  Inputs inputs;
  read_queries(q, {"weights", weights}, inputs);
  read_cache({"cache", cache}, q, inputs);
  read_table({"page_table", page_table}, {"cu_seqlens_q", cu_seqlens_q}, q, inputs);
  inputs.lengths = int32_vector({"lengths", lengths}, q, inputs.rows, "q's rows");
  return inputs;
}

int32_t token_count(const char* name, int64_t count) {
  if (count < 0) refuse(name, " must be at least 0, but is ", count);
  return static_cast<int32_t>(min<int64_t>(count, ::dsa::topk::kMaxWidth));
}

template <class Element>
::dsa::topk::Output<Element> output(const Argument& out) {
  out.require_unit_inner_stride();
  if (out->size(0) > 1 && out->stride(0) < out->size(1)) {
    refuse("out must not repeat elements, as it is written, but has shape ", out.shape(),
           " and strides ", out.strides());
  }
  return {static_cast<Element*>(out->mutable_data_ptr()), out->stride(0)};
}

}  // namespace

void indexer_scores(const Tensor& q, const Tensor& weights, const Tensor& cache,
                    const Tensor& page_table, const Tensor& lengths,
                    const OptionalTensor& cu_seqlens_q, const OptionalTensor& out) {
  const Argument queries("q", q), scores("out", out);
  Params params;
  params.inputs = read_inputs(queries, weights, cache, page_table, lengths, cu_seqlens_q);
  if (scores) {
    require_form(scores, queries, ScalarType::Float, {params.inputs.rows, params.inputs.width()},
                 "q's rows, and 64 for each column of page_table");
    params.scores = output<float>(scores);
  } else {
    params.inputs.rows = 0;
  }
  run_on_device_of(q, params);
}

void indexer_topk(const Tensor& q, const Tensor& weights, const Tensor& cache,
                  const Tensor& page_table, const Tensor& lengths,
                  const OptionalTensor& cu_seqlens_q, const OptionalTensor& offsets, bool slots,
                  int64_t sink_tokens, int64_t local_tokens, const OptionalTensor& out) {
  const Argument queries("q", q), winners("out", out);
  Params params;
  params.inputs = read_inputs(queries, weights, cache, page_table, lengths, cu_seqlens_q);
  params.inputs.sink_tokens = token_count("sink_tokens", sink_tokens);
  params.inputs.local_tokens = token_count("local_tokens", local_tokens);
  if (slots && offsets) refuse("offsets must be None when slots is True");
  params.offsets = int32_vector({"offsets", offsets}, queries, params.inputs.rows, "q's rows");
  params.writes_slots = slots;
  if (winners) {
    winners.require_dimensions(2);
    const int64_t k = winners->size(1);
    if (k < 1 || k > ::dsa::topk::kMaxK) {
      refuse("out must have from 1 to ", ::dsa::topk::kMaxK, " columns (k), but has shape ",
             winners.shape());
    }
    require_form(winners, queries, ScalarType::Int, {params.inputs.rows, k}, "q's rows, and k");
    params.k = static_cast<int32_t>(k);
    params.winners = output<int32_t>(winners);
  } else {
    params.inputs.rows = 0;
  }
  run_on_device_of(q, params);
}

}  // namespace dsa::ops
