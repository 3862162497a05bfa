// The shared memory that the selection uses. Its caller decides where that lies.
//
//   Workspace                                                  bytes
//     BlockState            histogram, boundary bin, sums      sizeof(BlockState)
//     then, for a direct slice:
//       bins                one for each candidate             kMaxCandidates
//     or, for a streamed slice, the CandidateBuffer:
//       bins                one for each candidate             capacity
//       positions           int32                              4 * capacity
//       scores              float, if Tuning::buffers_scores   4 * capacity
//     The list of winners, as uint16, overwrites the bins once they have been read.
//
//   GroupExchange           only where blocks share a row      sizeof(GroupExchange)
//     Other blocks write it, so it has the same address in every block of the cluster. They also
//     write BlockState::boundary_keys.
#pragma once

#include "select/constants.h"
#include "select/keys.cuh"
#include "select/tuning.h"

namespace dsa::select {

static_assert(kThreads == kWarps * kWarpSize);

// The bins, and then each lane's part of the count of bin 0, if that is spread.
inline constexpr int kCounters = kBins + (kTuning.spreads_best_bin ? kWarpSize : 0);
static_assert(kCounters <= kThreads, "each thread clears one");

// The bin that holds the k-th best candidate of a block group.
struct Boundary {
  int bin;           // kBins if the group has fewer than k candidates.
  int above;         // Candidates in better bins, which all win.
  int within;        // Candidates in this bin.
  int above_before;  // The same two counts over the blocks ahead of this one.
  int within_before;
};

struct alignas(16) BlockState {
  uint32_t histogram[kCounters];  // All zero between rounds.
  uint64_t boundary_keys[kMaxBoundaryCandidates];
  uint8_t boundary_wins[kMaxBoundaryCandidates];
  uint32_t warp_totals[2][kWarps];
  KeyRange warp_ranges[kWarps];
  Boundary boundary;
  uint32_t boundary_keys_listed;
};

struct Workspace {
  static constexpr int kBytesPerBuffered =
      sizeof(uint8_t) + sizeof(int32_t) + (kTuning.buffers_scores ? sizeof(float) : 0);
  // Enough for direct slices.
  static constexpr int kDirectBytes = sizeof(BlockState) + kMaxCandidates;
  // Enough for any slice: a full buffer must hold more than k, so that compacting it makes room.
  static constexpr int kLeastBytes =
      max<int>(kDirectBytes, sizeof(BlockState) + 2 * kMaxK * kBytesPerBuffered);

  // The capacity of the candidate buffer in a workspace of this size.
  static constexpr int buffer_capacity(int bytes) {
    return min<int>((bytes - sizeof(BlockState)) / kBytesPerBuffered / 32 * 32, kMaxCandidates);
  }

  int offset;  // In the block's dynamic shared memory. A multiple of 16.

  DSA_DEVICE BlockState* operator->() const {
    return reinterpret_cast<BlockState*>(shared_memory() + offset);
  }
  DSA_DEVICE uint8_t* bins() const { return shared_memory() + offset + sizeof(BlockState); }
  DSA_DEVICE uint16_t* winners() const { return reinterpret_cast<uint16_t*>(bins()); }

  // Every thread calls this once before the block's first selection.
  DSA_DEVICE void clear_histogram() const {
    if (kCounters == kThreads || thread_index() < kCounters) (*this)->histogram[thread_index()] = 0;
  }
};

struct alignas(16) GroupExchange {
  uint16_t counts_through_bin[kMaxGroupBlocks][kBins];
  KeyRange ranges[kMaxGroupBlocks];
  TransactionBarrier barriers[2];

  // Every thread calls this once. A block barrier and a cluster barrier must follow.
  DSA_DEVICE void open() {
    if (thread_index() == 0) {
      for (TransactionBarrier& barrier : barriers) init_barrier(barrier);
    }
  }
};

}  // namespace dsa::select
