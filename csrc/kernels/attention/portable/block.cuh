// What the warps of a block share: their jobs, the spans that they go through, and their memory.
#pragma once

#include "kernels/attention/portable/softmax.cuh"
#include "platform/matrix.cuh"
#include "platform/pipeline.cuh"

namespace dsa::attention::portable {

static_assert(kWarpSize == 32 && kMatrixColumns == kTileHeads,
              "the stages assume NVIDIA's fragments");

// Workers multiply. Loaders, one for each key of a leaf, bring them the leaves.
inline constexpr int kWorkerWarps = 8;
inline constexpr int kWorkers = kWorkerWarps * kWarpSize;
inline constexpr int kLoaders = kLeafKeys;
inline constexpr int kThreads = kWorkers + kLoaders;

enum BarrierNumber { kWorkersMeet = 1, kLoadersMeet };

DSA_DEVICE int loader_index() { return threadIdx.x - kWorkers; }
DSA_DEVICE void sync_workers() { sync_some_threads<kWorkers>(kWorkersMeet); }
DSA_DEVICE void sync_loaders() { sync_some_threads<kLoaders>(kLoadersMeet); }

// Some leaves of one row, for one block's heads.
struct Span {
  int row, first_head;
  int length;  // Of the row.
  int first_leaf, end_leaf;
};

// A block takes every gridDim.x-th span. Neighbours run side by side, so they are those that share
// keys: a row's heads, and then the next row. Later leaves come last, since short rows have none.
template <class Visitor>
DSA_DEVICE void for_each_span(const Launch& launch, Visitor visit) {
  const Plan& plan = launch.plan;
  for (int index = blockIdx.x; index < launch.spans; index += gridDim.x) {
    const int of_rows = launch.head_blocks.divide(index), of_row = launch.rows.divide(of_rows);
    const int row = of_rows - of_row * launch.rows.value;
    const int first_head = (index - of_rows * launch.head_blocks.value) * plan.block_heads;
    const int length = launch.call.length(row);
    const int first_leaf = of_row * plan.span_leaves;
    const int end_leaf = min(first_leaf + plan.span_leaves, leaves_in(length));
    if (first_leaf < end_leaf) visit(Span{row, first_head, length, first_leaf, end_leaf});
  }
}

// A matrix instruction takes 32 keys of a leaf, a quarter, in tiles of 8.
inline constexpr int kQuarterKeys = 32;
inline constexpr int kQuarters = kLeafKeys / kQuarterKeys;

// The key whose score stands at a place of the board. Scoring reads the keys of every fourth place
// together, and summing those of adjacent places. This spreads either eight over all the banks.
DSA_DEVICE int key_at(int place) { return place ^ (place >> 3 & 3); }

// What one head's stages pass on. Its size is an odd number of vectors, as a key's is, so that
// eight of them lie in different banks.
struct alignas(16) Board {
  union {
    Float16 query[Key::kLatentSize];
    float half_scores[2][kLeafKeys];
    Float16 weights[Key::kGroups][kLeafKeys];
  };
  Join leaf_into_branch, branch_into_row;
};

// For each group of a key's elements, a power of two that some numbers are multiples of.
struct alignas(8) Units {
  BFloat16 of_group[Key::kGroups];
};

// What the loaders find among a row's slots. named_keys.cuh fills it.
struct alignas(16) Census {
  uint32_t counts[kLoaders / kWarpSize];  // Of the keys that each warp saw.
  uint32_t ends[kLoaders / kWarpSize];    // The column after the last of those.
  uint32_t bits[kMaxColumns / 32];        // Which columns name a key, if the row has gaps.
};

// sm80's form has one buffer, since none of its GPUs has room for two.
template <Form kForm, int kTiles>
struct BlockMemory {
  static constexpr int kHeads = kTiles * kTileHeads;
  static constexpr int kBuffers = kForm == Form::kSm90 ? 2 : 1;

  Key leaves[kBuffers][kLeafKeys];  // What follows a leaf's last key is zero, unless it has none.
  Board boards[kHeads];
  Census census;
  Units units[kHeads];  // Of the query or the weights on each board.
  float normalisers[kHeads];
  int key_counts[kBuffers];
  // Every loader arrives at the first, and every worker at the second. racecheck follows neither a
  // `bar.arrive`, nor one lane's arrival for the accesses of others.
  TransactionBarrier filled[kBuffers], emptied[kBuffers];
};

static_assert(sizeof(BlockMemory<Form::kSm80, 2>) <= 99 * 1024, "the least that any target has");

// A place in the ring of buffers. Each thread keeps its own, and passes every buffer.
template <int kBuffers>
struct Cursor {
  uint32_t turn = 0;

  DSA_DEVICE int buffer() const { return turn % kBuffers; }
  DSA_DEVICE uint32_t lap_parity() const { return turn / kBuffers % 2; }
};

// Some numbers times `factor` fill the top of fp16's range, whatever their own. Their products with
// widened elements of keys then count in multiples of `unit`. Both are powers of two.
struct Narrowing {
  float factor;
  BFloat16 unit;

  // A collective, over four numbers in each lane.
  template <Form kForm>
  static DSA_DEVICE Narrowing of(const float (&numbers)[4]) {
    constexpr float kTop = 0x1p14f;
    const float largest = fmaxf(fmaxf(fabsf(numbers[0]), fabsf(numbers[1])),
                                fmaxf(fabsf(numbers[2]), fabsf(numbers[3])));
    // On the bits of powers of two, a sum is a product.
    const uint32_t one = bit_cast<uint32_t>(1.0f), top = bit_cast<uint32_t>(kTop);
    const uint32_t power =
        warp_max(bit_cast<uint32_t>(fmaxf(largest, kTop * FLT_MIN))) & 0x7f800000;
    const uint32_t unit = power - top + bit_cast<uint32_t>(float{kWidenedUnit<kForm>});
    return {bit_cast<float>(top - power + one), {static_cast<uint16_t>(unit >> 16)}};
  }
};

// Neighbours that one access reads or writes.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Adjacent {
  Element at[kCount];

  static DSA_DEVICE Adjacent from(const void* first) {
    return *static_cast<const Adjacent*>(first);
  }
  DSA_DEVICE void store(void* first) const { *static_cast<Adjacent*>(first) = *this; }
};

}  // namespace dsa::attention::portable
