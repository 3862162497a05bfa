// Sparse attention: each row of queries attends to the keys that its slots name.
//
//   out[r, h] = sum over keys of softmax(scale * q[r, h] . key) * key's value
//
// On one kind of device, a row's bits depend only on its query and its keys, in their order.
#pragma once

#include "cache/attention_key.h"
#include "cache/pages.h"
#include "platform/context.h"
#include "platform/faults.h"

namespace dsa::attention {

using Key = cache::AttentionKey;

inline constexpr int kMaxRows = 1 << 24;
inline constexpr int kMaxHeads = 128;
inline constexpr int kMaxColumns = 4096;

// [rows, heads, size], with adjacent elements in the last dimension.
template <class Element>
struct Heads {
  Element* data = nullptr;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  DSA_HOST_DEVICE Element* at(int32_t row, int32_t head) const {
    return data + row * row_stride + head * head_stride;
  }
};

struct Params {
  Heads<const BFloat16> q_latent, q_rope;
  int32_t rows = 0;
  int32_t heads = 0;

  cache::Pages<const Key> cache;
  const int32_t* slots = nullptr;  // [rows, columns]
  int64_t slots_stride = 0;
  int32_t columns = 0;
  const int32_t* lengths = nullptr;  // [rows] or null

  float scale = 0;
  const float* sink = nullptr;  // [heads] or null

  Heads<BFloat16> out;
  Heads<float> lse;  // One for each head, or null.
  FaultSink faults;

  DSA_HOST_DEVICE const int32_t* slots_of(int32_t row) const { return slots + row * slots_stride; }

  // The columns of the row that count.
  DSA_HOST_DEVICE int32_t length(int32_t row) const {
    return lengths ? min(max(lengths[row], 0), columns) : columns;
  }

  DSA_HOST_DEVICE void check_length(int32_t row) const {
    if (lengths && lengths[row] > columns) {
      faults.note(Fault::kLengthPastSlots, row, lengths[row], columns);
    }
  }

  DSA_HOST_DEVICE void check_slot(int32_t row, int32_t slot) const {
    if (!cache.has(slot)) faults.note_slot(row, slot, cache.count);
  }

  DSA_HOST_DEVICE void check_scale(int32_t row, float key_scale) const {
    if (key_scale < 0) faults.note(Fault::kNegativeKeyScale, row, bit_cast<uint32_t>(key_scale));
  }
};

void run_cpu(const Params& params, const CpuContext& cpu);
// Refuses AMD's GPUs, even for a call with no rows.
void run_gpu(const Params& params, GpuContext& gpu);

namespace portable {
void attend(const Params& params, GpuContext& gpu);
}

}  // namespace dsa::attention
