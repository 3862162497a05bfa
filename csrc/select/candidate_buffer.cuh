// The candidates of a streamed slice, in shared memory: their positions, and perhaps their scores.
#pragma once

#include "select/slice.cuh"
#include "select/workspace.cuh"

namespace dsa::select {

// Where a buffer that holds no scores reads them. For any other it is empty, and takes no
// registers.
template <class Score, bool kIsRead = true>
struct GlobalScores {
  const Score* scores;  // The row's position 0.

  // A 32-bit offset saves each lane a 64-bit addition.
  DSA_DEVICE float operator[](uint32_t position) const {
    const uint32_t offset = position * sizeof(Score);
    return to_float(
        *reinterpret_cast<const Score*>(reinterpret_cast<const char*>(scores) + offset));
  }
};

template <class Score>
struct GlobalScores<Score, false> {
  static constexpr const Score* scores = nullptr;

  GlobalScores() = default;
  DSA_DEVICE GlobalScores(const Score*) {}
};

template <class Score>
struct CandidateBuffer {
  static constexpr int kPerVector = 4;
  static constexpr int kBatchLength = kTuning.buffered_per_batch;
  static constexpr int begin = 0;
  int end;
  int capacity;
  Workspace workspace;
  GlobalScores<Score, !kTuning.buffers_scores> row;

  DSA_DEVICE int32_t* positions() const {
    return reinterpret_cast<int32_t*>(workspace.bins() + capacity);
  }
  DSA_DEVICE float* scores() const { return reinterpret_cast<float*>(positions() + capacity); }

  DSA_DEVICE int position(int index) const { return positions()[index]; }
  DSA_DEVICE float operator[](int index) const {
    if constexpr (kTuning.buffers_scores) {
      return scores()[index];
    } else {
      return row[position(index)];
    }
  }
  DSA_DEVICE CandidateBuffer vectors() const {
    return {end & -kPerVector, capacity, workspace, row};
  }
  DSA_DEVICE Bytes16 vector_at(int index) const {
    if constexpr (kTuning.buffers_scores) {
      return *reinterpret_cast<Bytes16*>(scores() + index);
    } else {
      Bytes16 vector = *reinterpret_cast<Bytes16*>(positions() + index);
#pragma unroll
      for (uint32_t& word : vector.words) word = bit_cast<uint32_t>(row[word]);
      return vector;
    }
  }
  static DSA_DEVICE float element(const Bytes16& vector, int index) {
    return bit_cast<float>(vector.words[index]);
  }

  // The score is in a register, but registers cannot be indexed, so it is read again from a cache.
  // An asynchronous copy moves at least 32 bits, so a 16-bit score comes with its neighbour.
  DSA_DEVICE void start_fetching(int index, int position, const Slice<Score>& whole_vectors) const {
    auto* word = reinterpret_cast<uint32_t*>(scores() + index);
    if (sizeof(Score) == 4 || whole_vectors.holds(position)) {
      copy_word_async(word, whole_vectors.scores +
                                whole_vectors.align_down(position, sizeof(Score) == 4 ? 1 : 4));
    } else if constexpr (sizeof(Score) == 2) {
      *word = whole_vectors.scores[position].bits * 0x00010001u;
    }
  }

  DSA_DEVICE void finish_fetching(int first_index, const Slice<Score>& slice) const {
    wait_for_async_copies();
    __syncthreads();
    if constexpr (kTuning.buffers_scores && sizeof(Score) == 2) {
      for (int index = first_index + thread_index(); index < end; index += kThreads) {
        const int half = position(index) - slice.align_down(position(index), 4);
        scores()[index] = to_float(
            Score{static_cast<uint16_t>(bit_cast<uint32_t>(scores()[index]) >> 16 * half)});
      }
      __syncthreads();
    }
  }
};

}  // namespace dsa::select
