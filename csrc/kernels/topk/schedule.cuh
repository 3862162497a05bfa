// Assigns the blocks of a grid of clusters to rows by their lengths, which only the device knows.
//
// Every block of a schedule works out the same assignments. Block groups are powers of two and are
// placed largest first, so none straddles two clusters.
//
// A batch that fills the GPU leaves no blocks for groups. There only the stragglers are scheduled:
// the few rows that would outlast the rest. The launches that follow take the others.
#pragma once

#include "kernels/topk/row.h"
#include "kernels/topk/tuning.h"
#include "select/block.cuh"

namespace dsa::topk {

struct Assignment {
  int row;  // Negative if the block has nothing to do.
  int group_bits;
  int member;
};

// The logarithm of the fastest block group for a row, if blocks are free.
DSA_DEVICE int best_group_bits(int length) {
  return length <= kClusterTuning.single_block_length  ? 0
         : length <= kClusterTuning.eight_block_length ? 3
                                                       : 4;
}

// The length that blocks are assigned by. The row's start and its table may still cut it.
DSA_DEVICE int uncut_length(const Params& params, int row) {
  const int length = given_length(params, min(row, params.rows - 1));  // So it needs no branch.
  return min(length, row < params.rows ? params.width : 0);
}

// A row's class is the logarithm of the most blocks that it may ask for.
inline constexpr int kRowClasses = 13;
static_assert(int64_t{kClusterTuning.shortest_scheduled_slice} << (kRowClasses - 1) >= kMaxWidth);

DSA_DEVICE int row_class(int length) {
  const int bits =
      bit_width(static_cast<uint32_t>(length - 1) / kClusterTuning.shortest_scheduled_slice);
  return length <= kClusterTuning.scheduled_single_block_length ? 0 : bits;
}

// The rows of a schedule in each class. It lies in shared memory.
struct RowsByClass {
  struct Class {
    uint32_t bits[kClusterTuning.rows_per_schedule / 32];
    uint32_t count;
  } classes[kRowClasses];
  static constexpr uint32_t kWords = kRowClasses * sizeof(Class) / sizeof(uint32_t);
  static_assert(kWords <= select::kThreads);

  // A barrier must follow.
  DSA_DEVICE void clear() {
    if (threadIdx.x < kWords) reinterpret_cast<uint32_t*>(classes)[threadIdx.x] = 0;
  }

  DSA_DEVICE void add(int row_class, int index) {
    atomicOr(&classes[row_class].bits[index / 32], 1u << index % 32);
    atomicAdd(&classes[row_class].count, 1u);
  }

  // The index of a class's row number `rank`.
  DSA_DEVICE int find(int row_class, int rank) const {
    const uint32_t* words = classes[row_class].bits;
    int word = 0;
    for (; rank >= count_ones(words[word]); ++word) rank -= count_ones(words[word]);
    const bool is_passed = count_ones(words[word] & select::low_bits(lane_index() + 1)) <= rank;
    return warp_uniform(word * 32 + count_ones(ballot(is_passed)));
  }
};

// A large batch has several schedules. They take rows in turn, since neighbouring rows often belong
// to one request and are long together.
struct Schedule {
  static constexpr int kRowsPerThread = kClusterTuning.rows_per_schedule / select::kThreads;

  int count;
  int index;

  DSA_DEVICE int row(int in_schedule) const { return in_schedule * count + index; }
  static DSA_DEVICE int own_index(int i) { return thread_index() + i * select::kThreads; }

  DSA_DEVICE void read_lengths(const Params& params, int (&lengths)[kRowsPerThread]) const {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) lengths[i] = uncut_length(params, row(own_index(i)));
  }
};

// A straggler is longer than straggler_length, and its schedule has at most `most_stragglers` rows
// in its class and the longer ones. The whole block calls this, which agrees with schedule_block().
DSA_DEVICE bool is_straggler(const Params& params, int row, int schedules, int most_stragglers,
                             select::Workspace workspace) {
  const int length = uncut_length(params, row);
  if (length <= kClusterTuning.straggler_length) return false;
  int lengths[Schedule::kRowsPerThread];
  Schedule{schedules, schedules > 1 ? row % schedules : 0}.read_lengths(params, lengths);
  int as_long = 0;
#pragma unroll
  for (const int other : lengths) as_long += row_class(other) >= row_class(length);
  return static_cast<int>(select::block_prefix(workspace, as_long, 1).total) <= most_stragglers;
}

// The grid has one cluster of each schedule along x, and the rest along z. With `most_stragglers`
// above 0 it takes only the stragglers. Otherwise it has one schedule, and fills the GPU.
DSA_DEVICE Assignment schedule_block(const Params& params, int cluster_bits, int most_stragglers,
                                     RowsByClass& sorted) {
  const Schedule schedule{static_cast<int>(gridDim.x >> cluster_bits),
                          static_cast<int>(blockIdx.x >> cluster_bits)};
  const int blocks = gridDim.z << cluster_bits;
  int block = (blockIdx.z << cluster_bits) + blockIdx.x - (schedule.index << cluster_bits);
  const bool takes_all = most_stragglers == 0;
  int lengths[Schedule::kRowsPerThread];
  schedule.read_lengths(params, lengths);
  int longest = 0;
#pragma unroll
  for (int i = 0; i < Schedule::kRowsPerThread; ++i) {
    const int index = Schedule::own_index(i);
    if (takes_all ? index >= params.rows : lengths[i] <= kClusterTuning.straggler_length) continue;
    sorted.add(row_class(lengths[i]), index);
    longest = max(longest, row_class(lengths[i]));
  }
  if (!warp_uniform(block_any(longest > 0))) {
    return {takes_all && block < params.rows ? block : -1, 0, 0};
  }

  // Each lane takes the rows of one class, with the longest rows in lane 0.
  const int lane_class = kRowClasses - 1 - lane_index();
  int rows = lane_class >= 0 ? sorted.classes[lane_class].count : 0;
  if (!takes_all && static_cast<int>(warp_inclusive_sum(rows)) > most_stragglers) rows = 0;

  // Lengthen every slice until the groups fit.
  int group_bits, used;
  for (int doublings = takes_all ? 0 : kClusterTuning.straggler_doublings;; ++doublings) {
    group_bits = min(max(lane_class - doublings, 0), cluster_bits);
    used = warp_sum(rows << group_bits);
    if (used <= blocks) break;
  }

  // The first blocks get a multiprocessor each, and a later one slows the block that it joins. So
  // the groups that come later are spread over any blocks that are left, to slow many a little.
  const int alone = gridDim.z / kTuning.blocks_per_multiprocessor << cluster_bits;
  int spread_bits = 0, in_spread = 0;
  if (takes_all && block >= alone && used > alone && !ballot(rows > 0 && group_bits == 0)) {
    spread_bits = cluster_bits - warp_max(rows > 0 ? group_bits : 0);
    while ((used - alone) << spread_bits > blocks - alone) --spread_bits;
    in_spread = block & ((1 << spread_bits) - 1);
    block = alone + ((block - alone) >> spread_bits);
  }
  if (block >= used) return {-1, 0, 0};

  const int through_class = warp_inclusive_sum(rows << group_bits);
  const int lane = warp_sum(through_class <= block);
  const int place = block - warp_max(through_class <= block ? through_class : 0);
  const int bits = warp_uniform(shuffle(group_bits, lane));
  const int member = place & ((1 << bits) - 1);
  return {schedule.row(sorted.find(kRowClasses - 1 - lane, place >> bits)), bits + spread_bits,
          member << spread_bits | in_spread};
}

}  // namespace dsa::topk
