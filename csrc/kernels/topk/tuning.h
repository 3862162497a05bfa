// What the speed of top-k's launches depends on, with one value for each architecture. No value
// that compiles can change a result. The selection has its own, in select/tuning.h.
#pragma once

#include <bit>

#include "kernels/topk/topk.h"
#include "select/constants.h"

namespace dsa::topk {

struct Tuning {
  // Blocks share a multiprocessor so that one selects while another waits for memory. Short rows
  // are all latency, so where no row can be long, more blocks share it.
  int blocks_per_multiprocessor;
  int short_blocks_per_multiprocessor;
  // The shared memory of a block that shares its multiprocessor, within the device's budget.
  int paired_shared_bytes;
  // With this many rows, blocks run in waves, and a row that is read again delays no other. Total
  // traffic is what counts then, so the sample is coarse.
  int coarse_sample_rows;
  // Without clusters, a row of this length is split into up to `most_parts`, and a second launch
  // merges them. From there, that saves as much as the launch costs.
  int split_length;
  int most_parts;
  // The parts of all the rows together are at most this many for each multiprocessor.
  int parts_per_multiprocessor;
  // In a batch that fills the GPU anyway, only a row that outlasts the rest gains from a split. The
  // second launch is planned where one can be this long, and never beyond this many rows.
  int full_batch_split_length;
  int most_split_rows;

  constexpr bool is_sound() const {
    const bool threads_hold_every_length = most_split_rows >= select::kThreads &&
                                           most_split_rows % select::kThreads == 0 &&
                                           most_split_rows <= 32 * select::kThreads;
    return blocks_per_multiprocessor >= 1 && most_parts >= 2 && parts_per_multiprocessor >= 1 &&
           threads_hold_every_length && full_batch_split_length >= split_length &&
           select::slices_exceed(kMaxK, split_length, most_parts);
  }
};

// Measured on an H100.
inline constexpr Tuning kNvidiaTuning = {
    .blocks_per_multiprocessor = 2,
    .short_blocks_per_multiprocessor = 4,
    .paired_shared_bytes = 80 * 1024,  // Two such blocks leave 92 KiB of L1.
    .coarse_sample_rows = 1024,
    .split_length = 96 * 1024,
    .most_parts = 8,  // Their winners are then one direct slice.
    .parts_per_multiprocessor = 2,
    .full_batch_split_length = 256 * 1024,
    .most_split_rows = 2048,
};

// Not measured on an AMD GPU, but chosen in a model of its cycles. A block is twice as wide there,
// so it streams a longer row before a split pays, and one part keeps a compute unit busy.
inline constexpr Tuning kCdnaTuning = {
    .blocks_per_multiprocessor = 2,
    .short_blocks_per_multiprocessor = 4,
    .paired_shared_bytes = 80 * 1024,
    .coarse_sample_rows = 1024,
    .split_length = 320 * 1024,
    .most_parts = 8,
    .parts_per_multiprocessor = 1,
    .full_batch_split_length = 320 * 1024,
    .most_split_rows = 4096,
};

static_assert(kNvidiaTuning.is_sound() && kCdnaTuning.is_sound());

inline constexpr Tuning kTuning =
    kArchitecture == Architecture::kCdna ? kCdnaTuning : kNvidiaTuning;

// For GPUs with thread block clusters.
struct ClusterTuning {
  // Up to this length, the messages of a block group cost more than its extra blocks save.
  int single_block_length;
  // Up to this one, eight blocks beat sixteen, as each warp has only one member to send to.
  int eight_block_length;
  // The largest cluster that every GPU with clusters can place.
  int portable_cluster;

  // Where blocks are scheduled they are scarce, and the scheduling must be paid for too.
  int scheduled_single_block_length;
  int shortest_scheduled_slice;
  // Every block reads the length of every row in its schedule, so a larger batch has several.
  int rows_per_schedule;
  // One block streams this many scores in the time that a short row adds to a full batch. A batch
  // with a row for every so many columns outlasts any one row, and gains nothing from a schedule.
  int scores_per_short_row;
  // Up to this width, a pair of blocks for every row beats a launch for the stragglers.
  int widest_for_pairs;

  // Only a row longer than this can be a straggler. A shorter one takes one block little more time
  // than a full batch of short rows does.
  int straggler_length;
  // The most blocks of that launch. Each one delays the next launch a little, even if it is idle.
  int straggler_blocks;
  // The other rows wait for those blocks, so their slices are at least this many doublings longer.
  int straggler_doublings;

  // The entries of the page table that a launch prefetches, from the fronts of its rows. More would
  // delay the scores.
  int prefetched_table_entries;

  constexpr bool is_sound() const {
    const bool no_slice_is_too_short =
        select::slices_exceed(0, single_block_length, 8) &&
        select::slices_exceed(0, eight_block_length, select::kMaxGroupBlocks);
    const bool groups_fill_a_cluster =
        std::has_single_bit(static_cast<unsigned>(portable_cluster)) && portable_cluster >= 2 &&
        portable_cluster <= select::kMaxGroupBlocks;
    const bool every_row_is_scheduled = straggler_blocks >= portable_cluster &&
                                        straggler_doublings >= 0 && shortest_scheduled_slice >= 1 &&
                                        rows_per_schedule >= select::kThreads &&
                                        rows_per_schedule % select::kThreads == 0;
    const bool stragglers_are_whole_classes =
        straggler_length >= max(scheduled_single_block_length, select::kMaxCandidates) &&
        straggler_length % shortest_scheduled_slice == 0 &&
        std::has_single_bit(static_cast<unsigned>(straggler_length / shortest_scheduled_slice));
    return no_slice_is_too_short && groups_fill_a_cluster && every_row_is_scheduled &&
           stragglers_are_whole_classes;
  }
};

// Measured on an H100.
inline constexpr ClusterTuning kClusterTuning = {
    .single_block_length = 6 * 1024,
    .eight_block_length = 32 * 1024,
    .portable_cluster = 8,
    .scheduled_single_block_length = 12 * 1024,
    .shortest_scheduled_slice = 4 * 1024,
    .rows_per_schedule = 512,
    .scores_per_short_row = 128,
    .widest_for_pairs = 256 * 1024,
    .straggler_length = 32 * 1024,
    .straggler_blocks = 160,
    .straggler_doublings = 2,
    .prefetched_table_entries = 256 * 1024,
};

static_assert(kClusterTuning.is_sound());

}  // namespace dsa::topk
