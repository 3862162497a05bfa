#include "ops/rotary.h"

#include "kernels/rotary/rotary.h"
#include "ops/context.h"
#include "ops/overlap.h"

namespace dsa::ops {
namespace {

using rotary::kKey;
using rotary::kQuery;
using rotary::kValue;

struct HeadLayout {
  rotary::Heads heads;
  int32_t count;
};

// After its `leading` dimensions, a tensor is [heads, head_size] or [heads * head_size].
HeadLayout read_heads(const Argument& tensor, int64_t leading, const RotaryCall& call) {
  tensor.require_device_of(call.query);
  const int64_t bytes = size_of(tensor.float_type());
  const int64_t size = call.head_size;
  const int64_t dimensions = tensor.dim();
  const bool is_flat = dimensions == leading + 1 && tensor.size(-1) % size == 0;
  if (!is_flat && !(dimensions == leading + 2 && tensor.size(-1) == size)) {
    const char* rows = leading == 2 ? "[batch, seq, " : "[rows, ";
    refuse(tensor.name(), " must be ", rows, "heads, ", size, "] or ", rows, "heads * ", size,
           "], but has shape ", tensor.shape());
  }
  tensor.require_unit_inner_stride();
  const int64_t count = is_flat ? tensor.size(-1) / size : tensor.size(-2);
  if (count > rotary::kMaxTokenElements / size) {
    refuse(tensor.name(), " must have at most ", rotary::kMaxTokenElements,
           " elements for each token, but has shape ", tensor.shape());
  }
  if (tensor.is_written()) tensor.require_distinct_elements();
  const int64_t head_bytes = is_flat ? size * bytes : tensor.stride(-2) * bytes;
  return {{.data = tensor.data(),
           .row_bytes = tensor.stride_bytes(leading - 1),
           .head_bytes = count > 1 ? head_bytes : 0},
          static_cast<int32_t>(count)};
}

HeadLayout read_tokens(const Argument& tensor, const RotaryCall& call) {
  const int64_t leading = call.positions.dim();
  const HeadLayout layout = read_heads(tensor, leading, call);
  for (int64_t dimension = 0; dimension < leading; ++dimension) {
    if (tensor.size(dimension) == call.positions.size(dimension)) continue;
    refuse(tensor.name(), " must begin with the shape of ", call.positions.name(), ", ",
           call.positions.shape(), ", but has shape ", tensor.shape());
  }
  return layout;
}

// Requires `tensor` to hold what `model` does for each token.
rotary::Heads like(const Argument& tensor, const HeadLayout& layout, const Argument& model,
                   const rotary::Operand& operand) {
  tensor.require_dtype_of(model);
  if (layout.count != operand.heads) {
    refuse(tensor.name(), " must have the ", operand.heads, " heads of ", model.name(),
           ", but has shape ", tensor.shape());
  }
  return layout.heads;
}

Indices read_indices(const Argument& indices, const RotaryCall& call) {
  indices.require_device_of(call.query);
  return indices.indices();
}

void read_cache(const RotaryCall& call, rotary::Params& params) {
  const Argument& cache = call.cache;
  cache.require_device_of(call.query);
  params.cache_type = cache.float_type();
  cache.require_dimensions(2);
  cache.require_unit_inner_stride();
  const int64_t width = cache.size(1);
  if (width < 2 || width % 2 != 0 || width > call.head_size) {
    refuse(cache.name(), " must have an even width from 2 to the head size, ", call.head_size,
           ", but has shape ", cache.shape());
  }
  params.width = static_cast<int32_t>(width);
  params.cache = cache.data();
  params.cache_rows = cache.size(0);
  params.cache_row_bytes = cache.stride_bytes(0);
}

rotary::Operand read_rotated(const Argument& in, const Argument& out, const RotaryCall& call) {
  const HeadLayout layout = read_tokens(in, call);
  rotary::Operand operand{layout.heads, layout.heads, {}, layout.count, in.float_type()};
  if (out) operand.out = like(out, read_tokens(out, call), in, operand);
  return operand;
}

void read_store(const RotaryCall& call, rotary::Params& params) {
  const Argument* parts[] = {&call.value, &call.k_buffer, &call.v_buffer, &call.slots};
  for (const Argument* absent : parts) {
    for (const Argument* given : parts) {
      if (!*absent && *given) refuse(absent->name(), " must be given with ", given->name());
    }
  }
  if (!call.value) return;
  rotary::Operand& key = params.operands[kKey];
  const auto buffer = [&](const Argument& tensor) {
    return like(tensor, read_heads(tensor, 1, call), call.key, key);
  };
  key.buffer = buffer(call.k_buffer);
  params.operands[kValue] = {.in = like(call.value, read_tokens(call.value, call), call.key, key),
                             .out = {},
                             .buffer = buffer(call.v_buffer),
                             .heads = key.heads,
                             .type = key.type};
  if (!call.slots.sizes().equals(call.positions.sizes())) {
    refuse(call.slots.name(), " must have the shape of ", call.positions.name(), ", ",
           call.positions.shape(), ", but has ", call.slots.shape());
  }
  params.slots = read_indices(call.slots, call);
  params.slot_count = min(call.k_buffer.size(0), call.v_buffer.size(0));
}

rotary::Params read_call(const RotaryCall& call) {
  if (call.head_size < 2 || call.head_size > rotary::kMaxTokenElements) {
    refuse("head_size must be from 2 to ", rotary::kMaxTokenElements, ", but is ", call.head_size);
  }
  rotary::Params params;
  params.head_size = static_cast<int32_t>(call.head_size);
  params.is_neox = call.is_neox;
  params.positions = read_indices(call.positions, call);
  params.tokens = call.positions.size(-1);
  read_cache(call, params);
  params.operands[kQuery] = read_rotated(call.query, call.query_out, call);
  if (call.key) {
    params.operands[kKey] = read_rotated(call.key, call.key_out, call);
    if (size_of(params.operands[kKey].type) != size_of(params.operands[kQuery].type)) {
      refuse(call.key.name(), " must have a dtype as wide as that of ", call.query.name(), ", ",
             dtype_name(call.query.dtype()), ", but has ", dtype_name(call.key.dtype()));
    }
  }
  read_store(call, params);
  for (const rotary::Operand& operand : params.operands) {
    params.is_in_place &= operand.in == operand.out;
  }
  if (!params.is_in_place && params.head_size % 2 != 0) {
    refuse(call.query.name(), " must have an even head size unless it is only rotated in place, ",
           "but has shape ", call.query.shape());
  }
  return params;
}

// Positions of [batch, seq] are one run of tokens if every tensor steps evenly through them.
// Otherwise each sequence is a run. Only rotary_embedding has this form, so it is in place.
void run_sequences(const RotaryCall& call, rotary::Params params, auto& device) {
  const int64_t batch = call.positions.size(0);
  const int64_t position_step = call.positions.stride_bytes(0);
  const int64_t steps[] = {call.query.stride_bytes(0), call.key ? call.key.stride_bytes(0) : 0};
  if (params.tokens == 1) {
    params.positions.stride_bytes = position_step;
    for (const int role : {kQuery, kKey}) params.operands[role].in.row_bytes = steps[role];
  }
  bool is_one_run = position_step == params.tokens * params.positions.stride_bytes;
  for (const int role : {kQuery, kKey}) {
    is_one_run &= steps[role] == params.tokens * params.operands[role].in.row_bytes;
  }
  if (is_one_run) params.tokens *= batch;

  for (int64_t sequence = 0; sequence < (is_one_run ? 1 : batch); ++sequence) {
    rotary::Params run = params;
    run.positions.data += sequence * position_step;
    for (const int role : {kQuery, kKey}) {
      rotary::Operand& operand = run.operands[role];
      if (operand.heads > 0) operand.in.data += sequence * steps[role];
      operand.out = operand.in;
    }
    device.run(run, /*first_row=*/sequence * params.tokens);
  }
}

// A query or key that is rotated into its own memory is written once, as the output.
void require_tensors_apart(const RotaryCall& call, const rotary::Params& params) {
  const auto unless_its_own_output = [&](const Argument& in, const Argument& out, int role) {
    return out && params.operands[role].in == params.operands[role].out ? Argument() : in;
  };
  require_apart(call.positions, call.cache,
                unless_its_own_output(call.query, call.query_out, kQuery),
                unless_its_own_output(call.key, call.key_out, kKey), call.query_out, call.key_out,
                call.value, call.k_buffer, call.v_buffer, call.slots);
}

}  // namespace

void rotate(const RotaryCall& call) {
  const rotary::Params params = read_call(call);
  require_tensors_apart(call, params);
  on_device_of(call.query, [&](auto& device) {
    const int32_t heads = params.operands[kQuery].heads + params.operands[kKey].heads;
    if (heads == 0 || call.positions.numel() == 0) return;
    call.positions.dim() == 2 ? run_sequences(call, params, device) : device.run(params);
  });
}

void rotate_by_query_heads(RotaryCall call) {
  call.query.require_dimensions(3);
  call.positions.require_dimensions(1);
  call.head_size = call.query.size(2);
  rotate(call);
}

void apply_rope_inplace(const Tensor& q, const Tensor& k, const Tensor& cos_sin_cache,
                        const Tensor& positions, bool is_neox, int64_t rope_dim,
                        const OptionalTensor& value, const OptionalTensor& k_buffer,
                        const OptionalTensor& v_buffer, const OptionalTensor& cache_loc) {
  const Argument cache("cos_sin_cache", cos_sin_cache);
  cache.require_dimensions(2);
  if (rope_dim != 0 && rope_dim != cache.size(1)) {
    refuse("rope_dim must be 0 or the width of cos_sin_cache, ", cache.size(1), ", but is ",
           rope_dim);
  }
  rotate_by_query_heads({.positions = {"positions", positions},
                         .cache = cache,
                         .query = {"q", q, Access::kWrite},
                         .key = {"k", k, Access::kWrite},
                         .value = {"value", value},
                         .k_buffer = {"k_buffer", k_buffer, Access::kWrite},
                         .v_buffer = {"v_buffer", v_buffer, Access::kWrite},
                         .slots = {"cache_loc", cache_loc},
                         .is_neox = is_neox});
}

}  // namespace dsa::ops
