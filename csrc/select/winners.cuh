// The exact selection among candidates that have been counted once.
//
//   1. Mark the candidates above the boundary bin, and those in it.
//   2. Settle the boundary bin: rank a small one, or take a plateau's lowest positions.
//   3. List the winners in position order, by a prefix sum.
#pragma once

#include <bit>
#include <type_traits>

#include "select/candidate_list.cuh"
#include "select/histogram.cuh"

namespace dsa::select {

// Bit i stands for candidate `first + i`.
struct Marks {
  using Mask = std::conditional_t<kMaxCandidates == 32 * kThreads, uint32_t, uint64_t>;

  int first;
  Mask winners;
  Mask undecided;
};

// Bit i tells whether the i-th of 16 one-byte bins is worse than `bin`. That is when adding
// kLastBin - `bin` to it carries.
DSA_DEVICE uint32_t worse_than(const Bytes16& bins, int bin) {
  constexpr uint32_t kTops = 0x80808080u;
  constexpr uint32_t kGatherTops = 0x00204081u;  // Moves bits 7, 15, 23 and 31 to 28, 29, 30, 31.
  const uint32_t addend = (kLastBin - bin) * 0x01010101u;
  uint32_t worse = 0;
#pragma unroll
  for (int i = 3; i >= 0; --i) {
    const uint32_t word = bins.words[i];
    const uint32_t low_sum = (word & ~kTops) + (addend & ~kTops);
    const uint32_t carries = ((word & addend) | (low_sum & (word | addend))) & kTops;
    worse = worse << 4 | carries * kGatherTops >> 28;
  }
  return worse;
}

// Each thread marks a run of candidates. Runs are as short as the count allows, so that all warps
// share the work.
template <Candidates List>
DSA_DEVICE Marks mark_candidates(Workspace workspace, const List& candidates, int bin) {
  const int chunks = ceil_div<uint32_t>(candidates.end, 16 * kThreads);
  const int first = thread_index() * chunks * 16;
  const Bytes16* bins = reinterpret_cast<const Bytes16*>(workspace.bins() + first);
  using Mask = Marks::Mask;
  Mask not_above = 0, below = 0;
#pragma unroll 1
  for (int i = chunks - 1; i >= 0; --i) {
    not_above = not_above << 16 | worse_than(bins[i], bin - 1);
    below = below << 16 | worse_than(bins[i], bin);
  }
  Mask present = low_bits<Mask>(min(candidates.end - first, chunks * 16));
  if (first == 0) present &= ~Mask{0} << candidates.begin;
  const Mask above = bin > 0 ? present & ~not_above : 0;
  return {first, above, present & ~below & ~above};
}

// Sends this block's boundary candidates to the other members. A warp's messages all go to one
// member, since only those travel together.
template <BlockGroup Group>
DSA_DEVICE void exchange_boundary(Workspace workspace, Group& group, const Boundary& boundary) {
  const int own = workspace->boundary_keys_listed;
#pragma unroll 1
  for (int i = lane_index(); i < own; i += kWarpSize) {
    uint64_t* place = workspace->boundary_keys + boundary.within_before + i;
    const uint64_t key = *place;
    group.for_members_of_warp([&](int member) {
      if (member != group.member) group.send(Group::kOutcome, member, place, key);
    });
  }
  group.receive(Group::kOutcome, (boundary.within - own) * sizeof(uint64_t));
  group.finish(Group::kOutcome);
}

// Gives every member the whole boundary bin, as keys that no two candidates share. Returns where
// this thread's undecided candidates are in the list.
template <Candidates List, BlockGroup Group>
DSA_DEVICE int list_boundary(Workspace workspace, const List& candidates, Group& group,
                             const Boundary& boundary, const Marks& marks) {
  static_assert(kTuning.buffers_scores || !Group::kCanShare);
  int first_place = boundary.within_before;
  if (marks.undecided) {
    first_place += atomicAdd(&workspace->boundary_keys_listed, count_ones(marks.undecided));
    uint64_t* place = workspace->boundary_keys + first_place;
    for_each_one(marks.undecided, [&](int bit) {
      const int index = marks.first + bit;
      const uint32_t earliness = ~static_cast<uint32_t>(group.member * kMaxCandidates + index);
      const uint32_t key = kTuning.buffers_scores ? order_key(candidates[index]) : 0;
      *place++ = uint64_t{key} << 32 | earliness;
    });
  }
  __syncthreads();
  if constexpr (!kTuning.buffers_scores) {
    // The scores are in global memory. With one for each thread, all are read at once.
    if (thread_index() < boundary.within) {
      uint64_t& entry = workspace->boundary_keys[thread_index()];
      entry |= uint64_t{order_key(candidates[~static_cast<uint32_t>(entry)])} << 32;
    }
    __syncthreads();
  }
  if constexpr (Group::kCanShare) {
    if (group.size() > 1) exchange_boundary(workspace, group, boundary);
  }
  return first_place;
}

// A boundary candidate wins if fewer than `wanted` others beat it. Up to eight lanes share the
// counting for one candidate, if there are few enough.
DSA_DEVICE void rank_boundary(Workspace workspace, int count, int wanted) {
  constexpr int kBatch = 4;
  constexpr int kThreadBits = std::countr_zero(unsigned{kThreads});
  const int lane_bits = min(kThreadBits - bit_width(static_cast<uint32_t>(count - 1)), 3);
  const int own = thread_index() >> lane_bits;
  const int helper = thread_index() - (own << lane_bits);
  const uint64_t* keys = workspace->boundary_keys;
  const uint64_t key = keys[min(own, count - 1)];
  uint32_t beaten_by = 0;
#pragma unroll 1
  for (int first = helper * kBatch; first < count; first += kBatch << lane_bits) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) beaten_by += (keys[first + i] > key) & (first + i < count);
  }
#pragma unroll
  for (int bit = 0; bit < 3; ++bit) {
    const uint32_t of_helper = shuffle_xor(beaten_by, 1 << bit);
    if (bit < lane_bits) beaten_by += of_helper;
  }
  if (helper == 0) workspace->boundary_wins[own] = static_cast<int>(beaten_by) < wanted;
  __syncthreads();
}

// Both ways to settle give the boundary bin `wanted` winners. They return a number whose sum over
// the block is how many of those are in earlier blocks.
template <Candidates List, BlockGroup Group>
DSA_DEVICE int settle_by_rank(Workspace workspace, const List& candidates, Group& group,
                              const Boundary& boundary, int wanted, Marks& marks) {
  int place = list_boundary(workspace, candidates, group, boundary, marks);
  rank_boundary(workspace, boundary.within, wanted);
  const uint8_t* wins = workspace->boundary_wins;
  for (Marks::Mask left = marks.undecided; left; left &= left - 1) {
    if (wins[place++]) marks.winners |= left & (0 - left);
  }
  return thread_index() < boundary.within_before ? wins[thread_index()] : 0;
}

DSA_DEVICE int settle_by_position(Workspace workspace, const Boundary& boundary, int wanted,
                                  Marks& marks) {
  const int ties_before = boundary.within_before +
                          block_prefix(workspace, count_ones(marks.undecided), 0).before_thread;
  marks.winners |= lowest_ones(marks.undecided, wanted - ties_before);
  return thread_index() == 0 ? min(boundary.within_before, wanted) : 0;
}

DSA_DEVICE void list_winners(Workspace workspace, const Marks& marks, const Prefix& prefix) {
  uint16_t* place = workspace.winners() + (prefix.before_thread & UINT16_MAX);
  const auto list = [&](int bit) { *place++ = static_cast<uint16_t>(marks.first + bit); };
  if (((prefix.through_warp - prefix.before_warp) & UINT16_MAX) <
      kTuning.dense_winners_per_lane * kWarpSize) {
    return for_each_one(marks.winners, list);
  }
  int first = marks.first;
#pragma unroll 1
  for (Marks::Mask left = marks.winners; left; left >>= 16, first += 16) {
#pragma unroll
    for (int bit = 0; bit < 16; ++bit) {
      if (left >> bit & 1) *place++ = static_cast<uint16_t>(first + bit);
    }
  }
}

// This block's winners are the candidates that the first `count` of Workspace::winners() name.
// Earlier blocks of its group have `before` winners.
struct Winners {
  int before;
  int count;
};

// The group has at least k candidates. Their boundary bin has at most kMaxBoundaryCandidates, or
// else is a plateau.
template <class Score, BlockGroup Group>
DSA_DEVICE Winners select_winners(const CandidateList<Score>& candidates, Group& group, int k,
                                  Boundary boundary) {
  const Workspace workspace = candidates.workspace;
  Marks marks = mark_candidates(workspace, candidates, boundary.bin);
  const int wanted = k - boundary.above;
  const int earlier = boundary.within <= kMaxBoundaryCandidates
                          ? settle_by_rank(workspace, candidates, group, boundary, wanted, marks)
                          : settle_by_position(workspace, boundary, wanted, marks);

  // One prefix count serves two sums, in the halves of a word.
  const Prefix prefix = block_prefix(workspace, earlier << 16 | count_ones(marks.winners), 1);
  list_winners(workspace, marks, prefix);
  __syncthreads();
  return {boundary.above_before + static_cast<int>(prefix.total >> 16),
          static_cast<int>(prefix.total & UINT16_MAX)};
}

}  // namespace dsa::select
