// Assigns the blocks of a grid of clusters to rows by their lengths, which only the device knows.
//
// Every block of a schedule works out the same assignments. Block groups are powers of two and are
// placed largest first, so none straddles two clusters.
#pragma once

#include "kernels/topk/row.h"
#include "kernels/topk/tuning.h"
#include "select/block.cuh"

namespace dsa::topk {

struct Assignment {
  int row;  // Negative if the block has nothing to do.
  int group_bits;
  int member;
  int idle_row = -1;  // A row that the block writes besides, if not negative.
};

// The logarithm of the fastest block group for a row, if blocks are free.
DSA_DEVICE int best_group_bits(int length) {
  return length <= kClusterTuning.single_block_length  ? 0
         : length <= kClusterTuning.eight_block_length ? 3
                                                       : 4;
}

// A row's class is the logarithm of the most blocks that it may ask for.
inline constexpr int kRowClasses = 13;
static_assert(int64_t{kClusterTuning.shortest_scheduled_slice} << (kRowClasses - 1) >= kMaxWidth);

DSA_DEVICE int row_class(int length) {
  const int bits =
      bit_width(static_cast<uint32_t>(length - 1) / kClusterTuning.shortest_scheduled_slice);
  return length <= kClusterTuning.scheduled_single_block_length ? 0 : bits;
}

// The rows that pad a captured graph's batch have a position or none. Beside long rows they get no
// block of their own.
DSA_DEVICE bool is_idle(int length) { return length <= 1; }

DSA_DEVICE void write_idle_row(const Params& params, int index) {
  const Row row(params, index);
#pragma unroll 1
  for (int column = thread_index(); column < params.k; column += select::kThreads) {
    const bool wins = column < row.length;
    row.write(params, column, wins ? column : -1, wins ? row.map(params, column) : -1);
  }
}

// For each class, a bit for each row of the schedule. It lies in shared memory.
struct RowsByClass {
  static constexpr uint32_t kWords = kClusterTuning.rows_per_schedule / 32;
  static_assert(kRowClasses * kWords <= select::kThreads);

  uint32_t bits[kRowClasses][kWords];

  // A barrier must follow.
  DSA_DEVICE void clear() {
    if (threadIdx.x < kRowClasses * kWords) bits[threadIdx.x / kWords][threadIdx.x % kWords] = 0;
  }
};

// The index of set bit number `index` in an array of words.
DSA_DEVICE int find_set_bit(const uint32_t* words, int index) {
  int word = 0;
  for (; index >= count_ones(words[word]); ++word) index -= count_ones(words[word]);
  const bool is_passed = count_ones(words[word] & select::low_bits(lane_index() + 1)) <= index;
  return warp_uniform(word * 32 + count_ones(ballot(is_passed)));
}

// A large batch has several schedules. They take rows in turn, since neighbouring rows often belong
// to one request and are long together. The grid has one cluster of each schedule along x and the
// rest along z, so the long rows of every schedule start first.
struct Schedule {
  int count;
  int index;
  uint32_t blocks;  // At least one for each of its rows.
  int own_block;

  DSA_DEVICE explicit Schedule(int cluster_bits)
      : count(gridDim.x >> cluster_bits),
        index(blockIdx.x >> cluster_bits),
        blocks(gridDim.z << cluster_bits),
        own_block((blockIdx.z << cluster_bits) + blockIdx.x - (index << cluster_bits)) {}

  DSA_DEVICE int row(int in_schedule) const { return in_schedule * count + index; }
};

DSA_DEVICE Assignment schedule_block(const Params& params, int cluster_bits,
                                     uint32_t resident_blocks, RowsByClass& sorted) {
  constexpr int kRowsPerThread = kClusterTuning.rows_per_schedule / select::kThreads;
  const Schedule schedule(cluster_bits);
  const int block = schedule.own_block;
  const auto length_of = [&](int row) {
    return row >= params.rows ? 0 : params.lengths ? params.lengths[row] : INT32_MAX;
  };
  int lengths[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i)
    lengths[i] = length_of(schedule.row(thread_index() + i * select::kThreads));
  const int own_row = schedule.row(block) < params.rows ? schedule.row(block) : -1;
  const bool has_idle_row = own_row >= 0 && is_idle(length_of(own_row));
  int longest = 0;
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    if (is_idle(lengths[i])) continue;
    const int index = thread_index() + i * select::kThreads;
    const int own_class = row_class(min(lengths[i], params.width));
    atomicOr(&sorted.bits[own_class][index / 32], 1u << index % 32);
    longest = max(longest, own_class);
  }
  if (!warp_uniform(block_any(longest > 0))) return {own_row, 0, 0};
  const int idle_row = has_idle_row ? own_row : -1;

  // Each lane counts the rows of one class, with the longest rows in lane 0.
  const int lane_class = kRowClasses - 1 - lane_index();
  uint32_t rows = 0;
#pragma unroll 1
  for (int word = 0; schedule.row(word * 32) < params.rows; ++word) {
    if (lane_class >= 0) rows += count_ones(sorted.bits[lane_class][word]);
  }
  // Lengthen every slice until the groups fit. Blocks that are not resident start as others end, so
  // using them delays the short rows. That pays only beside long slices.
  int group_bits;
  for (int doublings = 0;; ++doublings) {
    group_bits = min(max(lane_class - doublings, 0), cluster_bits);
    const uint32_t blocks = warp_sum(rows << group_bits);
    if (blocks <= resident_blocks) break;
    const uint32_t in_groups = warp_sum(group_bits > 0 ? rows << group_bits : 0);
    if (blocks <= schedule.blocks && in_groups <= kClusterTuning.straggler_blocks &&
        kClusterTuning.straggler_slice >> doublings <= kClusterTuning.shortest_scheduled_slice) {
      break;
    }
  }
  const int through_class = warp_inclusive_sum(rows << group_bits);
  const int lane = warp_sum(through_class <= block);
  if (lane >= kRowClasses) return {-1, 0, 0, idle_row};
  const int place = block - warp_max(through_class <= block ? through_class : 0);
  const int bits = warp_uniform(shuffle(group_bits, lane));
  const int index = find_set_bit(sorted.bits[kRowClasses - 1 - lane], place >> bits);
  return {schedule.row(index), bits, place & ((1 << bits) - 1), idle_row};
}

}  // namespace dsa::topk
