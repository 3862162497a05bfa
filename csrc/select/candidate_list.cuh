// A block's candidates once they have been counted, from either kind of slice. The later stages
// take this one type, so that a kernel holds their code once.
#pragma once

#include "select/candidate_buffer.cuh"

namespace dsa::select {

template <class Score>
struct CandidateList {
  static constexpr int kPerVector = 4;
  static constexpr int kBatchLength = kTuning.candidates_per_batch;

  Workspace workspace;
  int capacity;  // Of the candidate buffer that holds them, or 0 if they are a direct slice.
  // In a direct slice, candidate 0 is at an aligned address, which may lie a few scores before the
  // slice. These are its address and its position. A buffer without scores gives its row's.
  const Score* scores;
  int origin;
  int begin;
  int end;

  static DSA_DEVICE CandidateList of(Workspace workspace, const Slice<Score>& direct) {
    const int origin = direct.align_down(direct.begin);
    return {workspace,          0, direct.scores + origin, origin, direct.begin - origin,
            direct.end - origin};
  }

  static DSA_DEVICE CandidateList of(const CandidateBuffer<Score>& buffer) {
    return {buffer.workspace, buffer.capacity, buffer.row.scores, 0, 0, buffer.end};
  }

  DSA_DEVICE bool is_buffered() const { return capacity > 0; }
  DSA_DEVICE CandidateBuffer<Score> buffer() const { return {end, capacity, workspace, {scores}}; }

  DSA_DEVICE int position(int index) const {
    return is_buffered() ? buffer().position(index) : origin + index;
  }

  DSA_DEVICE float operator[](int index) const {
    // Where the buffer has no scores, the load stays outside the branch, so that several overlap.
    if (!kTuning.buffers_scores)
      return GlobalScores<Score>{scores}[is_buffered() ? position(index) : index];
    return is_buffered() ? buffer()[index] : to_float(computed_once(scores)[index]);
  }

  DSA_DEVICE CandidateList vectors() const {
    CandidateList whole = *this;
    whole.begin = min((begin + kPerVector - 1) & -kPerVector, end);
    whole.end = max(end & -kPerVector, whole.begin);
    return whole;
  }

  // Four candidates as floats.
  DSA_DEVICE Bytes16 vector_at(int index) const {
    if (is_buffered()) return buffer().vector_at(index);
    struct alignas(kPerVector * sizeof(Score)) Scores {
      Score values[kPerVector];
    };
    const Scores loaded = *reinterpret_cast<const Scores*>(computed_once(scores) + index);
    Bytes16 floats;
#pragma unroll
    for (int i = 0; i < kPerVector; ++i)
      floats.words[i] = bit_cast<uint32_t>(to_float(loaded.values[i]));
    return floats;
  }

  static DSA_DEVICE float element(const Bytes16& vector, int index) {
    return bit_cast<float>(vector.words[index]);
  }
};

}  // namespace dsa::select
