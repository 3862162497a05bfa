// What every backend does alike to one group: its transform, its scale and its place.
#pragma once

#include "kernels/quantize/quantize.h"

namespace dsa::quantize {

inline constexpr int kPieceSize = cache::IndexerLayout::kPieceBytes;
inline constexpr int kPieces = kGroupSize / kPieceSize;
inline constexpr float kHadamardNorm = 0.08838834764831845f;  // 1 / sqrt(128)

static_assert(kGroupSize == cache::IndexerLayout::kHeadSize &&
              kGroupSize == cache::AttentionKey::kGroupSize);

DSA_HOST_DEVICE float read_float(FloatType type, const char* element) {
  if (type == FloatType::kFloat32) return *reinterpret_cast<const float*>(element);
  if (type == FloatType::kFloat16) return to_float(*reinterpret_cast<const Float16*>(element));
  return to_float(*reinterpret_cast<const BFloat16*>(element));
}

// The transform's steps between values that are less than kCount apart, nearest first.
template <int kCount, int kGap = 1>
[[gnu::always_inline]] DSA_HOST_DEVICE void butterflies(float (&values)[kCount]) {
#pragma unroll
  for (int first = 0; first < kCount; first += 2 * kGap) {
#pragma unroll
    for (int i = first; i < first + kGap; ++i) {
      const float low = values[i], high = values[i + kGap];
      values[i] = low + high;
      values[i + kGap] = low - high;
    }
  }
  if constexpr (2 * kGap < kCount) butterflies<kCount, 2 * kGap>(values);
}

// As bits, whose order is that of the magnitudes, with NaN above all.
template <int kCount>
[[gnu::always_inline]] DSA_HOST_DEVICE uint32_t largest_magnitude(const float (&values)[kCount]) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : values) largest = max(largest, bit_cast<uint32_t>(value) & INT32_MAX);
  return largest;
}

// What a group's elements are divided by.
DSA_HOST_DEVICE float divisor_of(uint32_t largest_magnitude, const Params& params) {
  const auto bound = bit_cast<float>(max(largest_magnitude, bit_cast<uint32_t>(1e-4f)));
  const float divisor = bound / Float8E4m3::kLargest;
  if (!params.has_power_of_two_scales || divisor != divisor) return divisor;
  constexpr uint32_t kFraction = (1 << 23) - 1;
  return bit_cast<float>((bit_cast<uint32_t>(divisor) + kFraction) & ~kFraction);
}

DSA_HOST_DEVICE float scale_of(float divisor, const Params& params) {
  return divisor * (params.is_fnuz ? 2.0f : 1.0f);
}

struct Place {
  uint8_t* first_piece;
  int piece_stride;
  float* scale;
};

// A key's `slot` is within the cache.
template <Job kJob>
DSA_HOST_DEVICE Place place_of(const Params& params, uint32_t row, uint32_t group, int64_t slot) {
  if constexpr (kJob == Job::kQueries) {
    const size_t index = row * params.groups + group;
    return {params.out + index * kGroupSize, kPieceSize, params.out_weights + index};
  } else if constexpr (kJob == Job::kIndexerKeys) {
    const cache::IndexerLayout& layout = params.layout;
    uint8_t* page = &params.indexer_cache[slot >> layout.key_bits];
    const uint32_t key = slot & (layout.keys() - 1);
    return {page + layout.key_offset(key), layout.piece_stride(),
            reinterpret_cast<float*>(page + layout.scale_offset(key))};
  } else {
    cache::AttentionKey& key = params.attention_cache[slot];
    return {&key.latent[group * kGroupSize].bits, kPieceSize, &key.scales[group]};
  }
}

template <class Visitor>
void visit_job(Job job, Visitor visit) {
  if (job == Job::kQueries) return visit.template operator()<Job::kQueries>();
  if (job == Job::kIndexerKeys) return visit.template operator()<Job::kIndexerKeys>();
  visit.template operator()<Job::kAttentionKeys>();
}

}  // namespace dsa::quantize
