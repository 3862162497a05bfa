// Deals a grid of clusters out to rows by their lengths, which only the device knows.
//
// Every block of a deal works it out alike. Teams are powers of two and are placed largest first,
// so none straddles two clusters.
#pragma once

#include "kernels/topk/team.cuh"

namespace dsa::topk {

struct Seat {
  int row;  // Negative if the block has nothing to do.
  int team_bits;
  int rank;
};

// The logarithm of the fastest team for a row, if blocks are free.
DSA_DEVICE int best_team_bits(int length) {
  return length <= kSoloLength ? 0 : length <= kSmallTeamLength ? 3 : 4;
}

// The logarithm of the most blocks that a row may ask for in a deal.
DSA_DEVICE int row_class(int length) {
  const int bits = bit_width(static_cast<uint32_t>(length - 1) / kShortestDealtSlice);
  return length <= kDealtSoloLength ? 0 : bits;
}

// The position of set bit number `index` in an array of words.
DSA_DEVICE int find_set_bit(const uint32_t* words, int index) {
  int word = 0;
  for (; index >= count_ones(words[word]); ++word) index -= count_ones(words[word]);
  const bool is_passed = count_ones(words[word] & low_bits(lane_index() + 1)) <= index;
  return warp_uniform(word * 32 + count_ones(ballot(is_passed)));
}

// A barrier must follow.
DSA_DEVICE void prepare_to_deal() {
  constexpr uint32_t kWords = kMostDealtRows / 32;
  static_assert(kRowClasses * kWords <= kThreads);
  if (threadIdx.x < kRowClasses * kWords)
    team_shared().rows_of_class[threadIdx.x / kWords][threadIdx.x % kWords] = 0;
}

// A large batch has several deals, which take rows in turn, since neighbours are often one
// request's and long together. The grid has one cluster of each deal along x and the rest along z,
// so the long rows of every deal start first.
struct Deal {
  int count;
  int index;
  uint32_t blocks;  // At least one for each of its rows, of which it has at most kMostDealtRows.
  int own_block;

  DSA_DEVICE explicit Deal(int cluster_bits)
      : count(gridDim.x >> cluster_bits),
        index(blockIdx.x >> cluster_bits),
        blocks(gridDim.z << cluster_bits),
        own_block((blockIdx.z << cluster_bits) + blockIdx.x - (index << cluster_bits)) {}

  DSA_DEVICE int row(int in_deal) const { return in_deal * count + index; }
};

DSA_DEVICE Seat deal_blocks(const Params& params, int cluster_bits) {
  TeamShared& memory = team_shared();
  const Deal deal(cluster_bits);
  const int block = deal.own_block;
  int classes[kMostDealtRows / kThreads] = {};
#pragma unroll
  for (int i = 0; i < kMostDealtRows / kThreads; ++i) {
    const int row = deal.row(thread_index() + i * kThreads);
    if (row < params.rows)
      classes[i] = row_class(min(params.lengths ? params.lengths[row] : INT32_MAX, params.width));
  }
  int longest = 0;
#pragma unroll
  for (int i = 0; i < kMostDealtRows / kThreads; ++i) {
    const int index = thread_index() + i * kThreads;
    if (deal.row(index) < params.rows)
      atomicOr(&memory.rows_of_class[classes[i]][index / 32], 1u << index % 32);
    longest = max(longest, classes[i]);
  }
  if (!warp_uniform(block_any(longest > 0))) {
    return {deal.row(block) < params.rows ? deal.row(block) : -1, 0, 0};
  }

  // Each lane speaks for a class, the longest rows first.
  const int lane_class = kRowClasses - 1 - lane_index();
  uint32_t rows = 0;
#pragma unroll 1
  for (int word = 0; deal.row(word * 32) < params.rows; ++word) {
    if (lane_class >= 0) rows += count_ones(memory.rows_of_class[lane_class][word]);
  }
  // Lengthen every slice until the teams fit the grid.
  int team_bits;
  for (int doublings = 0;; ++doublings) {
    team_bits = min(max(lane_class - doublings, 0), cluster_bits);
    if (warp_sum(rows << team_bits) <= deal.blocks) break;
  }
  const int through_class = warp_inclusive_sum(rows << team_bits);
  const int lane = warp_sum(through_class <= block);
  if (lane >= kRowClasses) return {-1, 0, 0};
  const int place = block - warp_max(through_class <= block ? through_class : 0);
  const int bits = warp_uniform(shuffle(team_bits, lane));
  const int index = find_set_bit(memory.rows_of_class[kRowClasses - 1 - lane], place >> bits);
  return {deal.row(index), bits, place & ((1 << bits) - 1)};
}

}  // namespace dsa::topk
