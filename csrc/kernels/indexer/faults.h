// The wrong values that a scorer notes. It inspects `cu_seqlens_q`, each row, and each page and
// scale that it scores inside a length. Top-k notes a wrong offset.
#pragma once

#include "kernels/indexer/chunk.h"

namespace dsa::indexer {

// As one of `workers`. A call's first chunk does it for all.
DSA_HOST_DEVICE void inspect_bounds(const Chunk& chunk, int worker, int workers) {
  const Inputs& inputs = chunk.inputs;
  if (!inputs.cu_seqlens_q || chunk.first_row > 0) return;
  note_descents(chunk.faults, inputs.cu_seqlens_q, inputs.requests, worker, workers);
}

DSA_HOST_DEVICE void inspect_length(const Chunk& chunk, int32_t row, LiveRow live) {
  const Inputs& inputs = chunk.inputs;
  const int32_t length = inputs.lengths[chunk.first_row + row];
  if (length > inputs.width() && live.request >= 0 && live.request < inputs.requests) {
    chunk.faults.note(Fault::kLengthPastTable, chunk.first_row + row, length, inputs.width());
  }
}

DSA_HOST_DEVICE void inspect_page(const Chunk& chunk, int32_t request, int32_t page) {
  const auto& cache = chunk.inputs.cache;
  if (!cache.has(page)) chunk.faults.note(Fault::kPageOutsideCache, request, page, cache.count);
}

DSA_HOST_DEVICE void note_scale(const Chunk& chunk, int32_t page, float scale) {
  chunk.faults.note(Fault::kNegativeScale, page, bit_cast<uint32_t>(scale));
}

// The first `keys` scales of a page in the cache, as one of `workers`. NaN and -0 pass.
DSA_HOST_DEVICE void inspect_scales(const Chunk& chunk, int32_t page, int32_t keys, int worker,
                                    int workers) {
  if (!chunk.inputs.cache.has(page)) return;
  const Layout layout = chunk.inputs.layout;
#pragma unroll 1
  for (int key = worker; key < min(keys, layout.keys()); key += workers) {
    const uint8_t* address = &chunk.inputs.cache[page] + layout.scale_offset(key);
    const float scale = *reinterpret_cast<const float*>(address);
    if (scale < 0) return note_scale(chunk, page, scale);
  }
}

DSA_HOST_DEVICE bool is_unscored(const Chunk& chunk, LiveRow live) {
  return live.length > 0 && live.length <= chunk.longest_unscored;
}

// Such a row's pages are not read. Its first one still is, so that a cache in the wrong layout is
// found with short requests too: half of what lies in the place of its scales is then negative.
DSA_HOST_DEVICE void inspect_unscored(const Chunk& chunk, LiveRow live, int32_t first_page,
                                      int worker, int workers) {
#pragma unroll 1
  for (int column = worker; column * chunk.inputs.layout.keys() < live.length; column += workers) {
    inspect_page(chunk, live.request, chunk.pages_of(live.request)[column]);
  }
  inspect_scales(chunk, first_page, live.length, worker, workers);
}

}  // namespace dsa::indexer
