// The arithmetic that joins partial results and finishes a head. Both launches use it, which is why
// a row's bits do not depend on which of them makes a join.
#pragma once

#include <cfloat>
#include <cmath>
#include <numbers>

#include "kernels/attention/portable/plan.h"
#include "platform/device.cuh"
#include "platform/divisor.h"

namespace dsa::attention::portable {

// What a joined sum keeps of itself, and takes of the next.
struct Join {
  float kept, taken;

  DSA_DEVICE float operator()(float sum, float next) const {
    return fused_multiply_add(sum, kept, next * taken);
  }
};

// Of one head, over some keys. Scores are in base 2, and a key weighs 2^(score - greatest).
// Joining with no keys changes nothing but the sign of a zero, which finish() drops.
struct alignas(8) Softmax {
  float greatest = -FLT_MAX;
  float total = 0;  // Of the weights.

  DSA_DEVICE Join join(const Softmax& next) {
    const float both = max_or_nan(greatest, next.greatest);
    const Join join{fast_exp2(greatest - both), fast_exp2(next.greatest - both)};
    *this = {both, join(total, next.total)};
    return join;
  }

  DSA_DEVICE float normaliser(const Params& call, int head) const {
    const float sink =
        call.sink ? fast_exp2(call.sink[head] * std::numbers::log2e_v<float> - greatest) : 0;
    return total == 0 ? 0 : 1 / (total + sink);
  }

  DSA_DEVICE float log_sum() const {
    return (greatest + log2f(total)) * std::numbers::ln2_v<float>;
  }
};

// Writes two adjacent elements of the output.
DSA_DEVICE void finish(BFloat16* out, float first, float second, float normaliser) {
  const uint32_t pair = round_two_to<BFloat16>(fused_multiply_add(first, normaliser, 0),
                                               fused_multiply_add(second, normaliser, 0));
  if (reinterpret_cast<uintptr_t>(out) % sizeof(pair) == 0) {
    *reinterpret_cast<uint32_t*>(out) = pair;
  } else {
    out[0] = {static_cast<uint16_t>(pair)};
    out[1] = {static_cast<uint16_t>(pair >> 16)};
  }
}

// One head's sum over a leaf or a branch, in scratch.
struct alignas(32) Part {
  float sums[Key::kLatentSize];
  Softmax softmax;
};

// What both launches are given.
struct Launch {
  Params call;
  Plan plan;
  // What the plan gives for the call.
  Divisor head_blocks, rows;
  int spans, row_parts;
  Part* parts;  // [rows, heads, row_parts]. Those that begin past a row's length are not written.

  DSA_DEVICE Part* parts_of(int row, int head) const {
    return parts + (row * call.heads + head) * row_parts;
  }
};

}  // namespace dsa::attention::portable
