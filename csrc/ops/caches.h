// The checks of a cache, for the ops that fill it and those that read it.
#pragma once

#include "cache/attention_key.h"
#include "cache/indexer_layout.h"
#include "cache/pages.h"
#include "ops/argument.h"

namespace dsa::ops {

struct IndexerCache {
  cache::Pages<uint8_t> pages;
  cache::IndexerLayout layout;
};

// The size of a page follows from the shape. Nothing shows whether it is tiled.
IndexerCache read_indexer_cache(const Argument& cache, bool is_tiled);
cache::Pages<cache::AttentionKey> read_attention_cache(const Argument& cache);

}  // namespace dsa::ops
