// One pass over a slice that keeps the scores above a threshold, in position order.
#pragma once

#include <type_traits>

#include "select/block.cuh"
#include "select/candidate_buffer.cuh"

namespace dsa::select {

// One 128-byte line of scores for each thread. For the loads to coalesce, eight lanes read their
// eight lines together, one vector of each line apiece, and then exchange the bits that they found.
template <class Score>
struct Lines {
  static constexpr int kPerVector = Slice<Score>::kPerVector;
  static constexpr int kPerLine = kLoadsInFlight * kPerVector;
  static constexpr int kLength = kThreads * kPerLine;
  using Mask = std::conditional_t<kPerLine == 32, uint32_t, uint64_t>;

  int begin;
  Bytes16 vectors[kLoadsInFlight];

  // Starts to load the slice's first lines.
  DSA_DEVICE explicit Lines(const Slice<Score>& slice)
      : begin(slice.align_down(slice.begin, kLoadsInFlight * sizeof(Bytes16))) {
    load(slice.vectors());
  }

  DSA_DEVICE void load(const Slice<Score>& whole_vectors) {
    const int lane = thread_index() % kLoadsInFlight;
    const int first = begin + (thread_index() - lane) * kPerLine + lane * kPerVector;
    load_vectors_within<kPerLine, /*kMayStartEarly=*/true>(
        vectors, whole_vectors.scores, whole_vectors.begin, whole_vectors.end, first);
  }

  // One bit for each score that passes.
  DSA_DEVICE Mask above(float threshold) const {
    Mask mask = 0;
#pragma unroll
    for (int first = 0; first < kPerLine; first += 16) {
      const auto score_at = [&](int i) {
        return Slice<Score>::element(vectors[(first + i) / kPerVector], i % kPerVector);
      };
      mask |= static_cast<Mask>(bits_unless_at_most<16>(score_at, threshold)) << first;
    }
    return mask;
  }

  // Transposes the eight lanes' 8 x 8 cells of bits, leaving each lane those of its own line.
  static DSA_DEVICE Mask to_own_line(Mask mask) {
#pragma unroll
    for (int distance = 1; distance < kLoadsInFlight; distance *= 2) {
      const int shift = distance * kPerVector;
      // All ones in the odd lane of each pair, whose cells move down.
      const Mask is_odd = Mask{0} - (lane_index() / distance & 1);
      const Mask kept = ~Mask{0} / ((Mask{1} << shift) + 1) ^ is_odd;
      const Mask other = shuffle_xor(mask, distance);
      mask = (mask & kept) | ((is_odd ? other >> shift : other << shift) & ~kept);
    }
    return mask;
  }

  // Corrects the mask of a line that reaches past the whole vectors.
  static DSA_DEVICE Mask trim(Mask mask, int line, const Slice<Score>& slice,
                              const Slice<Score>& whole_vectors, float threshold) {
    const auto bits_of = [line](const Slice<Score>& range) {
      return low_bits<Mask>(range.end - line) & ~low_bits<Mask>(range.begin - line);
    };
    mask &= bits_of(whole_vectors);
    for_each_one(bits_of(slice) & ~bits_of(whole_vectors), [&](int bit) {
      if (!(slice[line + bit] <= threshold)) mask |= Mask{1} << bit;
    });
    return mask;
  }
};

// Appends until the slice ends or the buffer is full, and returns the first position not yet
// judged.
template <class Score>
DSA_DEVICE int filter(const Slice<Score>& slice, Lines<Score> lines, float threshold,
                      CandidateBuffer<Score>& buffer) {
  using Own = Lines<Score>;
  const Slice<Score> whole = slice.vectors();
  const int first_index = buffer.end;
#pragma unroll 1
  for (int turn = 0; lines.begin < slice.end && buffer.end <= buffer.capacity; turn ^= 1) {
    auto mask = lines.above(threshold);
    const int line = lines.begin + thread_index() * Own::kPerLine;
    lines.begin += Own::kLength;
    lines.load(whole);  // In flight during all that follows.

    mask = Own::to_own_line(mask);
    if (line < whole.begin || line + Own::kPerLine > whole.end) [[unlikely]] {
      mask = Own::trim(mask, line, slice, whole, threshold);
    }
    const Prefix prefix = block_prefix(buffer.workspace, count_ones(mask), turn);
    int index = buffer.end + prefix.before_thread;
    if (buffer.end + static_cast<int>(prefix.through_warp) > buffer.capacity) [[unlikely]] {
      mask = lowest_ones(mask, buffer.capacity - index);
    }
    int32_t* place = buffer.positions() + index;
    for_each_one(mask, [&](int bit) { *place++ = line + bit; });
    if constexpr (kTuning.buffers_scores) {
      warp_sync();
      const int warp_end = min<int>(buffer.end + prefix.through_warp, buffer.capacity);
#pragma unroll 1
      for (index = buffer.end + prefix.before_warp + lane_index(); index < warp_end;
           index += kWarpSize) {
        buffer.start_fetching(index, buffer.position(index), whole);
      }
    }
    buffer.end += prefix.total;
  }
  const bool is_full = buffer.end > buffer.capacity;
  if (is_full) buffer.end = buffer.capacity;
  buffer.finish_fetching(first_index, slice);
  return is_full ? buffer.position(buffer.end - 1) + 1 : slice.end;
}

}  // namespace dsa::select
