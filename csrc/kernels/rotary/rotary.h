// Rotary position embedding, with an optional store of keys and values into a KV cache.
//
// Pair i of a head is its elements (i, i + width / 2) in the neox style, else (2i, 2i + 1). A token
// whose position is outside the cache is not rotated, and one whose slot is outside the buffers is
// not stored. Both are faults, but for the slot -1 of padding.
#pragma once

#include "platform/context.h"
#include "platform/faults.h"
#include "platform/indices.h"

namespace dsa::rotary {

// Of any one operand. It keeps a token's threads countable in 32 bits.
inline constexpr int64_t kMaxTokenElements = int64_t{1} << 24;

// [rows, heads, head_size] with unit inner stride. Absent where `data` is null.
struct Heads {
  char* data = nullptr;
  int64_t row_bytes = 0;
  int64_t head_bytes = 0;

  bool operator==(const Heads&) const = default;

  DSA_HOST_DEVICE char* at(int64_t row, int64_t head) const {
    return data + row * row_bytes + head * head_bytes;
  }
};

struct Operand {
  Heads in;
  Heads out;     // A row for each token. `in` itself for a rotation in place.
  Heads buffer;  // A row for each slot.
  int32_t heads = 0;
  FloatType type = FloatType::kFloat32;  // The operands' types are all equally wide.
};

enum Role { kQuery, kKey, kValue, kRoles };  // Values are stored and never rotated.

struct Params {
  Operand operands[kRoles];
  int64_t tokens = 0;
  int32_t head_size = 0;
  int32_t width = 0;  // The leading elements of a head that rotate. Even.
  bool is_neox = false;
  // Otherwise whole heads move to `out` and `buffer`, and head_size is even.
  bool is_in_place = true;

  Indices positions;
  const char* cache = nullptr;  // [cache_rows, width]: cosines, then sines
  int64_t cache_row_bytes = 0;
  int64_t cache_rows = 0;
  FloatType cache_type = FloatType::kFloat32;

  Indices slots;
  int64_t slot_count = 0;

  FaultSink faults;
};

struct Pair {
  float x, y;
};

// The one order of operations, which makes every backend give the same bits.
DSA_HOST_DEVICE Pair rotated(Pair pair, float cosine, float sine) {
  return {fused_multiply_add(pair.x, cosine, -(pair.y * sine)),
          fused_multiply_add(pair.y, cosine, pair.x * sine)};
}

void run_cpu(const Params& params, const CpuContext& cpu);
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::rotary
