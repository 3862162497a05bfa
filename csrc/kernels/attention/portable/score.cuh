// The first product: keys times queries. A warp scores a quarter of a leaf's keys, on one half of
// their elements, and keeps that half of the queries in its registers.
//
// Keys are the rows of the product and heads its columns, so nothing is padded beyond 8 heads. A
// group of a key enters unscaled, as exact fp16, and its scale multiplies the group's sum.
#pragma once

#include "kernels/attention/portable/block.cuh"

namespace dsa::attention::portable {

inline constexpr int kHalfGroups = Key::kGroups / 2;
inline constexpr int kGroupSteps = Key::kGroupSize / kMatrixDepth;
inline constexpr int kHalfRopeSteps = Key::kRopeSize / 2 / kMatrixDepth;

DSA_DEVICE int own_half() { return warp_index() % 2; }
DSA_DEVICE int own_quarter() { return warp_index() / 2; }

// The head of a tile that a lane's sum belongs to, in either product.
DSA_DEVICE int head_of_sum(int tile, int element) {
  return tile * kTileHeads + SumFragment::place(lane_index(), element).column;
}

// A warp's half of the block's queries. Heads past the last are zero. All workers make one
// together.
template <Form kForm, int kTiles>
struct Queries {
  RightFragment<Float16> latent[kTiles][kHalfGroups][kGroupSteps];
  RightFragment<BFloat16> rope[kTiles][kHalfRopeSteps];
  Adjacent<BFloat16, kHalfGroups> units[kTiles][2];  // Of the two heads of a lane's sums.

  DSA_DEVICE Queries(const Params& call, const Span& span, BlockMemory<kForm, kTiles>& memory) {
    read_rope(call, span);
    narrow_latent(call, span, memory);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      // A lane gets four adjacent elements of a key at each step, and needs the same of the query.
      const Float16* own = memory.boards[tile * kTileHeads + lane_index() / 4].query +
                           own_half() * (Key::kLatentSize / 2) + lane_index() % 4 * 4;
#pragma unroll
      for (int step = 0; step < kHalfGroups * kGroupSteps; ++step) {
        const auto words = Adjacent<uint32_t, 2>::from(own + step * kMatrixDepth);
        latent[tile][step / kGroupSteps][step % kGroupSteps] = {words.at[0], words.at[1]};
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Units& all = memory.units[head_of_sum(tile, i)];
        units[tile][i] = units[tile][i].from(all.of_group + own_half() * kHalfGroups);
      }
    }
  }

 private:
  // Queries are read an element at a time, since they need not be aligned.
  DSA_DEVICE void read_rope(const Params& call, const Span& span) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int head = span.first_head + tile * kTileHeads + lane_index() / 4;
      const BFloat16* half = call.q_rope.at(span.row, head) + own_half() * (Key::kRopeSize / 2);
#pragma unroll
      for (int step = 0; step < kHalfRopeSteps; ++step) {
#pragma unroll
        for (int word = 0; word < 2; ++word) {
          const BFloat16* pair = half + step * kMatrixDepth +
                                 RightFragment<BFloat16>::place(lane_index(), 2 * word).row;
          rope[tile][step].words[word] =
              head < call.heads ? pair[0].bits | uint32_t{pair[1].bits} << 16 : 0;
        }
      }
    }
  }

  // A warp puts one head of each tile on its board, as fp16 with a unit for each group.
  static DSA_DEVICE void narrow_latent(const Params& call, const Span& span,
                                       BlockMemory<kForm, kTiles>& memory) {
    const auto element = [](int group, int i) {
      return group * Key::kGroupSize + i * kWarpSize + lane_index();
    };
    float wide[kTiles][Key::kGroups][4];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int head = span.first_head + tile * kTileHeads + warp_index();
      const BFloat16* query = call.q_latent.at(span.row, head);
#pragma unroll
      for (int i = 0; i < Key::kGroups * 4; ++i) {
        wide[tile][i / 4][i % 4] = head < call.heads ? to_float(query[element(i / 4, i % 4)]) : 0;
      }
    }
    sync_workers();  // The last span's boards are no longer read.
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int head = tile * kTileHeads + warp_index();
      Units units;
#pragma unroll
      for (int group = 0; group < Key::kGroups; ++group) {
        const auto [factor, unit] = Narrowing::of<kForm>(wide[tile][group]);
        units.of_group[group] = unit;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          memory.boards[head].query[element(group, i)] =
              round_to<Float16>(wide[tile][group][i] * factor);
        }
      }
      if (lane_index() == 0) memory.units[head] = units;
    }
    sync_workers();
  }
};

// A lane's scores are those of four adjacent places of the board, for two heads of each tile.
template <Form kForm, int kTiles>
struct HalfScores {
  SumFragment sums[2][kTiles] = {};  // Each holds two of the places.

  DSA_DEVICE void add_latent(const Key* leaf, const Queries<kForm, kTiles>& queries) {
    // Tile i of a load holds the i-th of each lane's four places.
    const Key& key = leaf[key_of(lane_index() % 8, lane_index() / 8)];
#pragma unroll
    for (int group = 0; group < kHalfGroups; ++group) {
      const Float8E4m3* elements =
          key.latent + (own_half() * kHalfGroups + group) * Key::kGroupSize;
      SumFragment dots[2][kTiles] = {};
#pragma unroll
      for (int step = 0; step < kGroupSteps; ++step) {
        const Tiles bytes = load_tiles(elements + step * kMatrixDepth);
#pragma unroll
        for (int pair = 0; pair < 2; ++pair) {
          const Float16Pairs upper = widen_e4m3<kForm>(bytes.words[2 * pair]);
          const Float16Pairs lower = widen_e4m3<kForm>(bytes.words[2 * pair + 1]);
          const LeftFragment<Float16> keys{upper.first, lower.first, upper.second, lower.second};
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            multiply_add(dots[pair][tile], keys, queries.latent[tile][group][step]);
          }
        }
      }
      add_scaled(dots, leaf, queries, group);
    }
  }

  DSA_DEVICE void add_rope(const Key* leaf, const Queries<kForm, kTiles>& queries) {
    const int first = own_half() * (Key::kRopeSize / 2) + lane_index() / 16 * (kMatrixDepth / 2);
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const Key& key = leaf[key_of(lane_index() % 8, 2 * pair + lane_index() / 8 % 2)];
#pragma unroll
      for (int step = 0; step < kHalfRopeSteps; ++step) {
        const auto keys =
            bit_cast<LeftFragment<BFloat16>>(load_tiles(key.rope + first + step * kMatrixDepth));
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add(sums[pair][tile], keys, queries.rope[tile][step]);
        }
      }
    }
  }

  DSA_DEVICE void post(Board* boards) const {
    const int first = own_quarter() * kQuarterKeys + lane_index() / 4 * 4;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float (&low)[4] = sums[0][tile].values, (&high)[4] = sums[1][tile].values;
        Adjacent<float, 4>{low[i], low[2 + i], high[i], high[2 + i]}.store(
            boards[head_of_sum(tile, i)].half_scores[own_half()] + first);
      }
    }
  }

 private:
  // The key at the i-th of the places that a row of the product stands for.
  static DSA_DEVICE int key_of(int row, int i) {
    return own_quarter() * kQuarterKeys + key_at(4 * row + i);
  }

  DSA_DEVICE void add_scaled(const SumFragment (&dots)[2][kTiles], const Key* leaf,
                             const Queries<kForm, kTiles>& queries, int group) {
#pragma unroll
    for (int place = 0; place < 4; ++place) {
      const float scale =
          leaf[key_of(lane_index() / 4, place)].scales[own_half() * kHalfGroups + group];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const int pair = place / 2, element = place % 2 * 2 + i;
          float& sum = sums[pair][tile].values[element];
          sum = fused_multiply_add(dots[pair][tile].values[element],
                                   scale * to_float(queries.units[tile][i].at[group]), sum);
        }
      }
    }
  }
};

}  // namespace dsa::attention::portable
