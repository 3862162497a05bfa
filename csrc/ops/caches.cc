#include "ops/caches.h"

#include <bit>

namespace dsa::ops {
namespace {

using cache::AttentionKey;
using cache::IndexerLayout;

constexpr int kAlignment = 16;

// `unit` is what the first dimension counts, each of `bytes`.
template <class Page>
cache::Pages<Page> read_pages(const Argument& cache, int64_t bytes, const char* unit) {
  if (cache.size(0) > INT32_MAX) {
    refuse("cache must have at most ", INT32_MAX, " ", unit, ", but has shape ", cache.shape());
  }
  const int64_t stride = cache.size(0) > 1 ? cache.stride(0) : bytes;
  const bool is_dense =
      cache.stride(-1) == 1 && (cache.dim() == 2 || cache.stride(1) == cache.size(-1));
  if (cache.size(0) > 0 && (!is_dense || stride < bytes || stride % kAlignment != 0)) {
    refuse("cache must have contiguous ", unit, " that do not overlap, a multiple of ", kAlignment,
           " bytes apart, but has strides ", cache.steps());
  }
  if (const auto excess = reinterpret_cast<uintptr_t>(cache.data()) % kAlignment) {
    refuse("cache must start at a multiple of ", kAlignment, " bytes, but starts ", excess,
           " past one");
  }
  return {cache.data<Page>(), stride, static_cast<int32_t>(cache.size(0))};
}

}  // namespace

IndexerCache read_indexer_cache(const Argument& cache, bool is_tiled) {
  constexpr int kKeyBytes = IndexerLayout::kBytesPerKey;
  cache.require_dtype(ScalarType::Byte);
  const int64_t pages = cache.dim() >= 2 ? cache.size(0) : 0;
  const int64_t keys = cache.dim() < 2 ? 0 : cache.size(1) / (cache.dim() == 2 ? kKeyBytes : 1);
  const bool is_page_size = keys >= IndexerLayout::kLeastKeys && keys <= IndexerLayout::kMostKeys &&
                            std::has_single_bit(static_cast<uint64_t>(keys));
  const Sizes sizes = cache.sizes();
  if (!is_page_size ||
      !(sizes.equals({pages, keys * kKeyBytes}) || sizes.equals({pages, keys, kKeyBytes}) ||
        sizes.equals({pages, keys, 1, kKeyBytes}))) {
    refuse("cache must have shape [pages, ", kKeyBytes, " * P], [pages, P, ", kKeyBytes,
           "] or [pages, P, 1, ", kKeyBytes, "], for a power of two P from ",
           IndexerLayout::kLeastKeys, " to ", IndexerLayout::kMostKeys, ", but has ",
           cache.shape());
  }
  if (pages == 0) refuse("cache must have at least 1 page, but has shape ", cache.shape());
  const IndexerLayout layout{std::countr_zero(static_cast<uint64_t>(keys)), is_tiled};
  return {read_pages<uint8_t>(cache, layout.bytes(), "pages"), layout};
}

cache::Pages<AttentionKey> read_attention_cache(const Argument& cache) {
  static_assert(alignof(AttentionKey) == kAlignment);
  cache.require_dtype(ScalarType::Byte);
  if (cache.dim() != 2 || cache.size(1) != sizeof(AttentionKey)) {
    refuse("cache must have shape [slots, ", sizeof(AttentionKey), "], but has ", cache.shape());
  }
  return read_pages<AttentionKey>(cache, sizeof(AttentionKey), "slots");
}

}  // namespace dsa::ops
