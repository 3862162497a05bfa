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

template <class Element>
DSA_DEVICE void load_vectors(const char* first, Piece& values) {
  constexpr int kPerVector = sizeof(Bytes16) / sizeof(Element);
  struct Elements {
    Element at[kPerVector];
  } loaded[kPieceSize / kPerVector];
#pragma unroll
  for (int i = 0; i < kPieceSize / kPerVector; ++i) {
    loaded[i] = bit_cast<Elements>(load_vector(first + i * sizeof(Bytes16)));
  }
#pragma unroll
  for (int i = 0; i < kPieceSize; ++i)
    values[i] = to_float(loaded[i / kPerVector].at[i % kPerVector]);
}

template <bool kInVectors>
DSA_DEVICE void load_piece(const Input& in, const char* first, Piece& values) {
  if constexpr (!kInVectors) {
#pragma unroll
    for (int i = 0; i < kPieceSize; ++i)
      values[i] = read_float(in.type, first + i * in.element_bytes);
  } else if (in.type == FloatType::kBFloat16) {
    load_vectors<BFloat16>(first, values);
  } else if (in.type == FloatType::kFloat16) {
    load_vectors<Float16>(first, values);
  } else {
    load_vectors<float>(first, values);
  }
}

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

template <Job kJob, bool kInVectors>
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
  wait_for_prior_kernels_with(first);
  release_next_kernel();

  // All loads are in flight together. The threads of an attention key share its rotary elements.
  const int64_t slot = kJob == Job::kQueries ? 0 : params.slots[row];
  const float weight =
      kJob == Job::kQueries ? read_float(params.weights.type, params.weights.at(row, group)) : 1.0f;
  const uint32_t rope_pair = group * kPieces + piece;
  float rope[2] = {};
  if constexpr (kJob == Job::kAttentionKeys) {
    static_assert(cache::AttentionKey::kRopeSize == 2 * cache::AttentionKey::kGroups * kPieces);
    const char* pair = in.at(row, groups) + 2 * rope_pair * in.element_bytes;
    rope[0] = read_float(in.type, pair), rope[1] = read_float(in.type, pair + in.element_bytes);
  }
  Piece values;
  load_piece<kInVectors>(in, first, values);

  if (kJob != Job::kAttentionKeys && params.has_hadamard) transform(values, piece);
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
    reinterpret_cast<uint32_t*>(params.attention_cache[slot].rope)[rope_pair] =
        round_two_to<BFloat16>(rope[0], rope[1]);
  }
}

bool has_aligned_pieces(const Input& in) {
  const auto offsets = reinterpret_cast<uintptr_t>(in.data) | in.row_bytes | in.group_bytes;
  return in.element_bytes == size_of(in.type) && offsets % sizeof(Bytes16) == 0;
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  const LaunchShape shape{
      .grid = ceil_div<uint32_t>(params.rows * params.groups * kPieces, kThreads),
      .block = kThreads};
  visit_job(params.job, [&]<Job kJob>() {
    has_aligned_pieces(params.in) ? launch<quantize_groups<kJob, true>>(shape, gpu, params)
                                  : launch<quantize_groups<kJob, false>>(shape, gpu, params);
  });
}

}  // namespace dsa::quantize
