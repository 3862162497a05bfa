// Scores one page against a tile's queries on the CPU, with a head in each lane of a vector.
//
// The product of two e4m3 values is exact in fp32, so fusing it with the addition changes nothing.
// The sums run in one order at every vector width. So all CPUs give the same bits.
#pragma once

#include <cstring>

#include "kernels/indexer/schedule.h"
#include "platform/cpu_isa.h"

namespace dsa::indexer::cpu {

// Only what is inlined takes on its caller's instruction set.
template <Isa kIsa>
class alignas(64) PageScorer {
 public:
  [[gnu::always_inline]] void read_queries(const uint8_t* q, int rows, int heads) {
    for (int column = 0; column < rows * heads; ++column) {
      float head[kHeadSize];
      for (int d = 0; d < kHeadSize; ++d) head[d] = to_float(Float8E4m3{q[column * kHeadSize + d]});
      for (int d = 0; d < kHeadSize; ++d) panels_[column / kPanel][d][column % kPanel] = head[d];
    }
  }

  [[gnu::always_inline]] void read_page(const Page& __restrict page) {
    for (int key = 0; key < kPageKeys; ++key) {
      for (int d = 0; d < kHeadSize; ++d) keys_[key * kHeadSize + d] = to_float(page.keys[key][d]);
    }
    std::memcpy(scales_, page.scales, sizeof(scales_));
  }

  // `row` counts from the tile's first. Writes a score for each key of the page.
  [[gnu::always_inline]] void score(int row, int heads, const float* weights, float* out) {
    for (int head = 0; head < heads; head += kPanel) {
      for (int key = 0; key < kPageKeys; key += kKeysAtOnce) {
        multiply(panels_[(row * heads + head) / kPanel], key, head);
      }
    }
    for (int key = 0; key < kPageKeys; ++key) {
      out[key] = round_to<float>(sum_over_heads(dots_[key], weights, heads) * scales_[key]);
    }
  }

 private:
  // AVX-512 has 16, but GCC 12 leaves that many fused multiply-adds scalar.
  static constexpr int kLanes = min(float_lanes(kIsa), 8);
  using Vector = typename Floats<kLanes>::Vector;
  // Eight sums in registers hide the latency of an addition.
  static constexpr int kVectors = 2, kKeysAtOnce = 4;
  static constexpr int kPanel = kVectors * kLanes;
  static_assert(32 % kPanel == 0, "a panel's heads belong to one query");

  [[gnu::always_inline]] void multiply(const float (&panel)[kHeadSize][kPanel], int key, int head) {
    Vector sums[kKeysAtOnce][kVectors] = {};
    for (int d = 0; d < kHeadSize; ++d) {
#pragma GCC unroll 8
      for (int i = 0; i < kKeysAtOnce * kVectors; ++i) {
        const float element = keys_[(key + i / kVectors) * kHeadSize + d];
        const Vector queries = reinterpret_cast<const Vector*>(panel[d])[i % kVectors];
        Vector& sum = sums[i / kVectors][i % kVectors];
        if constexpr (kIsa != Isa::kBaseline) {
          Vector fused;
          for (int l = 0; l < kLanes; ++l) fused[l] = __builtin_fmaf(queries[l], element, sum[l]);
          sum = fused;
        } else {
          sum += queries * element;
        }
      }
    }
    for (int i = 0; i < kKeysAtOnce; ++i)
      std::memcpy(&dots_[key + i][head], sums[i], sizeof(sums[i]));
  }

  [[gnu::always_inline]] static float sum_over_heads(const float* dots, const float* weights,
                                                     int heads) {
    using Four = Floats<4>::Vector;
    Four sums = {};
    for (int head = 0; head < heads; head += 4) {
      const Four dot = *reinterpret_cast<const Four*>(dots + head);
      sums += (dot < 0 ? Four{} : dot) * *reinterpret_cast<const Four*>(weights + head);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  float panels_[kMostTileColumns / kPanel][kHeadSize][kPanel];
  float keys_[kPageKeys * kHeadSize];
  float scales_[kPageKeys];
  float dots_[kPageKeys][64];
};

}  // namespace dsa::indexer::cpu
