// A chunk is the run of a call's rows that is scored at once. This is all that a backend is given.
#pragma once

#include "kernels/indexer/indexer.h"

namespace dsa::indexer {

inline constexpr int kMaxChunkRows = 4096;
// Keys are scored a span at a time, whatever the size of a page.
inline constexpr int kSpanKeys = 64;
inline constexpr int kMaxRowSpans = topk::kMaxWidth / kSpanKeys;
// Of the table, summed over a chunk's rows. It keeps a chunk's cost within 32 bits.
inline constexpr int kMaxChunkSpans = 1 << 26;

// Nothing outranks NaN. The sinks come first and so win its ties, and top-k sees to the others.
inline constexpr float kForcedScore = __builtin_nanf("");

struct Range {
  int32_t begin;
  int32_t end;
};

// A row that no request holds has no length.
struct LiveRow {
  int32_t request;
  int32_t length;
};

// Its rows count from `first_row`, here and in the schedule.
struct Chunk {
  Inputs inputs;
  int32_t first_row = 0;
  int32_t rows = 0;
  topk::Output<float> scores;
  bool pads_scores = false;
  FaultSink faults = {};  // It counts rows as the call does.

  // The rest is for a selection that follows. A row of at most k keys needs no scores.
  int32_t longest_unscored = 0;
  // [rows] each, or null. describe_row() fills them.
  int32_t* cut_lengths = nullptr;
  int32_t* row_requests = nullptr;

  DSA_HOST_DEVICE int32_t cut(int32_t length) const { return max(0, min(length, inputs.width())); }
  DSA_HOST_DEVICE int32_t cut_length(int32_t row) const {
    return cut(inputs.lengths[first_row + row]);
  }

  // A request's first row, cut to the chunk. Its rows end where the next one's start.
  DSA_HOST_DEVICE int32_t start_of(int32_t request) const {
    const int32_t start = inputs.cu_seqlens_q ? inputs.cu_seqlens_q[request] : request;
    return min(max(start, first_row) - first_row, rows);
  }

  // Out of range for a row that no request holds.
  DSA_HOST_DEVICE int32_t request_of(int32_t row) const {
    if (!inputs.cu_seqlens_q) return first_row + row;
    int32_t below = -1, above = inputs.requests + 1;
    while (above - below > 1) {
      const int32_t middle = (below + above) / 2;
      (inputs.cu_seqlens_q[middle] <= first_row + row ? below : above) = middle;
    }
    return below;
  }

  // The requests that can have rows in the chunk. Over a call's chunks these ranges only touch,
  // even if `cu_seqlens_q` descends, because a bisection never goes back as its target rises.
  DSA_HOST_DEVICE Range requests() const {
    return {max(request_of(0), 0), min(request_of(rows - 1) + 1, inputs.requests)};
  }

  DSA_HOST_DEVICE LiveRow live_row(int32_t row) const {
    const int32_t length = cut_length(row), request = request_of(row);
    return {request, request >= 0 && request < inputs.requests ? length : 0};
  }

  DSA_HOST_DEVICE void describe_row(int32_t row, LiveRow live) const {
    if (!cut_lengths) return;
    cut_lengths[row] = live.length;
    row_requests[row] = live.request;
  }

  DSA_HOST_DEVICE const int32_t* pages_of(int32_t request) const {
    return inputs.table + request * inputs.table_stride;
  }

  DSA_HOST_DEVICE bool forces_tokens() const {
    return inputs.sink_tokens > 0 || inputs.local_tokens > 0;
  }

  DSA_HOST_DEVICE bool is_forced(int32_t key, int32_t length) const {
    return key < inputs.sink_tokens || key >= length - inputs.local_tokens;
  }

  // Overwrites the scores of a row's sink and local tokens in [begin, end), as one of `workers`.
  DSA_HOST_DEVICE void force_tokens(int32_t row, int32_t begin, int32_t end, int worker,
                                    int workers) const {
    const int32_t length = cut_length(row);
    const auto fill = [&](int32_t from, int32_t to) {
#pragma unroll 1
      for (int32_t key = max(from, begin) + worker; key < min(to, end); key += workers) {
        scores.row(row)[key] = kForcedScore;
      }
    };
    fill(0, min(inputs.sink_tokens, length));
    fill(length - inputs.local_tokens, length);
  }

  // Writes -inf over those of a row's scores in `keys` that are past its length.
  DSA_HOST_DEVICE void pad_scores(int32_t row, Range keys, int worker, int workers) const {
    float* out = scores.row(row);
    for (int32_t key = max(keys.begin, live_row(row).length) + worker; key < keys.end;
         key += workers) {
      out[key] = -__builtin_inff();
    }
  }
};

// The implementations. Each scores a chunk, describes its rows, and notes their faults (faults.h).
namespace cpu {
void score(const Chunk& chunk, const CpuContext& context);  // It also pads them, if asked.
}
namespace portable {
void score(const Chunk& chunk, const GpuContext& gpu);
void pad(const Chunk& chunk, const GpuContext& gpu);  // After either GPU scorer.
}  // namespace portable
namespace sm90 {
// It has only the forms that servers use there.
inline bool has_form(const Inputs& inputs) {
  return inputs.heads >= 32 && inputs.layout.keys() == kSpanKeys && !inputs.layout.is_tiled;
}
void score(const Chunk& chunk, const GpuContext& gpu);
}  // namespace sm90

}  // namespace dsa::indexer
