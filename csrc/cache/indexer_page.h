// The layout of the indexer's cache, which SGLang and vLLM share.
#pragma once

#include "platform/fp8.h"

namespace dsa::cache {

// A key's value is its elements times its scale. Its slot is `page << kKeyBits | key`.
struct IndexerPage {
  static constexpr int kKeyBits = 6;
  static constexpr int kKeys = 1 << kKeyBits;
  static constexpr int kHeadSize = 128;

  Float8E4m3 keys[kKeys][kHeadSize];
  float scales[kKeys];
};

static_assert(sizeof(IndexerPage) == 8448);

}  // namespace dsa::cache
