// The second product: values times weights. A warp sums 64 elements of the values, over all of a
// leaf's keys. The elements are the rows of the product, and heads its columns.
#pragma once

#include "kernels/attention/portable/score.cuh"

namespace dsa::attention::portable {

inline constexpr int kWarpElements = Key::kLatentSize / kWorkerWarps;

DSA_DEVICE int own_group() { return warp_index() * kWarpElements / Key::kGroupSize; }

// Of each slice, a lane holds two adjacent elements, for two heads of each tile.
template <int kTiles>
struct Sums {
  static constexpr int kSlices = kWarpElements / kMatrixRows;

  SumFragment sums[kTiles][kSlices] = {};

  template <Form kForm>
  DSA_DEVICE void add_leaf(const Key* leaf, const Board* boards) {
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const int first = quarter * kQuarterKeys;
      Tiles weights[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const Board& board = boards[tile * kTileHeads + lane_index() % 8];
        weights[tile] = load_tiles(board.weights[own_group()] + first + lane_index() / 8 * 8);
      }
      const Float8E4m3* elements =
          leaf[first + key_at(lane_index())].latent + warp_index() * kWarpElements;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        // A word then has two adjacent elements of one key, and the same two of the next.
        const Tiles bytes = load_tiles_transposed(elements + slice * kMatrixRows);
#pragma unroll
        for (int step = 0; step < 2; ++step) {
          const auto early = widen<kForm>(bytes.words[2 * step]);
          const auto late = widen<kForm>(bytes.words[2 * step + 1]);
          const LeftFragment<Float16> values{early.first, early.second, late.first, late.second};
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            const uint32_t* words = weights[tile].words + 2 * step;
            multiply_add(sums[tile][slice], values, {words[0], words[1]});
          }
        }
      }
    }
  }

  // The weights, and so a leaf's sums, count in units until this.
  DSA_DEVICE void multiply_by(const Units* units) {
    for_each_sum([&](float& sum, int tile, int, int i) {
      sum *= to_float(units[head_of_sum(tile, i)].of_group[own_group()]);
    });
  }

  DSA_DEVICE void join(const Sums& next, const Board* boards, Join Board::* join) {
    for_each_sum([&](float& sum, int tile, int slice, int i) {
      sum = (boards[head_of_sum(tile, i)].*join)(sum, next.sums[tile][slice].values[i]);
    });
  }

  DSA_DEVICE void write_part(const Launch& launch, const Span& span, int part) const {
    for_each_head(launch.call, span, [&](int head, int tile, int i) {
      float* to = launch.parts_of(span.row, span.first_head + head)[part].sums + first_element();
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const float (&own)[4] = sums[tile][slice].values;
        Adjacent<float, 2>{own[i], own[2 + i]}.store(to + slice * kMatrixRows);
      }
    });
  }

  DSA_DEVICE void write_output(const Params& call, const Span& span,
                               const float* normalisers) const {
    for_each_head(call, span, [&](int head, int tile, int i) {
      BFloat16* to = call.out.at(span.row, span.first_head + head) + first_element();
      const float normaliser = normalisers[head];
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const float (&own)[4] = sums[tile][slice].values;
        finish(to + slice * kMatrixRows, own[i], own[2 + i], normaliser);
      }
    });
  }

 private:
  // A NaN among a key's elements has already spread to its weight.
  template <Form kForm>
  static DSA_DEVICE Float16Pairs widen(uint32_t word) {
    return widen_e4m3<kForm, Pairing::kAlternate, Nan::kUnspecified>(word);
  }

  static DSA_DEVICE int first_element() {
    return warp_index() * kWarpElements + lane_index() / 4 * 2;
  }

  template <class Visitor>
  DSA_DEVICE void for_each_sum(Visitor visit) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kSlices * SumFragment::kElements; ++i) {
        const int slice = i / SumFragment::kElements, element = i % SumFragment::kElements;
        visit(sums[tile][slice].values[element], tile, slice, element);
      }
    }
  }

  // The lane's heads that the call has.
  template <class Visitor>
  static DSA_DEVICE void for_each_head(const Params& call, const Span& span, Visitor visit) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int head = head_of_sum(tile, i);
        if (span.first_head + head < call.heads) visit(head, tile, i);
      }
    }
  }
};

}  // namespace dsa::attention::portable
