// The exact selection among items that lie in position order and have been tallied once.
//
//   1. Narrow: bin the crossing bin again until it is small, or is one score many times over.
//   2. Each thread takes a run of items and marks those above the crossing bin and those in it.
//   3. Settle the crossing bin: rank a small one; give a plateau's places to the lowest positions.
//   4. List the winners in order, by a prefix count.
#pragma once

#include <cmath>

#include "kernels/topk/bins.cuh"

namespace dsa::topk {

// Bit i stands for item `first + i`.
struct Marks {
  int first;
  uint64_t winners;
  uint64_t undecided;
};

// One bit for each of 16 one-byte bins that is worse than `bin`: the carry out of bin + ~`bin`.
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

// Runs are as short as the count allows, so that all warps share the work.
template <class Items>
DSA_DEVICE Marks mark_items(const Items& items, int bin) {
  const int chunks = ceil_div<uint32_t>(items.end, 16 * kThreads);
  const int first = thread_index() * chunks * 16;
  const Bytes16* bins = reinterpret_cast<const Bytes16*>(item_bins() + first);
  uint64_t not_above = 0, below = 0;
#pragma unroll
  for (int i = 0; i < kMaxItems / (16 * kThreads); ++i) {
    if (i > 0 && i >= chunks) break;
    not_above |= uint64_t{worse_than(bins[i], bin - 1)} << 16 * i;
    below |= uint64_t{worse_than(bins[i], bin)} << 16 * i;
  }
  uint64_t present = low_bits<uint64_t>(min(items.end - first, chunks * 16));
  if (first == 0) present &= ~uint64_t{0} << items.begin;
  const uint64_t above = bin > 0 ? present & ~not_above : 0;
  return {first, above, present & ~below & ~above};
}

template <class Items>
DSA_DEVICE KeyRange keys_in_bin(const Items& items, uint32_t bin) {
  float lowest = score_of(UINT32_MAX), highest = -INFINITY;  // NaN is the highest of all.
  const auto include = [&](float score) {
    lowest = min_unless_nan(lowest, score);
    highest = max_or_nan(highest, score);
  };
  for_each_vector(items, [&](int first, const Bytes16& vector) {
    const VectorBins<Items> bins = VectorBins<Items>::at(first);
#pragma unroll
    for (int i = 0; i < Items::kPerVector; ++i) {
      const uint32_t differences = bins.words[i / 4] ^ bin * 0x01010101u;
      if ((differences & kLastBin << i % 4 * 8) == 0) include(Items::element(vector, i));
    }
  });
  visit_loose_item(items, [&](int item, float score) {
    if (item_bins()[item] == bin) include(score);
  });
  return block_range(warp_range({order_key(lowest), order_key(highest)}));
}

// Leaves a bin of at most kMaxFinalists items, or else a plateau.
template <class Items, class Blocks>
DSA_DEVICE Crossing narrow(const Items& items, Blocks& team, int k, Crossing crossing) {
  KeyRange range;
  for (int round = 0; crossing.within > kMaxFinalists; ++round) [[unlikely]] {
    // A range that all know is traded too: that is the barrier between tallies, and keeps the
    // team's two mailboxes alternating.
    range = round < kMeasuredRounds ? keys_in_bin(items, crossing.bin) : block_range(range);
    range = team_range(team, range);
    if (range.lowest == range.highest) break;
    const KeyBins bins(range);
    tally(items, bins);
    crossing = find_crossing(team, items.end - items.begin, k);
    if (bins.part_all_keys()) break;
    range = bins.keys_of(crossing.bin);
  }
  return crossing;
}

// Sends this block's finalists to the other members. A warp's messages all go to one member, since
// only those travel together.
template <class Blocks>
DSA_DEVICE void trade_finalists(Blocks& team, const Crossing& crossing) {
  const int own = shared().finalists_listed;
#pragma unroll 1
  for (int i = lane_index(); i < own; i += kWarpSize) {
    uint64_t* place = shared().finalists + crossing.within_before + i;
    const uint64_t key = *place;
    team.for_members_of_warp([&](int member) {
      if (member != team.rank) team.send(Team::kOutcome, member, place, key);
    });
  }
  team.receive(Team::kOutcome, (crossing.within - own) * sizeof(uint64_t));
  team.finish(Team::kOutcome);
}

// Gives every member the whole crossing bin, as keys that no two items share. Returns where this
// thread's undecided items are in the list.
template <class Items, class Blocks>
DSA_DEVICE int list_finalists(const Items& items, Blocks& team, const Crossing& crossing,
                              const Marks& marks) {
  int first_place = crossing.within_before;
  if (marks.undecided) {
    first_place += atomicAdd(&shared().finalists_listed, count_ones(marks.undecided));
    uint64_t* place = shared().finalists + first_place;
    for_each_one(marks.undecided, [&](int bit) {
      const int item = marks.first + bit;
      const uint32_t earliness = ~static_cast<uint32_t>(team.rank * kMaxItems + item);
      *place++ = uint64_t{order_key(items[item])} << 32 | earliness;
    });
  }
  __syncthreads();
  if constexpr (Blocks::kShares) {
    if (team.size() > 1) trade_finalists(team, crossing);
  }
  return first_place;
}

// A finalist wins if fewer than `places` beat it. The fewer they are, the more lanes count for
// each.
DSA_DEVICE void rank_finalists(int count, int places) {
  constexpr int kBatch = 4;
  const int lane_bits = min(8 - bit_width(static_cast<uint32_t>(count - 1)), 3);
  static_assert(kThreads == 1 << 8 && kMaxFinalists <= kThreads);
  const int finalist = thread_index() >> lane_bits;
  const int helper = thread_index() - (finalist << lane_bits);
  const uint64_t* keys = shared().finalists;
  const uint64_t key = keys[min(finalist, count - 1)];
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
  if (helper == 0) shared().finalist_wins[finalist] = static_cast<int>(beaten_by) < places;
  __syncthreads();
}

// Both ways to settle return this thread's share of the places that went to earlier blocks.
template <class Items, class Blocks>
DSA_DEVICE int settle_by_rank(const Items& items, Blocks& team, const Crossing& crossing,
                              int places, Marks& marks) {
  int place = list_finalists(items, team, crossing, marks);
  rank_finalists(crossing.within, places);
  const uint8_t* wins = shared().finalist_wins;
  for (uint64_t left = marks.undecided; left; left &= left - 1) {
    if (wins[place++]) marks.winners |= left & (0 - left);
  }
  return thread_index() < crossing.within_before ? wins[thread_index()] : 0;
}

DSA_DEVICE int settle_by_position(const Crossing& crossing, int places, Marks& marks) {
  const int ties_before =
      crossing.within_before + block_prefix(count_ones(marks.undecided), 0).before_thread;
  marks.winners |= lowest_ones(marks.undecided, places - ties_before);
  return thread_index() == 0 ? min(crossing.within_before, places) : 0;
}

DSA_DEVICE void list_winners(const Marks& marks, const Prefix& prefix) {
  uint16_t* place = listed_winners() + (prefix.before_thread & UINT16_MAX);
  const auto list = [&](int bit) { *place++ = static_cast<uint16_t>(marks.first + bit); };
  if (((prefix.through_warp - prefix.before_warp) & UINT16_MAX) <
      kDenseWinnersPerLane * kWarpSize) {
    return for_each_one(marks.winners, list);
  }
#pragma unroll
  for (int bit = 0; bit < 64; ++bit) {
    if (bit % 16 == 0 && marks.winners >> bit == 0) break;
    if (marks.winners >> bit & 1) list(bit);
  }
}

// This block's winners are listed_winners()[0, count), and come after `before` of other blocks.
struct Winners {
  int before;
  int count;
};

// `crossing` ends the first round, and shows that the team has at least k items.
template <class Items, class Blocks>
DSA_DEVICE Winners select(const Items& items, Blocks& team, int k, Crossing crossing) {
  crossing = narrow(items, team, k, crossing);
  Marks marks = mark_items(items, crossing.bin);
  const int places = k - crossing.above;
  const int earlier = crossing.within <= kMaxFinalists
                          ? settle_by_rank(items, team, crossing, places, marks)
                          : settle_by_position(crossing, places, marks);

  // One prefix count serves two sums, in the halves of a word.
  const Prefix prefix = block_prefix(earlier << 16 | count_ones(marks.winners), 1);
  list_winners(marks, prefix);
  __syncthreads();
  return {crossing.above_before + static_cast<int>(prefix.total >> 16),
          static_cast<int>(prefix.total & UINT16_MAX)};
}

}  // namespace dsa::topk
