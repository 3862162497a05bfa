// How many blocks to launch, and in what clusters. A pure function of the shapes and the device:
// the host never knows the lengths.
#pragma once

#include "kernels/topk/tuning.h"

namespace dsa::topk {

struct Layout {
  int blocks;  // For each part or deal.
  int cluster_blocks;
  int shared_bytes;
  int parts = 1;  // More than one needs a second launch to merge them.
  int deals = 0;  // With none, each row has its own cluster. See Deal in assign.cuh.
};

// `clusters_that_fit(size)` is the driver's count of clusters that can run at once.
template <class ClustersThatFit>
Layout plan_clusters(int rows, int width, ClustersThatFit clusters_that_fit) {
  const auto cluster_for_each_row = [&](int size, int parts = 1) {
    return Layout{rows * size, size, kPairedSharedBytes, parts};
  };
  const int deals = ceil_div(rows, kMostDealtRows);
  const auto dealt = [&](int clusters, int size) {
    return Layout{clusters * size, size, kPairedSharedBytes, 1, deals};
  };
  const int portable = clusters_that_fit(kPortableTeam);
  // The largest clusters are faster only while each has its multiprocessors to itself.
  const int largest = clusters_that_fit(kLargestTeam) / kBlocksPerMultiprocessor;

  const int parts = min(portable / kBlocksPerMultiprocessor / rows, kLargestTeam);
  if (width / rows >= kClusterSplitLength && parts * kPortableTeam > 2 * kLargestTeam) {
    return cluster_for_each_row(kPortableTeam, parts);
  }
  if (rows <= largest) return cluster_for_each_row(kLargestTeam);
  if (rows <= portable) return cluster_for_each_row(kPortableTeam);
  if (2 * rows <= portable * kPortableTeam) return dealt(portable, kPortableTeam);

  // From here on most rows get one block or two, and the question is how many a long one can get.
  const int pairs = clusters_that_fit(2);
  const int blocks = ceil_div(rows, deals) + kSpareBlocks;
  const int wanted = ceil_div(blocks, kPortableTeam);
  const bool large_clusters_cost_nothing = rows > pairs && wanted * deals <= portable;
  if (large_clusters_cost_nothing || (portable > 0 && width > kStragglerLength)) {
    return dealt(max(portable, wanted), kPortableTeam);
  }
  if (pairs == 0) return {rows, 1, kPairedSharedBytes};
  if (rows <= pairs) return cluster_for_each_row(2);
  return dealt(rows < 2 * pairs ? pairs : ceil_div(blocks, 2), 2);
}

inline Layout plan_without_clusters(int rows, int width, const DeviceInfo& device) {
  const int slots = device.multiprocessors * kBlocksPerMultiprocessor;
  const int parts = width < kSplitLength ? 1 : min(max(slots / rows, 1), kMaxParts);
  // A block with a multiprocessor to itself takes the whole budget, for a longer survivor list.
  const bool is_alone = rows * parts <= device.multiprocessors;
  const int budget = device.topk_shared_bytes;
  return {rows, 1, is_alone ? budget : min(budget, kPairedSharedBytes), parts};
}

template <class ClustersThatFit>
Layout plan(int rows, int width, const DeviceInfo& device, ClustersThatFit clusters_that_fit) {
  const bool has_teams =
      device.max_cluster_blocks > 1 && device.topk_shared_bytes >= kPairedSharedBytes;
  if (!has_teams) return plan_without_clusters(rows, width, device);
  const bool outlasts_any_row = rows > kMostDealtRows && width <= rows * kScoresPerShortRow;
  if (width <= kDealtSoloLength || outlasts_any_row) return {rows, 1, kPairedSharedBytes};
  return plan_clusters(rows, width, clusters_that_fit);
}

}  // namespace dsa::topk
