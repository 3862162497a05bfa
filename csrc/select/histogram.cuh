// One round of the selection: count the candidates in each bin, add up the histograms of the block
// group, and find the boundary bin, which holds the k-th best candidate.
#pragma once

#include "select/bins.cuh"
#include "select/block_group.cuh"
#include "select/candidate_buffer.cuh"
#include "select/candidates.cuh"

namespace dsa::select {

// Most candidates fall in the last bin, so its count is inferred from the total.
DSA_DEVICE void count_in(Workspace workspace, uint32_t bin) {
  uint32_t* counter = workspace->histogram + bin;
  if constexpr (kTuning.spreads_best_bin) {
    // Bin 0 wraps round, to the highest offset of all.
    const uint32_t offset = min<uint32_t>(4 * bin - 4, 4 * (kLastBin + lane_index()));
    counter =
        reinterpret_cast<uint32_t*>(reinterpret_cast<char*>(workspace->histogram + 1) + offset);
  }
  increment(counter, bin != kLastBin);
}

// The stored bins of one vector of candidates.
template <Candidates List>
struct alignas(List::kPerVector) VectorBins {
  uint32_t words[List::kPerVector / 4];

  static DSA_DEVICE VectorBins& at(Workspace workspace, int first_index) {
    return *reinterpret_cast<VectorBins*>(workspace.bins() + first_index);
  }
};

template <Candidates List, class Bins>
DSA_DEVICE void count_vector(Workspace workspace, const Bins& bins, int first_index,
                             const Bytes16& vector) {
  VectorBins<List> packed = {};
#pragma unroll
  for (int i = 0; i < List::kPerVector; ++i) {
    const uint32_t bin = bins(List::element(vector, i));
    count_in(workspace, bin);
    packed.words[i / 4] += bin << i % 4 * 8;
  }
  VectorBins<List>::at(workspace, first_index) = packed;
}

template <Candidates List, class Bins>
DSA_DEVICE void count_unaligned(Workspace workspace, const List& candidates, const Bins& bins) {
  for_each_unaligned(candidates, [&](int index, float score) {
    const uint32_t bin = bins(score);
    count_in(workspace, bin);
    workspace.bins()[index] = static_cast<uint8_t>(bin);
  });
}

template <Candidates List, class Bins>
DSA_DEVICE void count_vectors(Workspace workspace, const List& candidates, const Bins& bins) {
  for_each_vector(candidates, [&](int first, const Bytes16& vector) {
    count_vector<List>(workspace, bins, first, vector);
  });
}

// Counts each candidate in the histogram, and stores its bin.
template <Candidates List, class Bins>
DSA_DEVICE void count_candidates(Workspace workspace, const List& candidates, const Bins& bins) {
  count_vectors(workspace, candidates, bins);
  count_unaligned(workspace, candidates, bins);
}

// The same for a buffer. If its scores are in global memory, a whole batch is read without a
// branch, so that a thread waits for memory once.
template <class Score, class Bins>
DSA_DEVICE void count_buffered(const CandidateBuffer<Score>& buffer, const Bins& bins) {
  const Workspace workspace = buffer.workspace;
  if constexpr (kTuning.buffers_scores) return count_candidates(workspace, buffer, bins);
  constexpr int kBatch = kTuning.buffered_per_batch;
#pragma unroll 1
  for (int first = thread_index(); first < buffer.end; first += kBatch * kThreads) {
    float scores[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) scores[i] = buffer[min(first + i * kThreads, buffer.end - 1)];
    keep_loads_above();
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * kThreads;
      const uint32_t bin = index < buffer.end ? bins(scores[i]) : kLastBin;
      count_in(workspace, bin);
      if (index < buffer.end) workspace.bins()[index] = static_cast<uint8_t>(bin);
    }
  }
}

// A warp holds the running totals of the histogram, this many bins in each lane.
inline constexpr int kBinsPerLane = kBins / kWarpSize;
using LaneCounts = uint32_t[kBinsPerLane];

DSA_DEVICE void read_histogram(Workspace workspace, int total, LaneCounts& through) {
  Bytes16* own = reinterpret_cast<Bytes16*>(workspace->histogram + lane_index() * kBinsPerLane);
  uint32_t sum = 0;
#pragma unroll
  for (int v = 0; v < kBinsPerLane / 4; ++v) {
    const Bytes16 counts = own[v];
#pragma unroll
    for (int i = 0; i < 4; ++i) through[4 * v + i] = sum += counts.words[i];
  }
  uint32_t before_lane = warp_inclusive_sum(sum) - sum;
  if (kTuning.spreads_best_bin) before_lane += warp_sum(workspace->histogram[kBins + lane_index()]);
#pragma unroll
  for (uint32_t& count : through) count += before_lane;
  if (lane_index() == kWarpSize - 1) through[kBinsPerLane - 1] = total;
}

// Counts are sent as 16 bits, capped so that their sum over a group cannot overflow. A capped count
// still shows that it reaches k, and that its bin is too large to rank.
template <BlockGroup Group>
DSA_DEVICE void send_histogram(const Group& group, const LaneCounts& through) {
  constexpr uint32_t kCap = UINT16_MAX / kMaxGroupBlocks;
  static_assert(kBinsPerLane == 8 || !Group::kCanShare || !kHasClusters, "a lane sends 16 bytes");
  static_assert(kCap > kMaxK + kMaxBoundaryCandidates);
  Bytes16 message = {};
#pragma unroll
  for (int i = 0; i < kBinsPerLane; ++i)
    message.words[i / 2] += min(through[i], kCap) << i % 2 * 16;
  uint16_t* place = group.exchange().counts_through_bin[group.member] + lane_index() * kBinsPerLane;
  group.for_members_of_warp(
      [&](int member) { group.send(Group::kHistograms, member, place, message); });
}

template <BlockGroup Group>
DSA_DEVICE void sum_group_histograms(const Group& group, LaneCounts& through) {
  group.receive(Group::kHistograms, group.size() * kBins * sizeof(uint16_t));
  Bytes16 sums = {};
  const auto add = [&](int first, int end) {
#pragma unroll
    for (int member = first; member < end; ++member) {
      const Bytes16 counts = reinterpret_cast<const Bytes16*>(
          group.exchange().counts_through_bin[member])[lane_index()];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.words[i] += counts.words[i];
    }
  };
  add(0, 2);
#pragma unroll
  for (int half = 2; half < kMaxGroupBlocks; half *= 2) {
    if (group.size() > half) add(half, 2 * half);
  }
#pragma unroll
  for (int i = 0; i < kBinsPerLane; ++i) through[i] = sums.words[i / 2] >> i % 2 * 16 & UINT16_MAX;
}

// Each bin is packed as the unsigned pair (running total - k, bin). A total below k wraps round, so
// the least pair is the boundary bin's and the greatest is that of the bin before it.
DSA_DEVICE Boundary locate(const LaneCounts& through, int k) {
  KeyRange pairs;
#pragma unroll
  for (int i = 0; i < kBinsPerLane; ++i) {
    pairs.include((through[i] - k) * kBins + lane_index() * kBinsPerLane + i);
  }
  pairs = warp_range(pairs);
  const int surplus = static_cast<int>(pairs.lowest) >> 8;
  const int shortage = static_cast<int>(pairs.highest) >> 8;
  if (surplus < 0) return {kBins, 0, 0, 0, 0};
  const int above = shortage < 0 ? k + shortage : 0;
  return {static_cast<int>(pairs.lowest % kBins), above, k + surplus - above, 0, 0};
}

template <BlockGroup Group>
DSA_DEVICE void count_earlier_blocks(const Group& group, Boundary& boundary) {
  uint32_t above = 0, reached = 0;
  if (lane_index() < group.member && boundary.bin < kBins) {
    const uint16_t* through = group.exchange().counts_through_bin[lane_index()];
    above = boundary.bin > 0 ? through[boundary.bin - 1] : 0;
    reached = through[boundary.bin];
  }
  boundary.above_before = warp_sum(above);
  boundary.within_before = warp_sum(reached - above);
}

DSA_DEVICE void publish(Workspace workspace, const Boundary& boundary) {
  if (lane_index() > 0) return;
  workspace->boundary = boundary;
  workspace->boundary_keys_listed = 0;
}

// Every warp sends to a member or two, and the first adds up what arrives.
template <BlockGroup Group>
DSA_DEVICE void find_group_boundary(Workspace workspace, Group& group, int total, int k) {
  LaneCounts through;
  read_histogram(workspace, total, through);
  send_histogram(group, through);
  if (warp_index() == 0) {
    sum_group_histograms(group, through);
    Boundary boundary = locate(through, k);
    count_earlier_blocks(group, boundary);
    publish(workspace, boundary);
  }
  group.finish(Group::kHistograms);
}

// Ends a round in which this block counted `total` candidates. Another barrier must come before the
// next round counts any.
template <BlockGroup Group>
DSA_DEVICE Boundary find_boundary(Workspace workspace, Group& group, int total, int k) {
  __syncthreads();
  if (group.size() > 1) {
    if constexpr (Group::kCanShare) find_group_boundary(workspace, group, total, k);
  } else if (warp_index() == 0) {
    LaneCounts through;
    read_histogram(workspace, total, through);
    publish(workspace, locate(through, k));
  }
  __syncthreads();
  workspace.clear_histogram();
  return workspace->boundary;
}

}  // namespace dsa::select
