// Quantises groups of 128 elements to FP8, each with a scale of its own, and puts them in place.
//
// With every element widened to fp32, and after the Hadamard transform if there is one:
//
//   scale = max(largest magnitude, 1e-4) / 448, and each byte = e4m3(element / scale)
//
// Every step rounds once, in one order, so all backends give the same bits.
#pragma once

#include "cache/attention_key.h"
#include "cache/indexer_layout.h"
#include "cache/pages.h"
#include "platform/context.h"
#include "platform/faults.h"
#include "platform/indices.h"

namespace dsa::quantize {

inline constexpr int kGroupSize = 128;
// Of a call. It keeps a launch's threads countable in 31 bits.
inline constexpr int64_t kMaxGroups = int64_t{1} << 27;

enum class Job { kQueries, kIndexerKeys, kAttentionKeys };

// [rows, groups, elements], with strides in bytes.
struct Input {
  const char* data = nullptr;
  int64_t row_bytes = 0;
  int64_t group_bytes = 0;
  int64_t element_bytes = 0;
  FloatType type = FloatType::kFloat32;

  DSA_HOST_DEVICE const char* at(uint32_t row, uint32_t group) const {
    return data + row * row_bytes + group * group_bytes;
  }
};

struct Params {
  Job job;
  Input in = {};  // An attention key's rotary elements follow its groups.
  uint32_t rows = 0;
  uint32_t groups = 1;  // Of a row.
  bool has_hadamard = false;
  bool has_power_of_two_scales = false;
  // An e4m3fnuz byte means half of what it does in e4m3fn, so its scale is twice as large.
  bool is_fnuz = false;

  // Of keys. A slot outside the cache stores nothing, and is a fault unless it is -1. These come
  // first: each further cache line of parameters is a miss that a small launch waits for.
  int64_t slot_count = 0;
  cache::Pages<uint8_t> indexer_cache = {};
  cache::IndexerLayout layout = {};
  cache::Pages<cache::AttentionKey> attention_cache = {};
  Indices slots = {};

  // Of queries. A group's weight is multiplied by its scale. The outputs are contiguous.
  Input weights = {};
  uint8_t* out = nullptr;
  float* out_weights = nullptr;

  FaultSink faults = {};
};

void run_cpu(const Params& params, const CpuContext& cpu);
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::quantize
