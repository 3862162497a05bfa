// The candidates of a streamed slice, with their positions, in shared memory.
#pragma once

#include "select/slice.cuh"
#include "select/workspace.cuh"

namespace dsa::select {

template <class Score>
struct CandidateBuffer {
  static constexpr int kPerVector = 4;
  static constexpr int kBatchLength = kTuning.buffered_per_batch;
  static constexpr int begin = 0;
  int end;
  int capacity;
  Workspace workspace;

  DSA_DEVICE int32_t* positions() const {
    return reinterpret_cast<int32_t*>(workspace.bins() + capacity);
  }
  DSA_DEVICE float* scores() const { return reinterpret_cast<float*>(positions() + capacity); }

  DSA_DEVICE int position(int index) const { return positions()[index]; }
  DSA_DEVICE float operator[](int index) const { return scores()[index]; }
  DSA_DEVICE CandidateBuffer vectors() const { return {end & -kPerVector, capacity, workspace}; }
  DSA_DEVICE Bytes16 vector_at(int index) const {
    return *reinterpret_cast<Bytes16*>(scores() + index);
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
    if constexpr (sizeof(Score) == 2) {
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
