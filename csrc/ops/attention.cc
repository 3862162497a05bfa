#include "ops/attention.h"

#include <cmath>

#include "kernels/attention/attention.h"
#include "ops/caches.h"
#include "ops/context.h"
#include "ops/overlap.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::attention;

// Kernels take it in fp32, times log2(e).
constexpr double kMaxScale = 1e38;

void read_queries(const Argument& q, const Argument& q_rope, Params& params) {
  q.require_dtype(ScalarType::BFloat16);
  const int size = q_rope ? Key::kLatentSize : Key::kSize;
  if (q.dim() != 3 || q.size(2) != size) {
    refuse("q must have shape [rows, heads, ", size, "] when q_rope is ", q_rope ? "given" : "None",
           ", but has ", q.shape());
  }
  if (q.size(0) > kMaxRows || q.size(1) < 1 || q.size(1) > kMaxHeads) {
    refuse("q must have at most ", kMaxRows, " rows, and from 1 to ", kMaxHeads,
           " heads, but has shape ", q.shape());
  }
  params.rows = static_cast<int32_t>(q.size(0));
  params.heads = static_cast<int32_t>(q.size(1));
  if (!q_rope) return;
  q_rope.require_device_of(q);
  q_rope.require_shape({params.rows, params.heads, Key::kRopeSize}, "q's rows and heads, and 64");
  q_rope.require_dtype(ScalarType::BFloat16);
}

void read_slots(const Argument& slots, const Argument& lengths, const Argument& q, IndexForms forms,
                Params& params) {
  slots.require_device_of(q);
  if (slots.dim() != 2 || slots.size(0) != params.rows || slots.size(1) > kMaxColumns) {
    refuse("slots must have shape [", params.rows, ", k] (q's rows), with k at most ", kMaxColumns,
           ", but has ", slots.shape());
  }
  slots.require_indices(forms);
  params.slots = slots.data<int32_t>();
  params.slots_stride = slots.stride(0);
  params.columns = static_cast<int32_t>(slots.size(1));
  if (!lengths) return;
  lengths.require_device_of(q);
  lengths.require_shape({params.rows}, "q's rows");
  lengths.require_indices(forms);
  params.lengths = lengths.data<int32_t>();
}

// Whole rows must follow one another, or else whole heads.
void require_heads_apart(const Argument& tensor, int64_t size) {
  const int inner = tensor.stride(1) <= tensor.stride(0);
  for (const int dimension : {inner, 1 - inner}) {
    if (tensor.size(dimension) <= 1) continue;
    if (tensor.stride(dimension) < size) {
      refuse(tensor.name(), " must not repeat elements, as it is written, but has shape ",
             tensor.shape(), " and strides ", tensor.steps());
    }
    size += (tensor.size(dimension) - 1) * tensor.stride(dimension);
  }
}

template <class Element>
Heads<Element> output(const Argument& tensor, ScalarType type, const Argument& q,
                      std::initializer_list<int64_t> shape, const char* meaning) {
  if (!tensor) return {};
  tensor.require_device_of(q);
  tensor.require_shape(shape, meaning);
  tensor.require_dtype(type);
  if (tensor.dim() == 3) tensor.require_unit_inner_stride();
  if (tensor.numel() > 0) require_heads_apart(tensor, tensor.dim() == 3 ? tensor.size(2) : 1);
  return {tensor.data<Element>(), tensor.stride(0), tensor.stride(1)};
}

// Kernels take queries of any alignment and any strides but the last.
class Queries {
 public:
  explicit Queries(const Argument& q) : heads_{q.data<BFloat16>(), q.stride(0), q.stride(1)} {
    if (q.stride(2) == 1) return;
    heads_ = {copy_.emplace(q, 1).data<BFloat16>(), q.size(1) * q.size(2), q.size(2)};
  }

  Heads<const BFloat16> from(int element) const {
    return {heads_.data + element, heads_.row_stride, heads_.head_stride};
  }

 private:
  std::optional<Dense> copy_;
  Heads<const BFloat16> heads_;
};

}  // namespace

void sparse_attention(const Tensor& q_tensor, const Tensor& cache_tensor,
                      const Tensor& slots_tensor, double scale, const OptionalTensor& q_rope_tensor,
                      const OptionalTensor& lengths_tensor, const OptionalTensor& sink_tensor,
                      const OptionalTensor& out_tensor, const OptionalTensor& lse_tensor,
                      bool before_conversion) {
  const Argument q("q", q_tensor), q_rope("q_rope", q_rope_tensor), cache("cache", cache_tensor);
  const Argument slots("slots", slots_tensor), lengths("lengths", lengths_tensor);
  const Argument sink("sink", sink_tensor);
  const Argument out("out", out_tensor, Access::kWrite), lse("lse", lse_tensor, Access::kWrite);

  Params params;
  read_queries(q, q_rope, params);
  cache.require_device_of(q);
  const auto [first, stride, count] = read_attention_cache(cache);
  params.cache = {first, stride, count};
  read_slots(slots, lengths, q, index_forms(before_conversion, out_tensor), params);
  if (!(std::abs(scale) <= kMaxScale)) {
    refuse("scale must be a number from ", -kMaxScale, " to ", kMaxScale, ", but is ", scale);
  }
  params.scale = static_cast<float>(scale);
  if (sink) {
    sink.require_device_of(q);
    sink.require_shape({params.heads}, "q's heads");
    sink.require_dtype(ScalarType::Float);
  }
  params.out =
      output<BFloat16>(out, ScalarType::BFloat16, q, {params.rows, params.heads, Key::kLatentSize},
                       "q's rows and heads, and 512");
  params.lse =
      output<float>(lse, ScalarType::Float, q, {params.rows, params.heads}, "q's rows and heads");
  require_apart(q, q_rope, cache, slots, lengths, sink, out, lse);

  if (!out) params.rows = 0;
  on_device_of(q, [&](auto& device) {
    if (params.rows == 0) return device.run(params);  // It may still refuse the device.
    const Queries latent(q), rope = q_rope ? Queries(q_rope) : latent;
    params.q_latent = latent.from(0);
    params.q_rope = rope.from(q_rope ? 0 : Key::kLatentSize);
    std::optional<Dense> dense_sink;
    if (sink) params.sink = dense_sink.emplace(sink, 1).data<float>();
    device.run(params);
  });
}

}  // namespace dsa::ops
