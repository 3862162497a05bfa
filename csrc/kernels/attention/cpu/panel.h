// Attention for some heads of one row on the CPU, with a head in each lane of a vector.
//
// Keys come in batches, in their order, and no lane reads another. So a head's bits depend on
// neither the other heads nor the other rows.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/attention/attention.h"
#include "platform/cpu_isa.h"

namespace dsa::attention {

inline constexpr int kPanelHeads = 16;

template <Isa kIsa>
class alignas(64) Panel {
 public:
  DSA_ALWAYS_INLINE void attend(const Params& call, int32_t row, int first_head) {
    const int heads = min(kPanelHeads, call.heads - first_head);
    start(call, row, first_head, heads);
    call.check_length(row);
    const int32_t* slots = call.slots_of(row);
    int count = 0;
    for (int32_t column = 0, length = call.length(row); column < length; ++column) {
      call.check_slot(row, slots[column]);
      if (!call.cache.has(slots[column])) continue;
      const Key& key = call.cache[slots[column]];
      for (const float scale : key.scales) call.check_scale(row, scale);
      widen(key, keys_[count]);
      if (++count == kBatchKeys) add_batch(std::exchange(count, 0), call.scale);
    }
    if (count > 0) add_batch(count, call.scale);
    for (int head = 0; head < heads; ++head) finish(call, row, first_head + head, head);
  }

 private:
  static constexpr int kLanes = float_lanes(kIsa);
  using Vector = typename Floats<kLanes>::Vector;
  using OfHeads = float[kPanelHeads];
  static constexpr int kBatchKeys = 16;
  // Eight sums in registers hide the latency of an addition.
  static constexpr int kSums = 8, kVectors = kPanelHeads / kLanes, kRowsAtOnce = kSums / kVectors;

  DSA_ALWAYS_INLINE void start(const Params& call, int32_t row, int first_head, int heads) {
    std::memset(queries_, 0, sizeof(queries_));
    for (int head = 0; head < heads; ++head) {
      const BFloat16* latent = call.q_latent.at(row, first_head + head);
      const BFloat16* rope = call.q_rope.at(row, first_head + head);
      for (int i = 0; i < Key::kSize; ++i) {
        queries_[i][head] = to_float(i < Key::kLatentSize ? latent[i] : rope[i - Key::kLatentSize]);
      }
    }
    std::memset(sums_, 0, sizeof(sums_));
    std::ranges::fill(greatest_, -FLT_MAX);
    std::ranges::fill(totals_, 0);
  }

  DSA_ALWAYS_INLINE static void widen(const Key& __restrict key, float* __restrict wide) {
    for (int group = 0; group < Key::kGroups; ++group) {
      const float scale = key.scales[group];
      const int first = group * Key::kGroupSize;
      for (int i = 0; i < Key::kGroupSize; ++i) {
        wide[first + i] = to_float(key.latent[first + i]) * scale;
      }
    }
    for (int i = 0; i < Key::kRopeSize; ++i) wide[Key::kLatentSize + i] = to_float(key.rope[i]);
  }

  DSA_ALWAYS_INLINE void add_batch(int count, float scale) {
    const int padded = ceil_div(count, kRowsAtOnce) * kRowsAtOnce;
    std::memset(keys_ + count, 0, (padded - count) * sizeof(keys_[0]));
    std::memset(weights_, 0, sizeof(weights_));
    for (int key = 0; key < padded; key += kRowsAtOnce) {
      multiply_add<Key::kSize, 1>(weights_ + key, keys_[key], queries_, Key::kSize);
    }
    weigh(count, scale);
    for (int i = 0; i < Key::kLatentSize; i += kRowsAtOnce) {
      multiply_add<1, Key::kSize>(sums_ + i, keys_[0] + i, weights_, count);
    }
  }

  // Turns scores into weights, relative to the greatest score so far.
  DSA_ALWAYS_INLINE void weigh(int count, float scale) {
    OfHeads before;
    std::ranges::copy(greatest_, before);
    for (int key = 0; key < count; ++key) {
      for (int head = 0; head < kPanelHeads; ++head) {
        weights_[key][head] *= scale;
        greatest_[head] = max(greatest_[head], weights_[key][head]);
      }
    }
    if (!std::ranges::equal(before, greatest_)) shrink_from(before);
    for (int key = 0; key < count; ++key) {
      for (int head = 0; head < kPanelHeads; ++head) {
        weights_[key][head] = std::exp(weights_[key][head] - greatest_[head]);
        totals_[head] += weights_[key][head];
      }
    }
  }

  DSA_ALWAYS_INLINE void shrink_from(const OfHeads& greatest_before) {
    OfHeads kept;
    for (int head = 0; head < kPanelHeads; ++head) {
      kept[head] = std::exp(greatest_before[head] - greatest_[head]);
      totals_[head] *= kept[head];
    }
    for (OfHeads& sums : sums_) {
      for (int head = 0; head < kPanelHeads; ++head) sums[head] *= kept[head];
    }
  }

  // out[r] += sum over d of left[r * kRowStride + d * kDepthStride] * right[d]
  template <int kRowStride, int kDepthStride>
  DSA_ALWAYS_INLINE static void multiply_add(OfHeads* out, const float* left, const OfHeads* right,
                                             int depth) {
    Vector* const vectors = reinterpret_cast<Vector*>(out);
    Vector sums[kSums];
#pragma GCC unroll 8
    for (int i = 0; i < kSums; ++i) sums[i] = vectors[i];
    for (int d = 0; d < depth; ++d) {
#pragma GCC unroll 8
      for (int i = 0; i < kSums; ++i) {
        const float element = left[i / kVectors * kRowStride + d * kDepthStride];
        sums[i] += reinterpret_cast<const Vector*>(right[d])[i % kVectors] * element;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kSums; ++i) vectors[i] = sums[i];
  }

  DSA_ALWAYS_INLINE void finish(const Params& call, int32_t row, int head, int lane) const {
    const float total = totals_[lane];
    const float sink = call.sink ? std::exp(call.sink[head] - greatest_[lane]) : 0;
    const float normaliser = total == 0 ? 0 : 1 / (total + sink);
    BFloat16* out = call.out.at(row, head);
    for (int i = 0; i < Key::kLatentSize; ++i) {
      out[i] = round_to<BFloat16>(sums_[i][lane] * normaliser);
    }
    if (call.lse.data) *call.lse.at(row, head) = greatest_[lane] + std::log(total);
  }

  OfHeads queries_[Key::kSize];
  OfHeads sums_[Key::kLatentSize];
  OfHeads weights_[kBatchKeys];
  OfHeads greatest_, totals_;
  float keys_[kBatchKeys][Key::kSize];
};

}  // namespace dsa::attention
