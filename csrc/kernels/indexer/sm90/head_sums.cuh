// One thread's part in summing a team's products over heads.
//
// A score has the same bits in every shape of tile, because its heads are always summed in one
// order. Chain c, from 0 to 3, adds heads 8j + 2c and 8j + 2c + 1 as j rises. The sum is then
// (chain 0 + chain 1) + (chain 2 + chain 3).
#pragma once

#include "kernels/indexer/sm90/layout.h"
#include "platform/nvidia/sm90/assembler_fence.cuh"

namespace dsa::indexer::sm90 {

template <int kHeads, int kRows>
class HeadSums {
 public:
  static constexpr int kPairs = kRows * kHeads / 8;
  static constexpr int kBoxRows = rows_of_a_box(kRows);
  static constexpr int kBoxes = kRows / kBoxRows;
  static constexpr int kBoxPairs = kPairs / kBoxes;

  // The sums of one page, for the thread's two keys.
  struct Page {
    float chains[kBoxes][kBoxRows][2];  // Where lanes share a row, each has one of its chains.
    float scales[2];
    int32_t index;
  };

  // `scores` is that of the team's first row. Rows from `live_rows` on are dropped.
  DSA_DEVICE HeadSums(const WeightRow<kHeads>* weights, topk::Output<float> scores, int live_rows) {
    const int thread = thread_index() % kTeamThreads;
    quad_lane_ = thread % kQuadLanes;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const ColumnPair at(kRows, kHeads, pair, quad_lane_);
      weights_[pair] = *reinterpret_cast<const float2*>(&weights[at.row][at.head]);
    }
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const int row = ColumnPair(kRows, kHeads, box * kBoxPairs, quad_lane_).row;
      out_[box] =
          computed_once(scores.row(row) + key_of(thread, kBoxRows == 1 ? quad_lane_ % 2 : 0));
      stores_[box] = row < live_rows && (kBoxRows > 1 || quad_lane_ < 2);
    }
  }

  // A chain at a time, so that a maximum and a multiply-add alternate. Runs of either kind slow the
  // other team's products more. tests/wheels/test_instruction_order.py checks the machine code.
  template <int kFirstPair, int kCount>
  DSA_DEVICE void add(const float (&dots)[kCount], Page& page) const {
    constexpr int kRun = min(kCount / 4, kBoxPairs);  // The pairs that are of one box.
#pragma unroll
    for (int turn = 0; turn < kCount / 4 / kRun * kBoxRows; ++turn) {
      const int start = turn / kBoxRows * kRun, chain = turn % kBoxRows;
      float (&sums)[2] = page.chains[(kFirstPair + start) / kBoxPairs][chain];
      if (turn > 0) fence_the_assembler();
#pragma unroll
      for (int pair = start + chain; pair < start + kRun; pair += kBoxRows) {
        const float2 weights = weights_[kFirstPair + pair];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& sum = sums[i / 2];
          sum =
              fused_multiply_add(rectified(dots[4 * pair + i]), i % 2 ? weights.y : weights.x, sum);
        }
      }
      asm volatile("" : "+f"(sums[0]), "+f"(sums[1]));  // Or the compiler sinks the additions.
    }
  }

  // Stores nothing of a page from `pages` on.
  DSA_DEVICE void store(const Page& page, int32_t pages) const {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const auto& chains = page.chains[box];
      const bool stores = stores_[box] && page.index < pages;
      float* out = out_[box] + static_cast<uint32_t>(page.index * kPageKeys);
      if constexpr (kBoxRows == 1) {
        // Even lanes go on with the first key, and odd lanes with the second.
        const bool is_odd = quad_lane_ % 2;
        const float first = chains[0][0], second = chains[0][1];
        float sum = (is_odd ? second : first) + exchange(is_odd ? first : second, 1);
        sum += exchange(sum, 2);
        store_if(stores, out, sum * (is_odd ? page.scales[1] : page.scales[0]));
      } else {
#pragma unroll
        for (int key = 0; key < 2; ++key) {
          const float sum = (chains[0][key] + chains[1][key]) + (chains[2][key] + chains[3][key]);
          store_if(stores, out + key_of(0, key), sum * page.scales[key]);
        }
      }
    }
  }

 private:
  // fmaxf would drop a NaN.
  static DSA_DEVICE float rectified(float value) {
    asm volatile("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(value));
    return value;
  }

  static DSA_DEVICE float exchange(float value, int distance) {
    return bit_cast<float>(shuffle_xor(bit_cast<uint32_t>(value), distance));
  }

  // A branch would draw the sums into it, one box at a time.
  static DSA_DEVICE void store_if(bool condition, float* address, float value) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.f32 [%0], %1; }" ::"l"(address),
        "f"(value), "r"(uint32_t{condition})
        : "memory");
  }

  float2 weights_[kPairs];
  float* out_[kBoxes];
  bool stores_[kBoxes];
  int quad_lane_;
};

}  // namespace dsa::indexer::sm90
