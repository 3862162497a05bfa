// The layout of one slot of the attention's FP8 cache, which SGLang and vLLM share.
#pragma once

#include "platform/fp8.h"

namespace dsa::cache {

// A key is its latent elements, each times its group's scale, and then its rotary elements. Its
// value is the latent part alone. A cache is Pages<AttentionKey>: a slot is a page of one key.
struct alignas(16) AttentionKey {
  static constexpr int kGroups = 4;
  static constexpr int kGroupSize = 128;
  static constexpr int kLatentSize = kGroups * kGroupSize;
  static constexpr int kRopeSize = 64;
  static constexpr int kSize = kLatentSize + kRopeSize;

  Float8E4m3 latent[kLatentSize];
  float scales[kGroups];
  BFloat16 rope[kRopeSize];
};

static_assert(sizeof(AttentionKey) == 656);

}  // namespace dsa::cache
