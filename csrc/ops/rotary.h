// Rotary embedding's op, and the call that upstream's ops share with it.
#pragma once

#include "ops/argument.h"

namespace dsa::ops {

// Each op passes some of these, under its own names.
struct RotaryCall {
  Argument positions = {};
  Argument cache = {};
  Argument query = {};
  Argument key = {};
  Argument query_out = {};  // Both absent for a rotation in place.
  Argument key_out = {};
  Argument value = {};  // The four of the fused store come together or not at all.
  Argument k_buffer = {};
  Argument v_buffer = {};
  Argument slots = {};
  int64_t head_size = 0;
  bool is_neox = false;
};

void rotate(const RotaryCall& call);
// For the ops whose query is [tokens, heads, head_size], and which so need no head size.
void rotate_by_query_heads(RotaryCall call);

void apply_rope_inplace(const Tensor& q, const Tensor& k, const Tensor& cos_sin_cache,
                        const Tensor& positions, bool is_neox, int64_t rope_dim,
                        const OptionalTensor& value, const OptionalTensor& k_buffer,
                        const OptionalTensor& v_buffer, const OptionalTensor& cache_loc);

}  // namespace dsa::ops
