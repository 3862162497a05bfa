// The CPU's exact selection from one run of scores, in one pass and fixed memory.
//
// 1. A sample gives a threshold that a few more than k scores should reach.
// 2. The scores that reach it join a list of candidates, in position order. Whenever the list
//    fills it is cut to its best k, and the threshold rises above the worst of those.
// 3. If fewer than k reached the threshold, the sample misled: step 2 runs again without one.
//
// All of it is inlined, so it takes on the instruction set of its caller.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/topk/cpu/keys.h"
#include "kernels/topk/topk.h"

namespace dsa::topk::cpu {

template <class Score>
class Selection {
  using K = Key<Score>;
  static constexpr int kBlocksAtOnce = 32;  // Compared before any is appended, to keep loads ahead.
  // Four times the largest k, so that the cost of a cut is spread over 3k new candidates.
  static constexpr int kCapacity = 4 * kMaxK;
  static constexpr int kSampleRun = 8;  // Neighbours share a cache line, so they come cheap.
  static constexpr int kMostSampleRuns = 256;
  static constexpr int kScoresPerSample = 8;
  static constexpr K kNoThreshold = -kInfinity<Score>;
  static_assert(kCapacity + kBlock <= std::numeric_limits<int16_t>::max(), "see count_from");
  static_assert(kCapacity >= 2 * kMaxK, "a merge adds k candidates to the k that it has kept");
  static_assert(kMostSampleRuns * kSampleRun <= kCapacity, "the sample is held in the list");
  static_assert(kBlocksAtOnce >= 1 && kSampleRun >= 1 && kScoresPerSample >= 1);

 public:
  explicit Selection(int k) : k_(k) {}

  // The k winners of the last selection, ascending.
  const int32_t* winners() const { return positions_; }

  // Selects from scores[begin, end), which must hold at least k.
  DSA_ALWAYS_INLINE void select(const Score* scores, int32_t begin, int32_t end) {
    for (const K threshold : {guess_threshold(scores + begin, end - begin), kNoThreshold}) {
      collect(scores, begin, end, threshold);
      if (count_ >= k_) break;
    }
    keep_best();
  }

  // Selects from the winners of consecutive runs of the scores: `lists` times k positions.
  DSA_ALWAYS_INLINE void merge(const Score* scores, const int32_t* positions, int lists) {
    count_ = 0;
    for (int list = 0; list < lists; ++list) {
      for (int i = 0; i < k_; ++i) positions_[count_++] = *positions++;
      load_keys(scores, count_ - k_);
      if (count_ + k_ > kCapacity || list == lists - 1) keep_best();
    }
  }

 private:
  // One run from each equal share of the scores, at an offset that no period of theirs follows.
  DSA_ALWAYS_INLINE K guess_threshold(const Score* scores, int32_t length) {
    const int runs = min(length / (kSampleRun * kScoresPerSample), kMostSampleRuns);
    const int samples = runs * kSampleRun;
    const double expected_winners = static_cast<double>(samples) * k_ / length;
    // 3.5 deviations cover shuffled scores. Two more runs cover sorted ones, which win by runs.
    const int rank =
        static_cast<int>(expected_winners + 3.5 * std::sqrt(expected_winners)) + 2 * kSampleRun;
    if (rank >= samples) return kNoThreshold;
    const int32_t share = length / runs;
    for (int run = 0; run < runs; ++run) {
      const uint32_t golden_fraction = run * 0x9e3779b9u;
      const Score* first =
          scores + run * share + (uint64_t{golden_fraction} * (share - kSampleRun + 1) >> 32);
      K keys[kSampleRun];
      for (int i = 0; i < kSampleRun; ++i) keys[i] = key_of(first[i]);
      __builtin_memcpy(keys_ + run * kSampleRun, keys, sizeof(keys));
    }
    return find_cut(keys_, samples, rank);
  }

  DSA_ALWAYS_INLINE void collect(const Score* scores, int32_t begin, int32_t end, K threshold) {
    count_ = 0;
    int32_t first = begin;
    while (true) {
      const int first_new = count_;
      int count = count_;
      while (first + kBlock <= end && count < kCapacity) {
        uint64_t masks[kBlocksAtOnce];
        const int blocks = min((end - first) / kBlock, kBlocksAtOnce);
        for (int i = 0; i < blocks; ++i)
          masks[i] = mask_from(scores + first + i * kBlock, threshold);
        for (int i = 0; i < blocks && count < kCapacity; ++i, first += kBlock) {
          count = append(masks[i], first, count);
        }
      }
      for (; first < end && count < kCapacity; ++first) {
        positions_[count] = first;
        count += key_of(scores[first]) >= threshold;
      }
      count_ = count;
      load_keys(scores, first_new);
      if (first == end) return;
      keep_best();
      K worst = keys_[0];
      for (int i = 0; i < k_; ++i) worst = min(worst, keys_[i]);
      if (worst > kInfinity<Score>) return;  // Nothing outranks a NaN.
      threshold = worst + 1;                 // A later score that equals it loses the tie.
    }
  }

  // Writes four positions at a time, wanted or not: few masks hold more, so the branch predicts.
  DSA_ALWAYS_INLINE int append(uint64_t mask, int32_t first, int count) {
    const int new_count = count + std::popcount(mask);
    do {
      for (int i = 0; i < 4; ++i, mask &= mask - 1) {
        // With a bit always set, counting needs no branch for an empty mask.
        positions_[count++] = first + std::countr_zero(mask | uint64_t{1} << 63);
      }
    } while (mask);
    return new_count;
  }

  DSA_ALWAYS_INLINE void load_keys(const Score* __restrict scores, int first) {
    for (int i = first, count = count_; i < count; ++i) keys_[i] = key_of(scores[positions_[i]]);
  }

  // Cuts the candidates to their best k, in the same order. Ties go to the earlier.
  DSA_ALWAYS_INLINE void keep_best() {
    const int count = count_;
    const K cut = find_cut(keys_, count, k_);
    int ties_left = k_ - count_from<K>(keys_, count, cut + 1);
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const K key = keys_[i];
      keys_[kept] = key;
      positions_[kept] = positions_[i];
      ties_left -= key == cut;
      kept += key >= cut + (ties_left < 0);
    }
    count_ = kept;
  }

  const int k_;
  int count_ = 0;
  alignas(64) K keys_[kCapacity + kBlock];
  alignas(64) int32_t positions_[kCapacity + kBlock];
};

}  // namespace dsa::topk::cpu
