#include "ops/quantize.h"

#include "kernels/quantize/quantize.h"
#include "ops/caches.h"
#include "ops/context.h"
#include "ops/overlap.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::quantize;

void count_groups(const Argument& input, int64_t groups, Params& params) {
  if (groups > kMaxGroups || input.size(0) > kMaxGroups / max<int64_t>(groups, 1)) {
    refuse(input.name(), " must have at most ", kMaxGroups, " groups of ", kGroupSize,
           " elements, but has shape ", input.shape());
  }
  params.rows = static_cast<uint32_t>(input.size(0));
  params.groups = static_cast<uint32_t>(groups);
}

void read_queries(const Argument& q, const Argument& weights, Params& params) {
  const FloatType type = q.float_type();
  if (q.dim() != 3 || q.size(2) != kGroupSize) {
    refuse("q must have shape [rows, heads, ", kGroupSize, "], but has ", q.shape());
  }
  count_groups(q, q.size(1), params);
  params.in = {q.data(), q.stride_bytes(0), q.stride_bytes(1), q.stride_bytes(2), type};
  weights.require_device_of(q);
  weights.require_shape({q.size(0), q.size(1)}, "q's rows and heads");
  params.weights = {weights.data(), weights.stride_bytes(0), weights.stride_bytes(1), 0,
                    weights.float_type()};
}

void require_contiguous_output(const Argument& output, const Argument& q) {
  output.require_device_of(q);
  if (output.is_contiguous() && reinterpret_cast<uintptr_t>(output.data()) % 16 == 0) return;
  refuse(output.name(), " must be contiguous and start at a multiple of 16 bytes, but has strides ",
         output.steps());
}

void read_query_outputs(const Argument& out, const Argument& out_weights, const Argument& q,
                        Params& params) {
  out.require_shape({q.size(0), q.size(1), kGroupSize}, "q's");
  params.is_fnuz = out.is_fnuz();
  out_weights.require_shape({q.size(0), q.size(1)}, "q's rows and heads");
  out_weights.require_dtype(ScalarType::Float);
  require_contiguous_output(out, q);
  require_contiguous_output(out_weights, q);
  params.out = out.data<uint8_t>();
  params.out_weights = out_weights.data<float>();
}

// Servers keep a dimension for their one head of keys.
void store(const Argument& keys, int64_t size, const Argument& cache, const Argument& slots,
           Params& params) {
  const FloatType type = keys.float_type();
  const int64_t tokens = keys.dim() > 0 ? keys.size(0) : 0;
  if (!keys.sizes().equals({tokens, size}) && !keys.sizes().equals({tokens, 1, size})) {
    refuse("keys must have shape [tokens, ", size, "] or [tokens, 1, ", size, "], but has ",
           keys.shape());
  }
  count_groups(keys, size / kGroupSize, params);
  const int64_t element_bytes = keys.stride_bytes(-1);
  params.in = {keys.data(), keys.stride_bytes(0), kGroupSize * element_bytes, element_bytes, type};
  cache.require_device_of(keys);
  slots.require_device_of(keys);
  slots.require_shape({tokens}, "one for each key");
  params.slots = slots.indices();
  require_apart(keys, cache, slots);
  on_device_of(keys, [&](auto& device) {
    if (tokens > 0) device.run(params);
  });
}

}  // namespace

void quantize_indexer_queries(const Tensor& q, const Tensor& weights, bool hadamard,
                              bool power_of_two, const OptionalTensor& out,
                              const OptionalTensor& out_weights) {
  const Argument queries("q", q), factors("weights", weights);
  const Argument bytes("out", out, Access::kWrite),
      products("out_weights", out_weights, Access::kWrite);
  Params params{
      .job = Job::kQueries, .has_hadamard = hadamard, .has_power_of_two_scales = power_of_two};
  read_queries(queries, factors, params);
  if (out.has_value() != out_weights.has_value())
    refuse("out and out_weights must be given together");
  if (out) read_query_outputs(bytes, products, queries, params);
  require_apart(queries, factors, bytes, products);
  on_device_of(queries, [&](auto& device) {
    if (out && queries.numel() > 0) device.run(params);
  });
}

void store_indexer_keys(const Tensor& keys, const Tensor& cache, const Tensor& slots, bool hadamard,
                        bool power_of_two, bool fnuz, bool tiled) {
  const Argument written("cache", cache, Access::kWrite);
  const auto [pages, layout] = read_indexer_cache(written, tiled);
  Params params{.job = Job::kIndexerKeys,
                .has_hadamard = hadamard,
                .has_power_of_two_scales = power_of_two,
                .is_fnuz = fnuz,
                .slot_count = int64_t{pages.count} * layout.keys(),
                .indexer_cache = pages,
                .layout = layout};
  store({"keys", keys}, layout.kHeadSize, written, {"slots", slots}, params);
}

void store_attention_keys(const Tensor& keys, const Tensor& cache, const Tensor& slots,
                          bool power_of_two) {
  const Argument written("cache", cache, Access::kWrite);
  const auto pages = read_attention_cache(written);
  Params params{.job = Job::kAttentionKeys,
                .has_power_of_two_scales = power_of_two,
                .slot_count = pages.count,
                .attention_cache = pages};
  store({"keys", keys}, cache::AttentionKey::kSize, written, {"slots", slots}, params);
}

}  // namespace dsa::ops
