// Candidates are the scores that a block selects among, numbered in position order. They are either
// all of a short slice, or those scores of a long one that passed a threshold.
#pragma once

#include "platform/device.cuh"
#include "select/constants.h"

namespace dsa::select {

template <class List>
concept Candidates = requires(const List list, int index, Bytes16 vector) {
  // The indices run from `begin`, which is below 8, to `end`, at most kMaxCandidates.
  { list.begin } -> Is<int>;
  { list.end } -> Is<int>;
  { list[index] } -> Is<float>;
  // The `begin` and `end` of the part that can be read 16 bytes at a time, and how to read it.
  { list.vectors().end } -> Is<int>;
  { list.vector_at(index) } -> Is<Bytes16>;
  { List::element(vector, index) } -> Is<float>;
  { List::kPerVector } -> Is<int>;
  // How many candidates a thread reads before it uses any.
  { List::kBatchLength } -> Is<int>;
};

template <Candidates List, class Visitor>
DSA_DEVICE void for_each_vector(const List& candidates, Visitor visit) {
  constexpr int kStride = kThreads * List::kPerVector;
  constexpr int kBatch = List::kBatchLength / List::kPerVector;
  const auto whole = candidates.vectors();
  int first = whole.begin + thread_index() * List::kPerVector;
  // With no branch inside a batch, the work on its vectors overlaps.
#pragma unroll 1
  for (; first + (kBatch - 1) * kStride < whole.end; first += kBatch * kStride) {
    Bytes16 vectors[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) vectors[i] = candidates.vector_at(first + i * kStride);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) visit(first + i * kStride, vectors[i]);
  }
#pragma unroll 1
  for (; first < whole.end; first += kStride) visit(first, candidates.vector_at(first));
}

// Visits the candidates before and after the whole vectors, one in each of the first few threads.
template <Candidates List, class Visitor>
DSA_DEVICE void for_each_unaligned(const List& candidates, Visitor visit) {
  const auto whole = candidates.vectors();
  const int own = candidates.begin + thread_index();
  const int index = own < whole.begin ? own : own + (whole.end - whole.begin);
  if (index < candidates.end) [[unlikely]]
    visit(index, candidates[index]);
}

}  // namespace dsa::select
