// Where a row's keys stand among its slots. Leaves count keys, not columns, so that a slot that is
// skipped changes no bit. Most rows have no gaps: whatever they skip comes last.
#pragma once

#include "kernels/attention/portable/block.cuh"

namespace dsa::attention::portable {

// All the loaders make one together. They must have met since they last used the census.
class NamedKeys {
 public:
  DSA_DEVICE NamedKeys(const Params& call, const Span& span, Census& census) : bits_(census.bits) {
    const uint32_t own = own_columns(call, span);
    const uint32_t own_end = own ? (bit_width(own) - 1) * kLoaders + loader_index() + 1 : 0;
    const uint32_t warp_count = warp_sum(count_ones(own)), warp_end = warp_max(own_end);
    if (lane_index() == 0) {
      census.counts[loader_index() / kWarpSize] = warp_count;
      census.ends[loader_index() / kWarpSize] = warp_end;
    }
    sync_loaders();
    int end = 0;
#pragma unroll
    for (int warp = 0; warp < kLoaders / kWarpSize; ++warp) {
      count_ += census.counts[warp];
      end = max<int>(end, census.ends[warp]);
    }
    has_gaps_ = end != count_;
    if (has_gaps_) map_gaps(own, census);
  }

  DSA_DEVICE int count() const { return count_; }

  // A collective, for a key that the row has.
  DSA_DEVICE int column_of(int key) const {
    if (!has_gaps_) return key;
    int lane = 0;
    for (int step = kWarpSize / 2; step > 0; step /= 2) {
      if (int(shuffle(keys_before_, lane + step)) <= key) lane += step;
    }
    int word = lane * kLaneWords, earlier = key - shuffle(keys_before_, lane);
#pragma unroll 1
    while (count_ones(bits_[word]) <= earlier) earlier -= count_ones(bits_[word++]);
    uint32_t bits = bits_[word];
#pragma unroll 1
    for (; earlier > 0; --earlier) bits &= bits - 1;
    return word * 32 + lowest_one(bits);
  }

 private:
  static constexpr int kLaneWords = kLoaders / 32;
  static constexpr int kLoadsAtOnce = 16;
  static_assert(kMaxColumns == 32 * kLoaders, "a loader has a bit for each of its columns");

  // Bit i tells whether the loader's i-th column names a key.
  static DSA_DEVICE uint32_t own_columns(const Params& call, const Span& span) {
    uint32_t own = 0;
#pragma unroll 1
    for (int first = 0; first * kLoaders < span.length; first += kLoadsAtOnce) {
      const int column = first * kLoaders + loader_index(), left = span.length - column;
      const int32_t* from = computed_once(call.slots_of(span.row) + column);
      uint32_t slots[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i)
        slots[i] = i * kLoaders < left ? from[i * kLoaders] : -1;
      uint32_t named = 0,
               last = 0;  // In an order that puts -1 first, and other negative slots last.
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        named |= uint32_t{slots[i] < uint32_t(call.cache.count)} << i;
        last = max(last, slots[i] + 1);
      }
      own |= named << first;
      call.check_slot(span.row, last - 1);
    }
    return own;
  }

  // Lane i then knows how many keys stand before column 128 i.
  DSA_DEVICE void map_gaps(uint32_t own, Census& census) {
    uint32_t word = 0;
#pragma unroll 1
    for (int i = 0; i < 32; ++i) {
      const uint32_t votes = ballot(own >> i & 1);
      if (i == lane_index()) word = votes;
    }
    census.bits[lane_index() * kLaneWords + loader_index() / kWarpSize] = word;
    sync_loaders();
    uint32_t count = 0;
#pragma unroll
    for (int i = 0; i < kLaneWords; ++i) count += count_ones(bits_[lane_index() * kLaneWords + i]);
    keys_before_ = warp_inclusive_sum(count) - count;
  }

  const uint32_t* bits_;
  int count_ = 0;
  bool has_gaps_;
  uint32_t keys_before_ = 0;
};

}  // namespace dsa::attention::portable
