// Scores one span against a tile's queries on the CPU, with a head in each lane of a vector.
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
class alignas(64) SpanScorer {
 public:
  explicit SpanScorer(const Inputs& inputs)
      : heads_(inputs.heads), is_fnuz_(inputs.is_fnuz), layout_(inputs.layout) {}

  [[gnu::always_inline]] void read_queries(const uint8_t* q, int rows) {
    for (int column = 0; column < rows * heads_; ++column) {
      float head[kHeadSize];
      widen(q + column * kHeadSize, kHeadSize, head);
      for (int d = 0; d < kHeadSize; ++d) panels_[column / kPanel][d][column % kPanel] = head[d];
    }
  }

  // `count` keys of a page from `first` on become the span's from `place` on.
  [[gnu::always_inline]] void read_keys(const uint8_t* page, int first, int count, int place) {
    constexpr int kPiece = Layout::kPieceBytes;
    for (int i = 0; i < count; ++i) {
      uint8_t key[kHeadSize];
      const uint8_t* pieces = page + layout_.key_offset(first + i);
      for (int piece = 0; piece < kHeadSize / kPiece; ++piece) {
        std::memcpy(key + piece * kPiece, pieces + piece * layout_.piece_stride(), kPiece);
      }
      widen(key, kHeadSize, keys_ + (place + i) * kHeadSize);
    }
    std::memcpy(scales_ + place, page + layout_.scale_offset(first), count * sizeof(float));
    first_column_ = -1;
  }

  // `row` counts from the tile's first. Writes the scores of the span's first `keys`.
  [[gnu::always_inline]] void score(int row, const float* weights, int keys, float* out) {
    // Rows of few heads share a panel, which is multiplied once.
    const int column = row * heads_, first_column = column / kPanel * kPanel;
    for (int head = 0; first_column != first_column_ && head < heads_; head += kPanel) {
      for (int key = 0; key < kSpanKeys; key += kKeysAtOnce) {
        multiply(panels_[(first_column + head) / kPanel], key, head);
      }
    }
    first_column_ = first_column;
    for (int key = 0; key < keys; ++key) {
      const float sum = sum_over_heads(dots_[key] + (column - first_column), weights, heads_);
      out[key] = round_to<float>(sum * scales_[key]);
    }
  }

 private:
  // AVX-512 has 16, but GCC 12 leaves that many fused multiply-adds scalar.
  static constexpr int kLanes = min(float_lanes(kIsa), 8);
  using Vector = typename Floats<kLanes>::Vector;
  // Eight sums in registers hide the latency of an addition.
  static constexpr int kVectors = 2, kKeysAtOnce = 4;
  static constexpr int kPanel = kVectors * kLanes;
#if defined(__SANITIZE_ADDRESS__)
  static constexpr bool kFuses = false;  // Lane by lane, each access would be checked.
#else
  static constexpr bool kFuses = kIsa != Isa::kBaseline;
#endif

  [[gnu::always_inline]] void widen(const uint8_t* __restrict bytes, int count,
                                    float* __restrict out) const {
    if (is_fnuz_) {
      for (int i = 0; i < count; ++i) out[i] = to_float(Float8E4m3Fnuz{bytes[i]});
    } else {
      for (int i = 0; i < count; ++i) out[i] = to_float(Float8E4m3{bytes[i]});
    }
  }

  [[gnu::always_inline]] void multiply(const float (&panel)[kHeadSize][kPanel], int key, int head) {
    Vector sums[kKeysAtOnce][kVectors] = {};
    for (int d = 0; d < kHeadSize; ++d) {
#pragma GCC unroll 8
      for (int i = 0; i < kKeysAtOnce * kVectors; ++i) {
        const float element = keys_[(key + i / kVectors) * kHeadSize + d];
        const Vector queries = reinterpret_cast<const Vector*>(panel[d])[i % kVectors];
        Vector& sum = sums[i / kVectors][i % kVectors];
        if constexpr (kFuses) {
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

  const int heads_;
  const bool is_fnuz_;
  const Layout layout_;
  int first_column_;  // Of `dots_`, or -1 if they are stale.
  float panels_[kMostTileColumns / kPanel][kHeadSize][kPanel] = {};
  float keys_[kSpanKeys * kHeadSize] = {};
  float scales_[kSpanKeys];
  float dots_[kSpanKeys][64];
};

}  // namespace dsa::indexer::cpu
