// One pass over a slice that keeps the scores above a floor, in position order.
#pragma once

#include <type_traits>

#include "kernels/topk/block.cuh"
#include "kernels/topk/slice.cuh"

namespace dsa::topk {

inline constexpr int kBytesPerSurvivor = sizeof(uint8_t) + sizeof(int32_t) + sizeof(uint32_t);

// Items in the block's pool.
template <class Score>
struct Survivors {
  static constexpr int kPerVector = 4;
  static constexpr int kBatchLength = kSurvivorsPerBatch;
  static constexpr int begin = 0;
  int end = 0;
  int capacity;

  DSA_DEVICE int32_t* positions() const {
    return reinterpret_cast<int32_t*>(item_bins() + capacity);
  }
  DSA_DEVICE float* scores() const { return reinterpret_cast<float*>(positions() + capacity); }

  DSA_DEVICE int position(int item) const { return positions()[item]; }
  DSA_DEVICE float operator[](int item) const { return scores()[item]; }
  DSA_DEVICE Survivors vectors() const { return {end & -kPerVector, capacity}; }
  DSA_DEVICE Bytes16 vector_at(int item) const {
    return *reinterpret_cast<Bytes16*>(scores() + item);
  }
  static DSA_DEVICE float element(const Bytes16& vector, int index) {
    return bit_cast<float>(vector.words[index]);
  }

  // The score was read a moment ago, so this finds it in a cache. Registers cannot be indexed.
  // An asynchronous copy moves 32 bits or more, so a narrow score comes with its neighbour.
  DSA_DEVICE void start_fetching(int item, int position, const Slice<Score>& whole_vectors) const {
    auto* word = reinterpret_cast<uint32_t*>(scores() + item);
    if (sizeof(Score) == 4 || whole_vectors.holds(position)) {
      copy_word_async(word, whole_vectors.scores +
                                whole_vectors.align_down(position, sizeof(Score) == 4 ? 1 : 4));
    } else if constexpr (sizeof(Score) == 2) {
      *word = whole_vectors.scores[position].bits * 0x00010001u;
    }
  }

  DSA_DEVICE void finish_fetching(int first_item, const Slice<Score>& slice) const {
    wait_for_async_copies();
    __syncthreads();
    if constexpr (sizeof(Score) == 2) {
      for (int item = first_item + thread_index(); item < end; item += kThreads) {
        const int half = position(item) - slice.align_down(position(item), 4);
        scores()[item] =
            to_float(Score{static_cast<uint16_t>(bit_cast<uint32_t>(scores()[item]) >> 16 * half)});
      }
      __syncthreads();
    }
  }
};

// A tile is one 128-byte line for each thread. For the loads to coalesce, eight lanes read their
// eight lines together, one vector of each line apiece, and then trade the bits that they found.
template <class Score>
struct Tile {
  static constexpr int kPerVector = Slice<Score>::kPerVector;
  static constexpr int kPerLine = kLoadsInFlight * kPerVector;
  static constexpr int kLength = kThreads * kPerLine;
  using Mask = std::conditional_t<kPerLine == 32, uint32_t, uint64_t>;

  int begin;
  Bytes16 vectors[kLoadsInFlight];

  // Starts to load the slice's first tile.
  DSA_DEVICE explicit Tile(const Slice<Score>& slice)
      : begin(slice.align_down(slice.begin, kLoadsInFlight * sizeof(Bytes16))) {
    load(slice.vectors());
  }

  DSA_DEVICE void load(const Slice<Score>& whole_vectors) {
    const int lane = thread_index() % kLoadsInFlight;
    const int first = begin + (thread_index() - lane) * kPerLine + lane * kPerVector;
    const Score* own = pinned(whole_vectors.scores + first);
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      vectors[i] = load_vector_if(whole_vectors.holds(first + i * kPerLine), own + i * kPerLine);
    }
  }

  // The bits are summed as floats, 16 at a time, into the low end of a mantissa.
  DSA_DEVICE Mask above(float floor) const {
    Mask mask = 0;
#pragma unroll
    for (int first = 0; first < kPerLine; first += 16) {
      float bits = 0x1p23f;
#pragma unroll
      for (int i = first; i < first + 16; ++i) {
        const float score = Slice<Score>::element(vectors[i / kPerVector], i % kPerVector);
        bits = fused_multiply_add(one_unless_at_most(score, floor), 1 << i % 16, bits);
      }
      mask |= static_cast<Mask>(bit_cast<uint32_t>(bits) & UINT16_MAX) << first;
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
                              const Slice<Score>& whole_vectors, float floor) {
    const auto bits_of = [line](const Slice<Score>& range) {
      return low_bits<Mask>(range.end - line) & ~low_bits<Mask>(range.begin - line);
    };
    mask &= bits_of(whole_vectors);
    for_each_one(bits_of(slice) & ~bits_of(whole_vectors), [&](int bit) {
      if (!(slice[line + bit] <= floor)) mask |= Mask{1} << bit;
    });
    return mask;
  }
};

// Appends until the slice ends or the list is full, and returns the first position not yet judged.
template <class Score>
DSA_DEVICE int filter(const Slice<Score>& slice, Tile<Score> tile, float floor,
                      Survivors<Score>& survivors) {
  using Lines = Tile<Score>;
  const Slice<Score> whole = slice.vectors();
  const int first_item = survivors.end;
#pragma unroll 1
  for (int turn = 0; tile.begin < slice.end && survivors.end <= survivors.capacity; turn ^= 1) {
    auto mask = tile.above(floor);
    const int line = tile.begin + thread_index() * Lines::kPerLine;
    tile.begin += Lines::kLength;
    tile.load(whole);  // In flight during all that follows.

    mask = Lines::to_own_line(mask);
    if (line < whole.begin || line + Lines::kPerLine > whole.end) [[unlikely]] {
      mask = Lines::trim(mask, line, slice, whole, floor);
    }
    const Prefix prefix = block_prefix(count_ones(mask), turn);
    int item = survivors.end + prefix.before_thread;
    if (survivors.end + static_cast<int>(prefix.through_warp) > survivors.capacity) [[unlikely]] {
      mask = lowest_ones(mask, survivors.capacity - item);
    }
    int32_t* place = survivors.positions() + item;
    for_each_one(mask, [&](int bit) { *place++ = line + bit; });
    warp_sync();
    const int warp_end = min<int>(survivors.end + prefix.through_warp, survivors.capacity);
#pragma unroll 1
    for (item = survivors.end + prefix.before_warp + lane_index(); item < warp_end;
         item += kWarpSize) {
      survivors.start_fetching(item, survivors.position(item), whole);
    }
    survivors.end += prefix.total;
  }
  const bool is_full = survivors.end > survivors.capacity;
  if (is_full) survivors.end = survivors.capacity;
  survivors.finish_fetching(first_item, slice);
  return is_full ? survivors.position(survivors.end - 1) + 1 : slice.end;
}

}  // namespace dsa::topk
