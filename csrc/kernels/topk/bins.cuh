// One round of the selection: put every item in a bin, and find the bin that holds the k-th.
//
// Bin 0 is the best. Exactness needs only that a higher score never gets a worse bin, and that
// equal scores share one. Where the edges lie decides how many items the crossing bin holds.
#pragma once

#include <cmath>

#include "kernels/topk/slice.cuh"
#include "kernels/topk/team.cuh"

namespace dsa::topk {

inline constexpr uint32_t kLastBin = kBins - 1;

// Infinities, NaN and the huge values that masks and forced tokens use would stretch linear bins.
DSA_DEVICE bool is_moderate(uint32_t key) {
  constexpr uint32_t kZero = 0x80000000u, kHuge = 0x6f800000u;  // The bits of 2^96.
  return key - (kZero - kHuge) <= 2 * kHuge;
}

// Equal steps of key from the top of a range down, with bin 0 for NaN and all that lies above. A
// round narrows any range by seven bits or more, so five rounds leave a single key.
struct KeyBins {
  static constexpr uint32_t kSteps = kBins - 2;  // An end bin lies on either side.

  uint32_t top_key;
  int shift;

  DSA_DEVICE explicit KeyBins(KeyRange keys) : top_key(min(keys.highest, order_key(INFINITY))) {
    const uint32_t span = top_key - keys.lowest;
    shift = max(bit_width(span) - 8, 0);
    if (span >> shift >= kSteps) ++shift;
  }

  static DSA_DEVICE bool part_all_keys(KeyRange keys) { return KeyBins(keys).shift == 0; }

  DSA_DEVICE uint32_t operator()(float score) const {
    const uint32_t step = (top_key - number_key(score)) >> shift;
    return score <= score_of(top_key) ? min(step + 1, kLastBin) : 0;
  }
};

// Equal steps of score, in two instructions. NaN saturates to bin 0.
struct LinearBins {
  float scale;
  float bias;

  // Both bounds are finite, and `top` is the higher.
  DSA_DEVICE LinearBins(float top, float bottom)
      : scale(min(rough_reciprocal(top - bottom), 0x1p100f)), bias(top * scale) {}

  // Whether these bins would narrow a range about as well as KeyBins.
  static DSA_DEVICE bool suit(KeyRange keys) {
    const uint32_t span = keys.highest - keys.lowest;
    const float size = std::abs(score_of(keys.lowest));
    // Within these sizes the scale is neither capped nor lost to underflow.
    return span >= KeyBins::kSteps && span < kWidestLinearRange && size > 0x1p-75f &&
           size < 0x1p96f;
  }

  // Keeps the range out of the end bins, where it would join all that lies beyond it.
  static DSA_DEVICE LinearBins inside_ends(KeyRange keys) {
    const float top = score_of(keys.highest), bottom = score_of(keys.lowest);
    const float margin = (top - bottom) * (4.0f / kBins);
    return {top + margin, bottom - margin};
  }

  DSA_DEVICE uint32_t operator()(float score) const {
    const float depth = saturate(fused_multiply_add(score, -scale, bias));
    // A denormal's bits are its multiple of the least one, so this product rounds to a bin.
    return bit_cast<uint32_t>(depth * bit_cast<float>(uint32_t{kLastBin}));
  }

  // The same top, with the bins down to `bin` spread over them all.
  DSA_DEVICE LinearBins stretched_to(int bin) const {
    const float factor = kLastBin * rough_reciprocal(bin + 1);
    LinearBins stretched = *this;
    stretched.scale *= factor;
    stretched.bias *= factor;
    return stretched;
  }

  // A score a little below all of `bin`.
  DSA_DEVICE float below(int bin) const {
    return score_of(order_key((bias - (bin + 1) * (1.0f / kLastBin)) * rough_reciprocal(scale)) -
                    4);
  }
};

// Most items fall in the last bin, so its count is inferred from the total.
DSA_DEVICE void count_in(uint32_t bin) { increment(&shared().histogram[bin], bin != kLastBin); }

// Items have `begin` and `end`, a score at each index between, and `vectors()`: the part of that
// range which can be read 16 bytes at a time.

// The items before and after the whole vectors, one for each of the first few threads.
template <class Items, class Visitor>
DSA_DEVICE void visit_loose_item(const Items& items, Visitor visit) {
  const auto whole = items.vectors();
  const int index = items.begin + thread_index();
  const int item = index < whole.begin ? index : index + (whole.end - whole.begin);
  if (item < items.end) [[unlikely]]
    visit(item, items[item]);
}

template <class Items, class Visitor>
DSA_DEVICE void for_each_vector(const Items& items, Visitor visit) {
  constexpr int kStride = kThreads * Items::kPerVector;
  constexpr int kBatch = 16 / Items::kPerVector;
  const auto whole = items.vectors();
#pragma unroll 1
  for (int first = whole.begin + thread_index() * Items::kPerVector; first < whole.end;
       first += kBatch * kStride) {
    Bytes16 vectors[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      vectors[i] = items.vector_at(min(first + i * kStride, whole.end - Items::kPerVector));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kStride < whole.end) visit(first + i * kStride, vectors[i]);
    }
  }
}

template <class Items>
struct alignas(Items::kPerVector) VectorBins {
  uint32_t words[Items::kPerVector / 4];

  static DSA_DEVICE VectorBins& at(int first_item) {
    return *reinterpret_cast<VectorBins*>(item_bins() + first_item);
  }
};

template <class Items, class Bins>
DSA_DEVICE void tally_vector(const Bins& bins, int first_item, const Bytes16& vector) {
  VectorBins<Items> packed = {};
#pragma unroll
  for (int i = 0; i < Items::kPerVector; ++i) {
    const uint32_t bin = bins(Items::element(vector, i));
    count_in(bin);
    packed.words[i / 4] += bin << i % 4 * 8;
  }
  VectorBins<Items>::at(first_item) = packed;
}

template <class Items, class Bins>
DSA_DEVICE void tally_loose(const Items& items, const Bins& bins) {
  visit_loose_item(items, [&](int item, float score) {
    const uint32_t bin = bins(score);
    count_in(bin);
    item_bins()[item] = static_cast<uint8_t>(bin);
  });
}

template <class Items, class Bins>
DSA_DEVICE void tally_vectors(const Items& items, const Bins& bins) {
  for_each_vector(
      items, [&](int first, const Bytes16& vector) { tally_vector<Items>(bins, first, vector); });
}

template <class Items, class Bins>
DSA_DEVICE void tally(const Items& items, const Bins& bins) {
  tally_vectors(items, bins);
  tally_loose(items, bins);
}

// A warp holds the running totals of the histogram, this many bins in each lane.
inline constexpr int kBinsPerLane = kBins / kWarpSize;
using LaneCounts = uint32_t[kBinsPerLane];

DSA_DEVICE void read_histogram(int items, LaneCounts& through) {
  Bytes16* own = reinterpret_cast<Bytes16*>(shared().histogram + lane_index() * kBinsPerLane);
  uint32_t sum = 0;
#pragma unroll
  for (int v = 0; v < kBinsPerLane / 4; ++v) {
    const Bytes16 counts = own[v];

#pragma unroll
    for (int i = 0; i < 4; ++i) through[4 * v + i] = sum += counts.words[i];
  }
  const uint32_t before_lane = warp_inclusive_sum(sum) - sum;
#pragma unroll
  for (uint32_t& count : through) count += before_lane;
  if (lane_index() == kWarpSize - 1) through[kBinsPerLane - 1] = items;
}

// Counts travel as 16 bits, cut to a size whose sum over a team cannot carry. A cut count still
// tells all that matters: it reaches k, and its bin is too large to rank.
template <class Blocks>
DSA_DEVICE void send_histogram(const Blocks& team, const LaneCounts& through) {
  constexpr uint32_t kCut = UINT16_MAX / kLargestTeam;
  static_assert(kCut > kMaxK + kMaxFinalists);
  Bytes16 message = {};
#pragma unroll
  for (int i = 0; i < kBinsPerLane; ++i)
    message.words[i / 2] += min(through[i], kCut) << i % 2 * 16;
  uint16_t* place = team_shared().counts_through_bin[team.rank] + lane_index() * kBinsPerLane;
  team.for_members_of_warp(
      [&](int member) { team.send(Team::kHistograms, member, place, message); });
}

template <class Blocks>
DSA_DEVICE void sum_team_histograms(const Blocks& team, LaneCounts& through) {
  team.receive(Team::kHistograms, team.size() * kBins * sizeof(uint16_t));
  Bytes16 sums = {};
  const auto add = [&](int first, int end) {
#pragma unroll
    for (int member = first; member < end; ++member) {
      const Bytes16 counts =
          reinterpret_cast<const Bytes16*>(team_shared().counts_through_bin[member])[lane_index()];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.words[i] += counts.words[i];
    }
  };
  add(0, 2);
#pragma unroll
  for (int half = 2; half < kLargestTeam; half *= 2) {
    if (team.size() > half) add(half, 2 * half);
  }
#pragma unroll
  for (int i = 0; i < kBinsPerLane; ++i) through[i] = sums.words[i / 2] >> i % 2 * 16 & UINT16_MAX;
}

// Each bin becomes (count - k, bin). Counts short of k wrap round to the top, so the least of
// these is the crossing bin and the greatest is the one before it.
DSA_DEVICE Crossing locate(const LaneCounts& through, int k) {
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

template <class Blocks>
DSA_DEVICE void count_earlier_blocks(const Blocks& team, Crossing& crossing) {
  uint32_t above = 0, reached = 0;
  if (lane_index() < team.rank && crossing.bin < kBins) {
    const uint16_t* through = team_shared().counts_through_bin[lane_index()];
    above = crossing.bin > 0 ? through[crossing.bin - 1] : 0;
    reached = through[crossing.bin];
  }
  crossing.above_before = warp_sum(above);
  crossing.within_before = warp_sum(reached - above);
}

DSA_DEVICE void publish(const Crossing& crossing) {
  if (lane_index() > 0) return;
  shared().crossing = crossing;
  shared().finalists_listed = 0;
}

// Every warp sends to a member or two, and the first adds up what arrives.
template <class Blocks>
DSA_DEVICE void find_team_crossing(Blocks& team, int items, int k) {
  LaneCounts through;
  read_histogram(items, through);
  send_histogram(team, through);
  if (warp_index() == 0) {
    sum_team_histograms(team, through);
    Crossing crossing = locate(through, k);
    count_earlier_blocks(team, crossing);
    publish(crossing);
  }
  team.finish(Team::kHistograms);
}

DSA_DEVICE void clear_histogram() {
  static_assert(kThreads == kBins);
  shared().histogram[thread_index()] = 0;
}

// Ends a round in which this block tallied `items` items. Another barrier must come before the
// next tally.
template <class Blocks>
DSA_DEVICE Crossing find_crossing(Blocks& team, int items, int k) {
  __syncthreads();
  if (team.size() > 1) {
    if constexpr (Blocks::kShares) find_team_crossing(team, items, k);
  } else if (warp_index() == 0) {
    LaneCounts through;
    read_histogram(items, through);
    publish(locate(through, k));
  }
  __syncthreads();
  clear_histogram();
  return shared().crossing;
}

}  // namespace dsa::topk
