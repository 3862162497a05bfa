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
inline constexpr uint32_t kKeyOfZero = 0x80000000u;

// Infinities, NaN and the huge values that masks and forced tokens use would stretch linear bins.
DSA_DEVICE bool is_moderate(uint32_t key) {
  constexpr uint32_t kHuge = 0x6f800000u;  // The bits of 2^96.
  return key - (kKeyOfZero - kHuge) <= 2 * kHuge;
}

// A key's digit is its bits from `shift` up. Each digit of a range has a bin, and the end bins take
// all beyond. A round narrows any range by seven bits or more, so five rounds leave a single key.
class KeyBins {
 public:
  // The range starts at a number, not at NaN.
  DSA_DEVICE explicit KeyBins(KeyRange keys) {
    shift = max(bit_width(keys.highest - keys.lowest) - 8, 0);
    if ((keys.highest >> shift) - (keys.lowest >> shift) >= kBins - 2) ++shift;
    digit_of_bin_0 = (keys.highest >> shift) + 1;
    above = min(keys.highest | low_mask(), UINT32_MAX - 1) + 1;
    below = score_of(max(keys.lowest & ~low_mask(), order_key(-INFINITY) + 1) - 1);
  }

  DSA_DEVICE bool part_all_keys() const { return shift == 0; }

  // Spans the keys of a bin between the ends. Every key past infinity's is the one key of NaN.
  DSA_DEVICE KeyRange keys_of(uint32_t bin) const {
    const uint32_t lowest = (digit_of_bin_0 - bin) << shift;
    return {lowest > order_key(INFINITY) ? UINT32_MAX : lowest, lowest | low_mask()};
  }

  // Keys are counted from that of zero here, which makes a positive score's bits its key.
  DSA_DEVICE uint32_t operator()(float score) const {
    const int32_t bits = bit_cast<int32_t>(max_or_nan(score, below));
    const int32_t key = min<int32_t>(bits < 0 ? INT32_MIN - bits : bits, above - kKeyOfZero);
    return digit_of_bin_0 - (kKeyOfZero >> shift) - (key >> shift);
  }

 private:
  DSA_DEVICE uint32_t low_mask() const { return (1u << shift) - 1; }

  int shift;
  uint32_t digit_of_bin_0;
  // The nearest key and the nearest score of the two end bins, or else the last that there are.
  uint32_t above;
  float below;
};

// Equal steps of score, in two instructions. NaN saturates to bin 0.
struct LinearBins {
  float scale;
  float bias;

  // Both bounds are finite, and `top` is the higher.
  DSA_DEVICE LinearBins(float top, float bottom)
      : scale(min(rough_reciprocal(top - bottom), 0x1p100f)), bias(top * scale) {}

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
  constexpr int kBatch = Items::kBatchLength / Items::kPerVector;
  const auto whole = items.vectors();
  int first = whole.begin + thread_index() * Items::kPerVector;
  // With no branch inside a batch, the work on its vectors overlaps.
#pragma unroll 1
  for (; first + (kBatch - 1) * kStride < whole.end; first += kBatch * kStride) {
    Bytes16 vectors[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) vectors[i] = items.vector_at(first + i * kStride);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) visit(first + i * kStride, vectors[i]);
  }
#pragma unroll 1
  for (; first < whole.end; first += kStride) visit(first, items.vector_at(first));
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
