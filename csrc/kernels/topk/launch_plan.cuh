// How many blocks to launch, and in what clusters. It depends on the shapes and the device alone,
// because the host never knows the lengths.
//
// So most launches lose on some batch. One is kept only if it gains 5% on a batch that servers
// send. These are the time without it over the time with it, on an H100, for normal fp32 scores and
// k = 2048. Decode is timed in a layer, by default in a buffer 128K wide, and prefill in a loop.
//
//   Launch                           In its place      Gains most            Gains least
//   The lean kernel, to 16K wide     The usual kernel  1.48 prefill 2048x4K  0.98 prefill 4096x16K
//   A block a row, to 12K wide       Clusters          1.22 128x8K in 8K     1.04 8x8K in 8K
//     over 132 rows, to 32K wide     Stragglers        1.23 256x8K in 32K    1.16 256x32K in 32K
//     over 512 rows                  Stragglers        1.09 prefill 1024x64K 0.85 packed extends
//   Clusters of 16, to 7 rows        Clusters of 8     1.37 1x1M             0.95 1x32K
//   Clusters of 8, to 30 rows        The schedule      1.12 8x8K             1.01 24x8K
//   The schedule, to 120 rows        Clusters of 2     1.76 63x8K+128K       0.84 64x32K
//   Clusters of 2, to 132 rows       Stragglers        1.30 128x32K          0.65 127x8K+128K
//   Stragglers                       A block a row     4.27 255x8K+1M        0.85 256x8K
//     a third launch, over 264 rows  The second        1.14 384x8K           0.98 512x32K
//   Parts, with clusters off         A block a row     3.46 1x1M             0.81 8x8K
//
// With clusters no row is split into parts. That would lose up to 1M scores, the longest context
// that servers send, and gain 1.07 at 2M and 3.0 at 16M.
#pragma once

#include "kernels/topk/tuning.h"
#include "select/threshold.cuh"

namespace dsa::topk {

// Which rows a launch with clusters takes. See schedule.cuh.
enum class Duty {
  kClusterForEachRow,
  kScheduledRows,
  kStragglers,
  // These two follow kStragglers, with a block for each row. The second leaves out short rows.
  kOtherRows,
  kOtherLongRows,
};

DSA_HOST_DEVICE constexpr bool takes_every_row(Duty duty) {
  return duty == Duty::kClusterForEachRow || duty == Duty::kScheduledRows;
}

DSA_HOST_DEVICE constexpr bool follows_stragglers(Duty duty) {
  return duty == Duty::kOtherRows || duty == Duty::kOtherLongRows;
}

struct LaunchPlan {
  int blocks;  // For each schedule.
  int cluster_blocks;
  int shared_bytes;
  int total_parts = 0;  // Of all rows. With any, a second launch merges. See split.cuh.
  Duty duty = Duty::kClusterForEachRow;
  int schedules = 0;
  bool parts_start_first = false;  // Before the blocks of the rows. See assign_parts.cuh.
};

// `clusters_that_fit(size)` is the driver's count of clusters that can run at once.
template <class ClustersThatFit>
LaunchPlan plan_clusters(int rows, int width, ClustersThatFit clusters_that_fit) {
  constexpr int kLargest = select::kMaxGroupBlocks, kPortable = kClusterTuning.portable_cluster;
  const auto cluster_for_each_row = [&](int size) {
    return LaunchPlan{rows * size, size, kTuning.paired_shared_bytes};
  };
  const int schedules = ceil_div(rows, kClusterTuning.rows_per_schedule);
  const auto scheduled = [&](Duty duty, int clusters) {
    const int blocks = ceil_div(clusters, schedules) * kPortable;
    return LaunchPlan{blocks, kPortable, kTuning.paired_shared_bytes, 0, duty, schedules};
  };
  const int portable = clusters_that_fit(kPortable);

  // The largest clusters are faster only while each has its multiprocessors to itself.
  if (rows <= portable && rows <= clusters_that_fit(kLargest) / kTuning.blocks_per_multiprocessor) {
    return cluster_for_each_row(kLargest);
  }
  if (rows <= portable) return cluster_for_each_row(kPortable);
  if (2 * rows <= portable * kPortable && schedules == 1) {
    return scheduled(Duty::kScheduledRows, portable);
  }

  // From here on most rows get one block or two, and the question is how many a long one can get.
  if ((portable == 0 || width <= kClusterTuning.widest_for_pairs) && rows <= clusters_that_fit(2)) {
    return cluster_for_each_row(2);
  }
  if (portable == 0 || width <= kClusterTuning.straggler_length) return cluster_for_each_row(1);
  return scheduled(Duty::kStragglers, min(portable, kClusterTuning.straggler_blocks / kPortable));
}

// The shared memory of each of a launch's blocks, without clusters.
inline int shared_bytes_for(int blocks, int width, int k, const DeviceInfo& device) {
  // A block with a multiprocessor to itself takes the whole budget, for a larger candidate buffer.
  if (blocks <= device.multiprocessors) return device.topk_shared_bytes;
  const int wanted = min(device.topk_shared_bytes, kTuning.paired_shared_bytes);
  const int fitting = device.multiprocessor_shared_bytes / kTuning.blocks_per_multiprocessor;
  // Where less fits beside the other blocks, overlapping with others is not worth an overflowing
  // buffer.
  const bool is_enough =
      fitting >= select::Workspace::kLeastBytes &&
      select::Workspace::buffer_capacity(fitting) >= select::ordinary_candidates(width, k);
  return is_enough ? min(fitting, wanted) : wanted;
}

inline LaunchPlan plan_without_clusters(const Params& params, const DeviceInfo& device) {
  const int rows = params.rows, width = params.width;
  const int most_total_parts = device.multiprocessors * kTuning.parts_per_multiprocessor;
  const int from_width =
      2 * rows <= most_total_parts ? kTuning.split_length : kTuning.full_batch_split_length;
  const bool splits = width >= from_width && rows <= kTuning.most_split_rows;
  const int total_parts = splits ? min(rows * kTuning.most_parts, most_total_parts) : 0;
  const int shared_bytes = shared_bytes_for(rows + total_parts, width, params.k, device);
  const int resident_blocks =
      device.multiprocessors * min(max(device.multiprocessor_shared_bytes / shared_bytes, 1),
                                   kTuning.blocks_per_multiprocessor);
  // Most calls have no long row, so the blocks for parts go last, unless one would then have to
  // wait.
  return {.blocks = rows,
          .cluster_blocks = 1,
          .shared_bytes = shared_bytes,
          .total_parts = total_parts,
          .parts_start_first = rows + kTuning.most_parts > resident_blocks};
}

template <class ClustersThatFit>
LaunchPlan plan_launch(const Params& params, const DeviceInfo& device,
                       ClustersThatFit clusters_that_fit) {
  const int rows = params.rows, width = params.width;
  const bool has_clusters =
      device.max_cluster_blocks > 1 && device.topk_shared_bytes >= kTuning.paired_shared_bytes;
  if (!has_clusters) return plan_without_clusters(params, device);
  // With starts, the width is that of many requests side by side, and says little of any one row.
  const bool outlasts_any_row =
      rows > kClusterTuning.rows_per_schedule &&
      (params.starts || width <= rows * kClusterTuning.scores_per_short_row);
  if (width <= kClusterTuning.scheduled_single_block_length || outlasts_any_row) {
    return {rows, 1, kTuning.paired_shared_bytes};
  }
  return plan_clusters(rows, width, clusters_that_fit);
}

}  // namespace dsa::topk
