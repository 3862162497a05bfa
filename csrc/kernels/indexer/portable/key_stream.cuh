// A warp's keys, on their way from the cache to the registers that a product reads.
//
// A span is four groups of 16 keys, and a group lies in one page of any size and either layout.
// Each quarter of the lanes owns one group: it finds its place and its scales, and in the end gets
// its scores. Every lane loads its part of all four.
#pragma once

#include "kernels/indexer/portable/key_ring.cuh"
#include "kernels/indexer/schedule.h"

namespace dsa::indexer::portable {

inline constexpr int kGroupKeys = kDotVectors;
inline constexpr int kSpanGroups = kSpanKeys / kGroupKeys;
static_assert(kSpanGroups == kQuarters);
static_assert(kGroupKeys == Layout::kTileKeys);

// The two pieces of a key or a head that make a quarter. Four lanes load adjacent ones at once.
DSA_DEVICE uint32_t piece_of(int quarter, int half) { return half * kQuarters + quarter; }

// The spans that start at `first_key` and at every `stride` keys after it, up to `end_key`.
struct SpanRange {
  int32_t first_key;
  int32_t end_key;
  int32_t stride;
};

template <class Shape>
class KeyStream {
 public:
  DSA_DEVICE KeyStream(const Chunk& chunk, int32_t request, const SpanRange& range, void* shared)
      : inputs_(chunk.inputs),
        table_(chunk.pages_of(request)),
        range_(range),
        lane_{thread_index() % kWarpSize},
        offsets_{offset_of(lane_.held_key(0), piece_of(lane_.quarter(), 0)),
                 offset_of(lane_.held_key(0), piece_of(lane_.quarter(), 1))},
        current_{look_up(0)},
        next_{look_up(1)},
        ring_(shared) {}

  // Apart from the constructor, so that other loads can be on their way with the first lookup.
  DSA_DEVICE void start() {
    current_ = locate(current_.page, 0);
    next_ = locate(next_.page, 1);
#pragma unroll
    for (int group = 0; group < Ring::kGroups; ++group) fetch(group);
    load_scales();
  }

  DSA_DEVICE void stop() const { ring_.drain(); }

  // These are of the current span, and the last two of the lane's own group.
  DSA_DEVICE bool has_span() const { return range_.first_key < range_.end_key; }
  DSA_DEVICE int32_t first_key() const { return range_.first_key; }
  DSA_DEVICE int32_t page() const { return current_.page; }
  DSA_DEVICE float scale(int held) const { return scales_[held]; }

  // For each span, call these in order, and the middle two for each of its groups.
  DSA_DEVICE void begin_span() {
    later_page_ = look_up(2);
    if constexpr (Shape::kPrefetches) {
#pragma unroll
      for (int held = 0; held < kHeldVectors; ++held) {
        prefetch(next_.keys + lane_.held_key(held) * kHeadSize);
      }
    }
  }
  DSA_DEVICE Quarters take(int group) const { return ring_.take(group % Ring::kGroups); }
  DSA_DEVICE void replace(int group) {
    keep_in_order();  // Or AMD's compiler would sink the loads to where they are used.
    fetch(group + Ring::kGroups);
    keep_in_order();
  }
  DSA_DEVICE void end_span() {
    range_.first_key += range_.stride;
    current_ = next_;
    next_ = locate(later_page_, 1);
    load_scales();
  }

 private:
  using Ring = typename Shape::Ring;
  static_assert(kSpanGroups % Ring::kGroups == 0, "a group has one place in the ring");

  // Where the lane's own group of a span lies.
  struct Place {
    int32_t page;
    const uint8_t* keys = nullptr;
  };

  // In a group.
  DSA_DEVICE uint32_t offset_of(uint32_t key, uint32_t piece) const {
    return inputs_.layout.key_offset(key) + piece * inputs_.layout.piece_stride();
  }

  // The first of the lane's own group. `span` counts from the current one.
  DSA_DEVICE uint32_t key_in_row(int span) const {
    return range_.first_key + span * range_.stride + lane_.quarter() * kGroupKeys;
  }
  DSA_DEVICE uint32_t key_in_page(int span) const {
    return key_in_row(span) & (inputs_.layout.keys() - 1);
  }

  // Loads that run past the end stay in the last page, which the caches already hold.
  DSA_DEVICE int32_t look_up(int span) const {
    return table_[min<uint32_t>(key_in_row(span), range_.end_key - 1) >> inputs_.layout.key_bits];
  }

  DSA_DEVICE Place locate(int32_t page, int span) const {
    const auto& cache = inputs_.cache;
    const uint8_t* inside = cache.first + uint32_t(page) * cache.stride;
    const uint8_t* zeros = device_zeros<Layout::kMostKeys * Layout::kBytesPerKey>();
    return {page, (cache.has(page) ? inside : zeros) + key_in_page(span) * kHeadSize};
  }

  DSA_DEVICE void load_scales() {
    const uint32_t key = key_in_page(0);
    const uint32_t distance =
        inputs_.layout.scale_offset(key + lane_.held_key(0)) - key * kHeadSize;
    const auto* first = reinterpret_cast<const float*>(current_.keys + distance);
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held)
      scales_[held] = first[DotLane{0}.held_key(held)];
  }

  // `group` counts from the current span's first, and may be of the next.
  DSA_DEVICE void fetch(int group) {
    const uint8_t* keys = read_lane_address(group < kSpanGroups ? current_.keys : next_.keys,
                                            DotLane::first_of_quarter(group % kSpanGroups));
    // AMD's loads add a 32-bit offset themselves, unless the compiler has widened it earlier.
    for (uint32_t& offset : offsets_) offset = in_vector_register(offset);
    ring_.fill(group % Ring::kGroups, [&](int held, int half) {
      return keys + (offset_of(DotLane{0}.held_key(held), 0) + offsets_[half]);
    });
  }

  const Inputs& inputs_;
  const int32_t* const table_;
  SpanRange range_;
  const DotLane lane_;
  uint32_t offsets_[2];  // Of the halves of the lane's first quarter, in any group.
  Place current_;
  Place next_;
  int32_t later_page_;
  float scales_[kHeldVectors];
  Ring ring_;
};

}  // namespace dsa::indexer::portable
