// Quantising on the GPU. Eight neighbouring lanes share a group, and each has one piece of it: 16
// elements, which become one 16-byte store.
#include "kernels/quantize/group.h"
#include "platform/overlap.cuh"
#include "platform/runtime.cuh"

namespace dsa::quantize {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocksPerMultiprocessor = 10;

using Piece = float[kPieceSize];

// In place of an element's type, for input of any type whose pieces are not aligned vectors.
struct Scattered {};

// Some consecutive elements, as they lie in memory. Widening waits for the loads, so it comes apart
// from them, once all of a thread's are in flight.
template <class Element, int kCount>
class Loaded {
 public:
  DSA_DEVICE Loaded(const Input& in, const char* first) {
    if constexpr (std::is_same_v<Element, Scattered>) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        words_[i] = bit_cast<uint32_t>(read_float(in.type, first + i * in.element_bytes));
      }
    } else if constexpr (kWords < 4) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words_[i] = reinterpret_cast<const uint32_t*>(first)[i];
    } else {
#pragma unroll
      for (int word = 0; word < kWords; word += 4) {
        const Bytes16 vector = load_vector(first + word * sizeof(uint32_t));
#pragma unroll
        for (int i = 0; i < 4; ++i) words_[word + i] = vector.words[i];
      }
    }
  }

  DSA_DEVICE void widen(float (&values)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kIsNarrow) {
        values[i] = to_float(Element{static_cast<uint16_t>(words_[i / 2] >> i % 2 * 16)});
      } else {
        values[i] = bit_cast<float>(words_[i]);
      }
    }
  }

 private:
  static constexpr bool kIsNarrow = sizeof(Element) == 2;
  static constexpr int kWords = kIsNarrow ? kCount / 2 : kCount;

  uint32_t words_[kWords];
};

DSA_DEVICE void transform(Piece& values, int piece) {
  butterflies(values);
#pragma unroll
  for (int gap = 1; gap < kPieces; gap *= 2) {
    const float sign = piece & gap ? -1.0f : 1.0f;
#pragma unroll
    for (float& value : values) {
      const auto other = bit_cast<float>(shuffle_xor(bit_cast<uint32_t>(value), gap));
      value = fused_multiply_add(sign, value, other);
    }
  }
#pragma unroll
  for (float& value : values) value *= kHadamardNorm;
}

// Division in three instructions: a product by the rounded reciprocal, corrected by its remainder,
// is the correctly rounded quotient (Markstein). Only quotients far below FP8's least can differ.
DSA_DEVICE void divide(Piece& values, float divisor) {
  const float reciprocal = 1.0f / divisor;
  const float finite = reciprocal > 0.0f ? divisor : 0.0f;  // By infinity, the product is right.
#pragma unroll
  for (float& value : values) {
    const float estimate = value * reciprocal;
    value = fused_multiply_add(-fused_multiply_add(estimate, finite, -value), reciprocal, estimate);
  }
}

// No kernel has another's paths, as a small store must fetch its code from memory.
template <Job kJob, bool kHasHadamard, class Element>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void quantize_groups(const Params params) {
  // Find this thread's piece. One past the last group repeats that, since shuffles need all lanes.
  const uint32_t groups = kJob == Job::kQueries       ? params.groups
                          : kJob == Job::kIndexerKeys ? 1
                                                      : cache::AttentionKey::kGroups;
  const uint32_t wanted = (blockIdx.x * kThreads + threadIdx.x) / kPieces;
  const uint32_t index = min(wanted, params.rows * groups - 1);
  const uint32_t row = index / groups, group = index % groups, piece = threadIdx.x % kPieces;
  const Input& in = params.in;
  const char* const first = in.at(row, group) + piece * kPieceSize * in.element_bytes;
  // The threads of an attention key share its rotary elements.
  static_assert(cache::AttentionKey::kRopeSize == 2 * cache::AttentionKey::kGroups * kPieces);
  const uint32_t rope_pair = group * kPieces + piece;
  const char* const rope_first =
      kJob == Job::kAttentionKeys ? in.at(row, groups) + 2 * rope_pair * in.element_bytes : first;
  const char* const slot_or_weight =
      kJob == Job::kQueries ? params.weights.at(row, group) : params.slots.at(row);
  if (kJob != Job::kQueries && threadIdx.x == 0) prefetch(slot_or_weight);
  wait_for_prior_kernels_with(first, rope_first, slot_or_weight);
  release_next_kernel();

  const Loaded<Element, kPieceSize> elements(in, first);
  const Loaded<Element, 2> rope_elements(in, rope_first);
  const int64_t slot = kJob == Job::kQueries ? 0 : params.slots.read(slot_or_weight);
  const float weight =
      kJob == Job::kQueries ? read_float(params.weights.type, slot_or_weight) : 1.0f;
  Piece values;
  elements.widen(values);

  if constexpr (kHasHadamard) transform(values, piece);
  uint32_t largest = largest_magnitude(values);
#pragma unroll
  for (int gap = 1; gap < kPieces; gap *= 2) largest = max(largest, shuffle_xor(largest, gap));
  const float divisor = divisor_of(largest, params);
  divide(values, divisor);
  Bytes16 bytes;
#pragma unroll
  for (int i = 0; i < kPieceSize / 4; ++i) bytes.words[i] = round_four_to_e4m3(values + 4 * i);
  if (kJob != Job::kAttentionKeys && params.is_fnuz) {
#pragma unroll
    for (uint32_t& word : bytes.words) word = halved_as_fnuz(word);
  }

  if (wanted != index) return;
  if (kJob != Job::kQueries && !is_within(slot, params.slot_count)) {
    if (rope_pair == 0) params.faults.note_slot(row, slot, params.slot_count);
    return;
  }
  const Place place = place_of<kJob>(params, row, group, slot);
  *reinterpret_cast<Bytes16*>(place.first_piece + piece * place.piece_stride) = bytes;
  if (piece == 0) *place.scale = round_to<float>(scale_of(divisor, params) * weight);
  if constexpr (kJob == Job::kAttentionKeys) {
    float rope[2];
    rope_elements.widen(rope);
    reinterpret_cast<uint32_t*>(params.attention_cache[slot].rope)[rope_pair] =
        round_two_to<BFloat16>(rope[0], rope[1]);
  }
}

bool has_aligned_pieces(const Input& in) {
  const auto offsets = reinterpret_cast<uintptr_t>(in.data) | in.row_bytes | in.group_bytes;
  return in.element_bytes == size_of(in.type) && offsets % sizeof(Bytes16) == 0;
}

template <Job kJob, bool kHasHadamard>
void launch_for_input(const Params& params, GpuContext& gpu) {
  const LaunchShape shape{
      .grid = ceil_div<uint32_t>(params.rows * params.groups * kPieces, kThreads),
      .block = kThreads};
  const auto launch_for = [&]<class Element>(Element) {
    launch<quantize_groups<kJob, kHasHadamard, Element>>(shape, gpu, params);
  };
  has_aligned_pieces(params.in) ? visit_float_type(params.in.type, launch_for)
                                : launch_for(Scattered{});
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  visit_job(params.job, [&]<Job kJob>() {
    if constexpr (kJob != Job::kAttentionKeys) {
      if (params.has_hadamard) return launch_for_input<kJob, true>(params, gpu);
    }
    launch_for_input<kJob, false>(params, gpu);
  });
}

}  // namespace dsa::quantize
